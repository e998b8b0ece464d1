//! The SQL layer and its drivers, against real databases.

mod conformance;
mod connecting;
mod support;
