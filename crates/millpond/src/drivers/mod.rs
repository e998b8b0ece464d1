//! One driver for each database.

#[cfg(feature = "postgres")]
mod hosts;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "postgres")]
mod tls;
pub(crate) mod url;
