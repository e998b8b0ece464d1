//! Rows, and the traits that turn them into the caller's types.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::params::for_tuples;
use super::{FromValue, Value};
use crate::error::{Error, ErrorKind, Result};

/// A value, or why it cannot be read. An unreadable cell fails only when it is asked for.
pub type Cell = std::result::Result<Value, Box<str>>;

/// One column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    name: String,
    type_name: String,
}

impl Column {
    /// Describes a column, for a driver or a test.
    pub fn new(name: impl Into<String>, type_name: impl Into<String>) -> Self {
        Self { name: name.into(), type_name: type_name.into() }
    }

    /// The name or alias, as the database reports it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The database's name for the type. It is empty for an expression on SQLite.
    pub fn type_name(&self) -> &str {
        &self.type_name
    }
}

/// One row of a result. It shares its memory with its neighbours: 16 kB of them, and the row
/// that passes that size.
#[derive(Clone)]
pub struct Row {
    pub(super) page: Arc<Page>,
    /// Where its slots start.
    pub(super) first: usize,
}

/// The cells of some rows, end to end.
pub(super) struct Page {
    pub columns: Arc<[Column]>,
    pub slots: Vec<Slot>,
    pub text: String,
}

#[cfg_attr(
    not(any(feature = "postgres", feature = "mysql", feature = "sqlite")),
    expect(dead_code)
)]
pub(super) enum Slot {
    /// Part of the page's text.
    Text(Range<usize>),
    Other(Cell),
}

impl Row {
    /// Makes a row with one cell for each column, for a driver or a test.
    pub fn new(columns: Arc<[Column]>, cells: Vec<Cell>) -> Self {
        let slots = cells.into_iter().map(Slot::Other).collect();
        Self { page: Arc::new(Page { columns, slots, text: String::new() }), first: 0 }
    }

    /// Reads a column by name, or by position from 0. Ask for an `Option` where it may be `NULL`.
    ///
    /// Fails with `Conversion` if there is no such column, if several have that name, or if the
    /// value does not fit `T` without loss.
    pub fn get<T: FromValue>(&self, index: impl ColumnIndex) -> Result<T> {
        let Page { columns, slots, text } = &*self.page;
        let position = index.position(columns)?;
        let (Some(column), Some(slot)) = (columns.get(position), slots[self.first..].get(position))
        else {
            return Err(no_column(format_args!("at position {position}"), columns));
        };
        let read = match slot {
            Slot::Text(range) => T::from_text(&text[range.clone()]),
            Slot::Other(Ok(value)) => T::from_value(value),
            Slot::Other(Err(reason)) => Err(Error::conversion(&**reason)),
        };
        read.map_err(|error| {
            let database_type = match (column.type_name(), slot) {
                ("", Slot::Text(_)) => "text",
                ("", Slot::Other(Ok(value))) => value.type_name(),
                ("", Slot::Other(Err(_))) => "unknown",
                (declared, _) => declared,
            };
            let (name, rust_type) = (column.name(), without_paths(std::any::type_name::<T>()));
            error.recast(
                ErrorKind::Conversion,
                format_args!("cannot read column {name:?} of type {database_type} as {rust_type}"),
            )
        })
    }

    /// The columns, in order.
    pub fn columns(&self) -> &[Column] {
        &self.page.columns
    }

    /// How many columns there are.
    pub fn len(&self) -> usize {
        self.columns().len()
    }

    /// Whether there are no columns.
    pub fn is_empty(&self) -> bool {
        self.columns().is_empty()
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (Column { name, .. }, slot) in self.columns().iter().zip(&self.page.slots[self.first..])
        {
            match slot {
                Slot::Text(range) => map.entry(name, &Value::from(&self.page.text[range.clone()])),
                Slot::Other(Ok(value)) => map.entry(name, value),
                Slot::Other(Err(reason)) => map.entry(name, &format_args!("<{reason}>")),
            };
        }
        map.finish()
    }
}

/// `core::option::Option<alloc::string::String>` as `Option<String>`.
fn without_paths(type_name: &str) -> String {
    type_name
        .split_inclusive(['<', '>', '[', '(', ',', ' ', '&'])
        .filter_map(|path| path.rsplit("::").next())
        .collect()
}

fn no_column(which: fmt::Arguments<'_>, columns: &[Column]) -> Error {
    let names: Vec<_> = columns.iter().map(Column::name).collect();
    Error::conversion(format!("there is no column {which}; the columns are {names:?}"))
}

/// What picks a column in [`Row::get`]: a position from 0, or a name. It is sealed.
pub trait ColumnIndex: Locate {}

impl ColumnIndex for usize {}
impl ColumnIndex for &str {}
impl ColumnIndex for &String {}

/// Not exported, which seals [`ColumnIndex`].
pub trait Locate {
    /// Where the column stands among `columns`.
    fn position(&self, columns: &[Column]) -> Result<usize>;
}

impl Locate for usize {
    fn position(&self, _: &[Column]) -> Result<usize> {
        Ok(*self)
    }
}

impl Locate for &str {
    fn position(&self, columns: &[Column]) -> Result<usize> {
        let mut found = columns.iter().enumerate().filter(|(_, column)| column.name == *self);
        match (found.next(), found.next()) {
            (Some((position, _)), None) => Ok(position),
            (Some((first, _)), Some((second, _))) => Err(Error::conversion(format!(
                "the column name {self:?} is ambiguous, at positions {first} and {second}; \
                 rename one with AS, or read by position"
            ))),
            (None, _) => Err(no_column(format_args!("named {self:?}"), columns)),
        }
    }
}

impl Locate for &String {
    fn position(&self, columns: &[Column]) -> Result<usize> {
        self.as_str().position(columns)
    }
}

/// A row from which a `T` can be read: [`Row`], or a driver's own row type.
pub trait Field<T> {
    /// Reads the column of this name.
    fn field_by_name(&self, name: &str) -> Result<T>;

    /// Reads the column at this position, from 0.
    fn field_at(&self, index: usize) -> Result<T>;
}

impl<T: FromValue> Field<T> for Row {
    fn field_by_name(&self, name: &str) -> Result<T> {
        self.get(name)
    }

    fn field_at(&self, index: usize) -> Result<T> {
        self.get(index)
    }
}

/// A type that can be built from a row.
///
/// A tuple reads columns by position, and any [`FromValue`] reads the first column. A struct
/// derives it:
///
/// ```
/// #[derive(millpond::FromRow)]
/// struct User {
///     id: i64,
///     #[millpond(rename = "e_mail")]
///     email: Option<String>,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be built from a row",
    note = "use a tuple, or add `#[derive(millpond::FromRow)]` to the struct"
)]
pub trait FromRow<R = Row>: Sized {
    /// Builds the value. Columns that it does not need are ignored.
    fn from_row(row: &R) -> Result<Self>;
}

impl<T: FromValue> FromRow for T {
    fn from_row(row: &Row) -> Result<Self> {
        row.get(0)
    }
}

macro_rules! tuple_from_row {
    ($($name:ident $index:tt)+) => {
        impl<R, $($name),+> FromRow<R> for ($($name,)+)
        where
            $(R: Field<$name>,)+
        {
            fn from_row(row: &R) -> Result<Self> {
                Ok(($(<R as Field<$name>>::field_at(row, $index)?,)+))
            }
        }
    };
}

for_tuples!(tuple_from_row);
