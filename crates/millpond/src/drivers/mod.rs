//! One driver for each database.

#[cfg(feature = "postgres")]
mod hosts;
#[cfg(feature = "sqlite")]
mod parked;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
#[cfg(feature = "postgres")]
mod tls;
pub(crate) mod url;
