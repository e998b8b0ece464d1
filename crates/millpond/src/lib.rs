//! A connection pool for PostgreSQL, MySQL and SQLite.

mod drivers;
mod error;
mod sql;
mod value;

pub use error::{BoxError, Error, ErrorKind, Result};
pub use sql::driver;
pub use sql::options::{Credentials, Isolation, Proxy, Reset, TxOptions};

pub use value::{Row, Value};
