//! The pool against real databases.

#[macro_use]
mod common;
mod mysql;
mod opening;
mod postgres;
mod sqlite;
mod support;
