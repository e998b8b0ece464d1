//! A connection pool for PostgreSQL, MySQL and SQLite.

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
    Closes, Diagnosis, Finding, Histogram, Hold, Interval, PoolSet, Stats, StatsSource, Timing,
    diagnose,
};
pub use pool::{
    Activity, Condition, Holder, HookFuture, Lease, Manager, Pool, PoolBuilder, QueueOrder,
    Settings,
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
#[cfg(all(doctest, feature = "postgres", feature = "sqlite"))]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/diagnosing.md")]
    struct Diagnosing;
    #[doc = include_str!("../../../docs/queries.md")]
    struct Queries;
    #[doc = include_str!("../../../docs/settings.md")]
    struct Settings;
    #[doc = include_str!("../../../docs/sqlite.md")]
    struct Sqlite;
}

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../../../docs/postgres.md")]
struct PostgresGuide;

#[cfg(all(doctest, feature = "prometheus"))]
#[doc = include_str!("../../../docs/metrics.md")]
struct MetricsGuide;
