//! Conversions of integers and floats, none of which rounds.

use std::str::FromStr;

use super::convert::mismatch;
use super::{FromValue, ToValue, Value};
use crate::error::{Error, Result};

/// From here on a float stands for more than one integer.
const FLOAT_INTEGER_LIMIT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

fn out_of_range() -> Error {
    Error::conversion("the number is out of range")
}

fn inexact() -> Error {
    Error::conversion("the number would be rounded")
}

/// `1.500` as `1.5`, and `2.00` as `2`.
pub(super) fn without_trailing_zeros(decimal: &str) -> &str {
    match decimal.split_once('.') {
        Some((_, fraction)) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            decimal.trim_end_matches('0').trim_end_matches('.')
        }
        _ => decimal,
    }
}

fn integer<T: TryFrom<i64> + TryFrom<u64> + FromStr>(value: &Value) -> Result<T> {
    match value {
        Value::Int(number) => T::try_from(*number).map_err(|_| out_of_range()),
        Value::UInt(number) => T::try_from(*number).map_err(|_| out_of_range()),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < FLOAT_INTEGER_LIMIT => {
            T::try_from(*number as i64).map_err(|_| out_of_range())
        }
        Value::Float(_) => Err(inexact()),
        Value::Decimal(decimal) => match without_trailing_zeros(decimal) {
            fractional if fractional.contains('.') => Err(inexact()),
            whole => whole.parse().map_err(|_| out_of_range()),
        },
        _ => Err(mismatch(value, "an integer")),
    }
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl ToValue for $integer {
            fn to_value(&self) -> Result<Value> {
                Ok((*self).into())
            }
        }

        impl FromValue for $integer {
            fn from_value(value: &Value) -> Result<Self> {
                integer(value)
            }
        }
    )+};
}

integers!(i8, i16, i32, i64, i128, isize, u16, u32, u64, u128, usize);

impl ToValue for u8 {
    fn to_value(&self) -> Result<Value> {
        Ok((*self).into())
    }

    fn slice_to_value(bytes: &[u8]) -> Result<Value> {
        Ok(bytes.into())
    }
}

impl FromValue for u8 {
    fn from_value(value: &Value) -> Result<Self> {
        integer(value)
    }

    fn vec_from_value(value: &Value) -> Result<Vec<u8>> {
        match value {
            Value::Bytes(bytes) => Ok(bytes.clone()),
            Value::Text(text) => Ok(text.as_bytes().to_vec()),
            Value::Uuid(bytes) => Ok(bytes.to_vec()),
            _ => Err(mismatch(value, "bytes")),
        }
    }
}

impl ToValue for f64 {
    fn to_value(&self) -> Result<Value> {
        Ok((*self).into())
    }
}

impl FromValue for f64 {
    fn from_value(value: &Value) -> Result<Self> {
        let exactly = |whole: i128| Some(whole as f64).filter(|float| *float as i128 == whole);
        match value {
            Value::Float(number) => Some(*number),
            Value::Int(number) => exactly((*number).into()),
            Value::UInt(number) => exactly((*number).into()),
            Value::Decimal(decimal) => float_that_prints_as(decimal),
            _ => return Err(mismatch(value, "a number")),
        }
        .ok_or_else(inexact)
    }
}

fn float_that_prints_as(decimal: &str) -> Option<f64> {
    let float: f64 = decimal.parse().ok()?;
    // PostgreSQL's NaN and Infinity, as opposed to digits that overflow.
    let is_word = !decimal.bytes().any(|byte| byte.is_ascii_digit());
    (is_word || float.to_string() == without_trailing_zeros(decimal)).then_some(float)
}

impl ToValue for f32 {
    fn to_value(&self) -> Result<Value> {
        Ok((*self).into())
    }
}

impl FromValue for f32 {
    fn from_value(value: &Value) -> Result<Self> {
        let wide = f64::from_value(value)?;
        let narrow = wide as f32;
        // 0.1 differs between the two widths, yet both print as the number that was meant.
        let same = f64::from(narrow) == wide || narrow.to_string() == wide.to_string();
        same.then_some(narrow).ok_or_else(inexact)
    }
}
