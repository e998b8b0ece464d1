use rust_decimal::Decimal;

use crate::error::{Error, Result};
use crate::value::convert::mismatch;
use crate::value::number::without_trailing_zeros;
use crate::value::{FromValue, ToValue, Value};

impl ToValue for Decimal {
    fn to_value(&self) -> Result<Value> {
        Ok(Value::Decimal(self.to_string()))
    }
}

impl FromValue for Decimal {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Int(number) => Ok((*number).into()),
            Value::UInt(number) => Ok((*number).into()),
            // SQLite keeps a NUMERIC column's fractions as floats.
            Value::Float(number) => parse(&number.to_string()),
            Value::Decimal(text) | Value::Text(text) => parse(text),
            _ => Err(mismatch(value, "a decimal")),
        }
    }
}

fn parse(text: &str) -> Result<Decimal> {
    Decimal::from_str_exact(text)
        .or_else(|_| Decimal::from_str_exact(without_trailing_zeros(text)))
        .map_err(|_| Error::conversion("the value is not a finite number of at most 28 digits"))
}
