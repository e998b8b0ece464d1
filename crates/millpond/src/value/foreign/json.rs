use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::value::convert::mismatch;
use crate::value::{FromValue, ToValue, Value};

/// Stores any serde type as JSON: bind `Json(&settings)`, and read `Json<Settings>`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Json<T>(pub T);

fn failed(what: &str, error: serde_json::Error) -> Error {
    // serde quotes what it found before it says what it expected, and that may be a secret.
    let said = error.to_string();
    let why = said.rfind(", expected ").map_or(&*said, |at| &said[at + 2..]);
    Error::conversion(format!("{what}: {why}")).with_source(error)
}

impl<T: Serialize> ToValue for Json<T> {
    fn to_value(&self) -> Result<Value> {
        serde_json::to_string(&self.0)
            .map(Value::Json)
            .map_err(|error| failed("the value cannot be written as JSON", error))
    }
}

impl<T: DeserializeOwned> FromValue for Json<T> {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Json(text) | Value::Text(text) => serde_json::from_str(text),
            // MariaDB may send JSON as bytes.
            Value::Bytes(bytes) => serde_json::from_slice(bytes),
            // In a column declared JSON, SQLite stores a bare number as a number.
            Value::Int(_) | Value::Float(_) => serde_json::from_str(&value.to_string()),
            _ => return Err(mismatch(value, "JSON")),
        }
        .map(Self)
        .map_err(|error| failed("the JSON does not fit", error))
    }
}

impl ToValue for serde_json::Value {
    fn to_value(&self) -> Result<Value> {
        Json(self).to_value()
    }
}

impl FromValue for serde_json::Value {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(Json::from_value(value)?.0)
    }
}
