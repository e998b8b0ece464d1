//! Everything about running SQL that is the same on every database.

mod class;
pub mod driver;
pub(crate) mod options;
mod text;
