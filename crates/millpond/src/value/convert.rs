//! The two conversion traits, and their impls for text, bytes and containers.

use std::borrow::Cow;
use std::sync::Arc;

use super::Value;
use crate::error::{Error, Result};

/// A type that can be a parameter.
///
/// ```
/// use millpond::{Result, ToValue, Value};
///
/// struct UserId(i64);
///
/// impl ToValue for UserId {
///     fn to_value(&self) -> Result<Value> {
///         self.0.to_value()
///     }
/// }
///
/// assert_eq!(vec![UserId(7)].to_value()?, Value::Array(vec![Value::Int(7)]));
/// # Ok::<(), millpond::Error>(())
/// ```
pub trait ToValue {
    /// Converts without loss, or fails with `Conversion`.
    fn to_value(&self) -> Result<Value>;

    /// Lets `u8` make bytes of a slice where every other type makes an array.
    #[doc(hidden)]
    fn slice_to_value(items: &[Self]) -> Result<Value>
    where
        Self: Sized,
    {
        items.iter().map(Self::to_value).collect::<Result<_>>().map(Value::Array)
    }
}

/// A type that can be read from a cell.
///
/// The built-in impls accept another kind of value where nothing is lost, such as the text in
/// which SQLite stores a date. They never turn text into an integer or a number into text.
pub trait FromValue: Sized {
    /// Converts without loss, or fails with `Conversion`. A row adds the column's name and both
    /// types to the message.
    fn from_value(value: &Value) -> Result<Self>;

    /// Spares a `String` a second copy.
    #[doc(hidden)]
    fn from_text(text: &str) -> Result<Self> {
        Self::from_value(&text.into())
    }

    /// Lets `u8` fill a `Vec` from bytes where every other type needs an array.
    #[doc(hidden)]
    fn vec_from_value(value: &Value) -> Result<Vec<Self>> {
        let Value::Array(items) = value else { return Err(mismatch(value, "an array")) };
        let read = |(position, item)| {
            Self::from_value(item)
                .map_err(|error| error.context(format_args!("element {position}")))
        };
        items.iter().enumerate().map(read).collect()
    }
}

/// The error for a value of the wrong kind. Messages leave the value out, as it may be a secret.
pub(super) fn mismatch(value: &Value, expected: &str) -> Error {
    Error::conversion(match value {
        Value::Null => format!("expected {expected}, found NULL, which only an Option can hold"),
        _ => format!("expected {expected}, found {}", value.type_name()),
    })
}

impl ToValue for Value {
    fn to_value(&self) -> Result<Value> {
        Ok(self.clone())
    }
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(value.clone())
    }
}

impl ToValue for bool {
    fn to_value(&self) -> Result<Value> {
        Ok(Value::Bool(*self))
    }
}

impl FromValue for bool {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Bool(flag) => Ok(*flag),
            Value::Int(number @ (0 | 1)) => Ok(*number == 1),
            Value::Int(_) => Err(Error::conversion("the integer is neither 0 nor 1")),
            _ => Err(mismatch(value, "a boolean")),
        }
    }
}

impl ToValue for str {
    fn to_value(&self) -> Result<Value> {
        Ok(self.into())
    }
}

impl ToValue for String {
    fn to_value(&self) -> Result<Value> {
        Ok(self.into())
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Text(text) | Value::Decimal(text) | Value::Json(text) => Ok(text.clone()),
            Value::Uuid(_)
            | Value::Date(_)
            | Value::Time(_)
            | Value::Timestamp(_)
            | Value::LocalTimestamp(_)
            | Value::TimestampTz(_) => Ok(value.to_string()),
            _ => Err(mismatch(value, "text")),
        }
    }

    #[inline]
    fn from_text(text: &str) -> Result<Self> {
        Ok(text.to_owned())
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Result<Value> {
        self.as_ref().map_or(Ok(Value::Null), T::to_value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Null => Ok(None),
            _ => T::from_value(value).map(Some),
        }
    }

    fn from_text(text: &str) -> Result<Self> {
        T::from_text(text).map(Some)
    }
}

impl<T: ToValue> ToValue for [T] {
    fn to_value(&self) -> Result<Value> {
        T::slice_to_value(self)
    }
}

impl<T: ToValue> ToValue for Vec<T> {
    fn to_value(&self) -> Result<Value> {
        T::slice_to_value(self)
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Self> {
        T::vec_from_value(value)
    }
}

impl<T: ToValue, const N: usize> ToValue for [T; N] {
    fn to_value(&self) -> Result<Value> {
        T::slice_to_value(self)
    }
}

impl<T: FromValue, const N: usize> FromValue for [T; N] {
    fn from_value(value: &Value) -> Result<Self> {
        T::vec_from_value(value)?.try_into().map_err(|items: Vec<T>| {
            Error::conversion(format!("expected a length of {N}, found {}", items.len()))
        })
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Result<Value> {
        T::to_value(self)
    }
}

impl<T: ToValue + ToOwned + ?Sized> ToValue for Cow<'_, T> {
    fn to_value(&self) -> Result<Value> {
        T::to_value(self)
    }
}

impl<T: ToOwned<Owned: FromValue> + ?Sized> FromValue for Cow<'_, T> {
    fn from_value(value: &Value) -> Result<Self> {
        T::Owned::from_value(value).map(Cow::Owned)
    }
}

macro_rules! through_pointer {
    ($($pointer:ident),+) => {$(
        impl<T: ToValue + ?Sized> ToValue for $pointer<T> {
            fn to_value(&self) -> Result<Value> {
                T::to_value(self)
            }
        }

        impl<T: FromValue> FromValue for $pointer<T> {
            fn from_value(value: &Value) -> Result<Self> {
                T::from_value(value).map(Self::new)
            }
        }

        impl FromValue for $pointer<str> {
            fn from_value(value: &Value) -> Result<Self> {
                String::from_value(value).map(Self::from)
            }
        }

        impl<T: FromValue> FromValue for $pointer<[T]> {
            fn from_value(value: &Value) -> Result<Self> {
                T::vec_from_value(value).map(Self::from)
            }
        }
    )+};
}

through_pointer!(Box, Arc);
