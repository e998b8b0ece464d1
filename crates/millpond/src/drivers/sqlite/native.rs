//! [`SqlitePool`]: the pool with closures on rusqlite's own connection.

use std::task::{Context, Poll};

use rusqlite::Connection;

use super::SqliteLink;
use crate::error::Result;
use crate::sql::driver::{Class, Link, Located};
use crate::sql::handles::{SqlConn, SqlPool, SqlTx, define_api};
use crate::sql::source::Access;
use crate::sql::wire::{Wire, native};
use crate::sql::work::{Api, HARMLESS, Origin, Work};
use crate::value::{Params, Row};

/// The API of [`SqlitePool`].
#[derive(Clone, Copy, Debug)]
pub enum Sqlite {}

/// An SQLite pool that also lends the [`rusqlite::Connection`] to closures. Its statements take
/// the parameters and give the rows of a [`Db`](crate::Db), since rusqlite's rows only borrow.
pub type SqlitePool = SqlPool<Sqlite>;
/// One connection of an [`SqlitePool`].
pub type SqliteConn = SqlConn<Sqlite>;
/// A transaction on an [`SqlitePool`].
pub type SqliteTx = SqlTx<Sqlite>;

macro_rules! sqlite_methods {
    ($vis:vis [$($mut:tt)?] $target:ident $keeps:lifetime) => {
        /// Runs `f` on another thread, with writes refused. On a pool it takes a reader. Otherwise
        /// it is like `write`.
        #[track_caller]
        $vis fn read<T: Send + 'static>(
            &$($mut)? self,
            f: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
        ) -> impl Future<Output = Result<T>> + Send {
            self.$target().run(Ok(Closure(Access::Read, Some(f))), Ok)
        }

        /// Runs `f` on another thread. On a pool it takes the writer, and opens no transaction.
        ///
        /// A deadline or a dropped future makes the statements of `f` fail. A transaction that `f`
        /// opens and leaves open is rolled back, with an error. A panic resumes in the caller.
        #[track_caller]
        $vis fn write<T: Send + 'static>(
            &$($mut)? self,
            f: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
        ) -> impl Future<Output = Result<T>> + Send {
            self.$target().run(Ok(Closure(Access::Write, Some(f))), Ok)
        }
    };
}

define_api!(Sqlite, SqliteExecutor, impl Params, Params::into_values, Row, sqlite_methods);

impl Api for Sqlite {
    type Row = Row;

    fn locate(url: &str, create_if_missing: bool) -> Result<Located> {
        super::locate(url, create_if_missing)
    }

    fn poll_row(link: &mut dyn Link, cx: &mut Context<'_>) -> Poll<Option<Result<Row>>> {
        link.poll_row(cx)
    }
}

/// The closure stays here until it starts, so that the call can move to another connection.
struct Closure<F>(Access, Option<F>);

impl<F, T> Work for Closure<F>
where
    F: FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    T: Send + 'static,
{
    type Output = T;

    fn describe(&self) -> (Origin, Class) {
        let read_only = self.0 == Access::Read;
        (Origin::Script, Class { read_only, atomic: read_only, ..HARMLESS })
    }

    async fn run(&mut self, wire: &mut Wire) -> Result<T> {
        native::<SqliteLink>(&mut *wire.link).lend(self.0, &mut self.1).await
    }
}
