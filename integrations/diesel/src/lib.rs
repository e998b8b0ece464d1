#![cfg_attr(all(feature = "postgres", feature = "mysql"), doc = include_str!("../README.md"))]
#![cfg_attr(
    not(all(feature = "postgres", feature = "mysql")),
    doc = "A connection pool for diesel-async. The README is the guide."
)]
#![warn(missing_docs)]

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

pub use millpond;

#[cfg(feature = "mysql")]
pub use self::mysql::{MySqlConn, MySqlManager, MySqlPool, Watched};
#[cfg(feature = "postgres")]
pub use self::postgres::{PgConn, PgPool};
