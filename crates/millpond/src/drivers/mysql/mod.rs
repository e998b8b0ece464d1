//! MySQL and MariaDB, on mysql_async.

mod config;
mod dial;
