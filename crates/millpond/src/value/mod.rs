//! Values and rows that look the same on every database.

mod calendar;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod collector;
mod convert;
mod foreign;
mod number;
mod params;
mod row;
#[cfg(test)]
mod tests;

use std::fmt;

pub use calendar::{Date, Time, Timestamp};
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub(crate) use collector::Collector;
#[cfg(any(feature = "mysql", feature = "sqlite"))]
pub(crate) use collector::Draft;
pub use convert::{FromValue, ToValue};
#[cfg(feature = "serde_json")]
pub use foreign::json::Json;
pub use params::Params;
pub use row::{Cell, Column, ColumnIndex, Field, FromRow, Row};

/// A parameter or a cell.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// SQL's `NULL`.
    Null,
    /// A boolean.
    Bool(bool),
    /// An integer of any width.
    Int(i64),
    /// An integer above `i64::MAX`. Smaller ones are always [`Value::Int`].
    UInt(u64),
    /// A floating-point number of either width.
    Float(f64),
    /// Text.
    Text(String),
    /// Binary data.
    Bytes(Vec<u8>),
    /// An exact number, in decimal digits.
    Decimal(String),
    /// A calendar date.
    Date(Date),
    /// A time of day.
    Time(Time),
    /// A date and time in no particular zone.
    Timestamp(Timestamp),
    /// An instant, given in UTC.
    TimestampTz(Timestamp),
    /// A date and time from a MySQL session whose `time_zone` is not UTC. It is like
    /// [`Value::Timestamp`], but cannot be read as an instant.
    LocalTimestamp(Timestamp),
    /// A UUID, most significant byte first.
    Uuid([u8; 16]),
    /// The text of a JSON document.
    Json(String),
    /// A PostgreSQL array.
    Array(Vec<Value>),
}

impl Value {
    /// What kind of value this is, in words fit for a message.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "NULL",
            Self::Bool(_) => "boolean",
            Self::Int(_) | Self::UInt(_) => "integer",
            Self::Float(_) => "float",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Decimal(_) => "decimal",
            Self::Date(_) => "date",
            Self::Time(_) => "time",
            Self::Timestamp(_) => "timestamp",
            Self::TimestampTz(_) => "timestamp with time zone",
            Self::LocalTimestamp(_) => "local timestamp",
            Self::Uuid(_) => "UUID",
            Self::Json(_) => "JSON",
            Self::Array(_) => "array",
        }
    }
}

/// The plain text form: bytes and arrays as PostgreSQL reads them, an instant with `+00:00`.
/// It is not quoted, so it must never be pasted into SQL.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::UInt(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Text(text) | Self::Decimal(text) | Self::Json(text) => text.fmt(f),
            Self::Bytes(bytes) => {
                f.write_str("\\x")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
            Self::Date(date) => date.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Timestamp(at) | Self::LocalTimestamp(at) => at.fmt(f),
            Self::TimestampTz(instant) => write!(f, "{instant}+00:00"),
            Self::Uuid(bytes) => uuid::Uuid::from_bytes(*bytes).fmt(f),
            Self::Array(items) => write_array(items, f),
        }
    }
}

fn write_array(items: &[Value], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    use Value::{Array, Bool, Float, Int, Null, UInt};
    f.write_str("{")?;
    for (position, item) in items.iter().enumerate() {
        if position > 0 {
            f.write_str(",")?;
        }
        match item {
            Null | Bool(_) | Int(_) | UInt(_) | Float(_) | Array(_) => write!(f, "{item}")?,
            _ => write!(f, "\"{}\"", item.to_string().replace('\\', "\\\\").replace('"', "\\\""))?,
        }
    }
    f.write_str("}")
}

macro_rules! value_from {
    ($($variant:ident: $($source:ty),+;)+) => {$($(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )+)+};
}

value_from! {
    Bool: bool;
    Int: i8, i16, i32, i64, u8, u16, u32;
    Float: f32, f64;
    Text: &str, String, &String;
    Bytes: &[u8], Vec<u8>;
    Date: Date;
    Time: Time;
    Timestamp: Timestamp;
}

macro_rules! value_from_wide {
    ($($source:ty),+) => {$(
        impl From<$source> for Value {
            fn from(number: $source) -> Self {
                i64::try_from(number)
                    .map(Self::Int)
                    .or_else(|_| u64::try_from(number).map(Self::UInt))
                    .unwrap_or_else(|_| Self::Decimal(number.to_string()))
            }
        }
    )+};
}

value_from_wide!(u64, isize, usize, i128, u128);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}
