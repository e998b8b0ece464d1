//! The PostgreSQL driver.

mod config;
mod dial;
