//! [`MySqlPool`]: the pool with mysql_async's own parameters and rows.

use std::task::{Context, Poll};

use mysql_async::prelude::FromValue;
use mysql_async::{Conn, Params, Row};

use super::job::Wanted;
use super::link::MySqlLink;
use super::statement::MySqlStatement;
use crate::drivers::url::expect_dialect;
use crate::error::{Error, Result};
use crate::sql::driver::{BoxFuture, Call, Dialect, Done, Link, Located};
use crate::sql::handles::{SqlConn, SqlPool, SqlTx, define_api};
use crate::sql::wire::native;
use crate::sql::work::{Api, Bound};
use crate::value::Field;

/// The API of [`MySqlPool`].
#[derive(Clone, Copy, Debug)]
pub enum MySql {}

/// A MySQL or MariaDB pool whose parameters and rows are mysql_async's.
///
/// Each session starts with `autocommit` on, and with `time_zone` at UTC unless the URL sets it.
pub type MySqlPool = SqlPool<MySql>;
/// One connection of a [`MySqlPool`].
pub type MySqlConn = SqlConn<MySql>;
/// A transaction on a [`MySqlPool`].
pub type MySqlTx = SqlTx<MySql>;

define_api!(MySql, MySqlExecutor, impl Into<Params>, bind, Row);

fn bind(params: impl Into<Params>) -> Result<Params> {
    Ok(params.into())
}

impl MySqlConn {
    /// Lends the driver's own connection to `borrower`, for code written against it. The
    /// statement cache, deadlines and retries do not apply.
    ///
    /// The pool cannot see what is sent, so it resets the session when the lease ends, which also
    /// frees the statements that `borrower` prepared. If this future or one of the driver's is
    /// dropped half way, the connection is closed.
    pub async fn with_raw<T>(&mut self, borrower: impl AsyncFnOnce(&mut Conn) -> T) -> Result<T> {
        self.inner.with_raw(borrower).await
    }
}

impl MySqlTx {
    /// Lends the driver's own connection, inside this transaction. See [`MySqlConn::with_raw`].
    pub async fn with_raw<T>(&mut self, borrower: impl AsyncFnOnce(&mut Conn) -> T) -> Result<T> {
        native::<MySqlLink>(self.held.raw_when_ready().await?).lend(borrower).await
    }
}

impl Api for MySql {
    type Row = Row;

    fn locate(url: &str, _: bool) -> Result<Located> {
        expect_dialect(url, Dialect::MySql)?;
        super::locate(url)
    }

    fn poll_row(link: &mut dyn Link, cx: &mut Context<'_>) -> Poll<Option<Result<Row>>> {
        native::<MySqlLink>(link).poll_native_row(cx)
    }
}

impl Bound<Row> for Params {
    fn execute<'a>(
        &'a self,
        link: &'a mut dyn Link,
        call: Call<'a>,
    ) -> BoxFuture<'a, Result<Done>> {
        Box::pin(async move {
            let params = MySqlStatement::of(call)?.bind_native(self)?;
            Ok(native::<MySqlLink>(link).run(call, params, Wanted::None).await?.done)
        })
    }

    fn query<'a>(
        &'a self,
        link: &'a mut dyn Link,
        call: Call<'a>,
    ) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(async move {
            let params = MySqlStatement::of(call)?.bind_native(self)?;
            Ok(native::<MySqlLink>(link).run(call, params, Wanted::All).await?.rows)
        })
    }

    fn open_cursor<'a>(
        &'a self,
        link: &'a mut dyn Link,
        call: Call<'a>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let params = MySqlStatement::of(call)?.bind_native(self)?;
            native::<MySqlLink>(link).start_cursor(call, params).await
        })
    }
}

impl<T: FromValue> Field<T> for Row {
    fn field_by_name(&self, name: &str) -> Result<T> {
        let position = self.columns_ref().iter().position(|c| c.name_ref() == name.as_bytes());
        let missing = || Error::conversion(format!("there is no column named {name:?}"));
        self.field_at(position.ok_or_else(missing)?)
    }

    fn field_at(&self, index: usize) -> Result<T> {
        let (Some(column), Some(value)) = (self.columns_ref().get(index), self.as_ref(index))
        else {
            return Err(Error::conversion(format!("there is no column at position {index}")));
        };
        // The driver's error shows the value, which may be a secret.
        T::from_value_opt(value.clone()).map_err(|_| {
            let null = if *value == mysql_async::Value::NULL { ", which is NULL," } else { "" };
            let (name, wanted) = (column.name_str(), std::any::type_name::<T>());
            Error::conversion(format!("cannot read column {name:?}{null} as {wanted}"))
        })
    }
}
