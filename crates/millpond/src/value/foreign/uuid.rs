use uuid::Uuid;

use crate::error::{Error, Result};
use crate::value::convert::mismatch;
use crate::value::{FromValue, ToValue, Value};

impl ToValue for Uuid {
    fn to_value(&self) -> Result<Value> {
        Ok(Value::Uuid(self.into_bytes()))
    }
}

impl FromValue for Uuid {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Uuid(bytes) => Ok(Self::from_bytes(*bytes)),
            Value::Bytes(_) => FromValue::from_value(value).map(Self::from_bytes),
            Value::Text(text) => {
                Self::try_parse(text).map_err(|_| Error::conversion("the text is not a UUID"))
            }
            _ => Err(mismatch(value, "a UUID")),
        }
    }
}
