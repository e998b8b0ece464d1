//! A connection pool for PostgreSQL, MySQL/MariaDB and SQLite, on tokio.
//!
//! | start from | for |
//! |---|---|
//! | [`Db`] | any of the three, chosen by its URL, with portable values and rows |
//! | `PgPool`, `MySqlPool`, `SqlitePool` | one of them, with its driver's own types |
//! | [`Pool`] and [`Manager`] | connections of any other kind |
//!
//! The first two are names for [`SqlPool`], whose page has their methods. [`SqlBuilder`] has the
//! settings.
//!
//! ```no_run
//! # async fn run() -> millpond::Result<()> {
//! let db = millpond::Db::builder("postgres://app@localhost/shop").max_size(20).open()?;
//! let mut tx = db.begin().await?;
//! tx.execute("UPDATE stock SET count = count - $1 WHERE name = $2", (2, "oars")).await?;
//! tx.commit().await?;
//! let stock: Vec<(String, i64)> = db.query_as("SELECT name, count FROM stock", ()).await?;
//! # Ok(()) }
//! ```
//!
//! # Promises
//!
//! 1. A borrower gets a clean connection: no open transaction, running statement, unread rows or
//!    session state of an earlier one, wherever its future was dropped.
//! 2. A connection counts against `max_size` from the dial until the server has let go of it.
//! 3. A statement runs at most once. A write that may or may not have happened fails with
//!    [`ErrorKind::OutcomeUnknown`].
//! 4. An error says what is exhausted, who holds it, and for how long.
//! 5. None of this costs a round trip on a busy, healthy pool.
//!
//! # Features
//!
//! None is on by default. The drivers are `postgres`, `mysql` and `sqlite`. For values there are
//! `chrono`, `jiff`, `time`, `uuid`, `serde_json` and `rust_decimal`, and for stats `prometheus`
//! and `serde`.

mod db;
mod drivers;
mod error;
mod exchange;
mod observe;
mod pool;
mod sql;
mod value;

pub use db::{Conn, Db, Executor, Portable, Tx};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use observe::{
    Activity, Closes, Diagnosis, Finding, Histogram, Hold, Interval, PoolSet, Stats, StatsSource,
    Timing, diagnose,
};
pub use pool::{
    Condition, Holder, HookFuture, Lease, Manager, Pool, PoolBuilder, QueueOrder, Settings,
};
pub use sql::driver::{self, Dialect, Done};
pub use sql::handles::{
    AsSql, Rows, ScopedTx, SqlBuilder, SqlConn, SqlPool, SqlTx, Statement, Uncached,
};
pub use sql::options::{Credentials, Isolation, Proxy, Reset, TxOptions};
pub use sql::settings::SqlSettings;
pub use sql::work::Api;

#[cfg(feature = "prometheus")]
pub use observe::Metrics;
#[cfg(feature = "prometheus")]
pub use prometheus;

pub use millpond_derive::FromRow;
#[cfg(feature = "serde_json")]
pub use value::Json;
pub use value::{Cell, Column, ColumnIndex, Field, FromRow, Row};
pub use value::{Date, FromValue, Params, Time, Timestamp, ToValue, Value};

#[cfg(feature = "postgres")]
pub use drivers::postgres::Guest;
#[cfg(all(fuzzing, feature = "postgres"))]
pub use drivers::postgres::fuzz_protocol;
#[cfg(feature = "postgres")]
pub use drivers::postgres::native::{
    Batch, BatchParam, BatchResult, CopyRow, ListenEvent, Listener, PgConn, PgExecutor, PgPool,
    PgTx, Pipelined, Postgres, RowWriter, ToCopyRow,
};
#[cfg(feature = "postgres")]
pub use drivers::postgres::unpooled::connect_unpooled;
#[cfg(feature = "postgres")]
pub use tokio_postgres;

#[cfg(feature = "mysql")]
pub use drivers::mysql::native::{MySql, MySqlConn, MySqlExecutor, MySqlPool, MySqlTx};
#[cfg(feature = "mysql")]
pub use mysql_async;

#[cfg(feature = "sqlite")]
pub use drivers::sqlite::native::{Sqlite, SqliteConn, SqliteExecutor, SqlitePool, SqliteTx};
#[cfg(feature = "sqlite")]
pub use rusqlite;

/// The examples in the manual, so that they are compiled.
#[cfg(all(doctest, feature = "postgres", feature = "sqlite", feature = "prometheus"))]
mod manual {
    macro_rules! pages {
        ($($name:ident $path:literal)+) => {$(
            #[doc = include_str!(concat!("../../../", $path))]
            struct $name;
        )+};
    }

    pages! {
        Readme "README.md"
        Diagnosing "docs/diagnosing.md"
        Metrics "docs/metrics.md"
        Postgres "docs/postgres.md"
        Queries "docs/queries.md"
        Settings "docs/settings.md"
        Sqlite "docs/sqlite.md"
    }
}
