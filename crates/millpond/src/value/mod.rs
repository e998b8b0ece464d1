//! Values and rows that look the same on every database.

/// A parameter or a cell.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// SQL's `NULL`.
    Null,
}

/// One row of a result.
#[derive(Clone, Debug)]
pub struct Row {}
