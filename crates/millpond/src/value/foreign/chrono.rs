use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Utc};

use crate::error::Result;
use crate::value::calendar::instant;
use crate::value::{Date, FromValue, Time, Timestamp, ToValue, Value};

fn timestamp(naive: NaiveDateTime) -> Result<Timestamp> {
    Ok(Timestamp::new(Date(naive.date()), Time::without_leap_second(naive.time())?))
}

impl ToValue for NaiveDate {
    fn to_value(&self) -> Result<Value> {
        Ok(Value::Date(Date(*self)))
    }
}

impl FromValue for NaiveDate {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(Date::from_value(value)?.0)
    }
}

impl ToValue for NaiveTime {
    fn to_value(&self) -> Result<Value> {
        Time::without_leap_second(*self).map(Value::Time)
    }
}

impl FromValue for NaiveTime {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(Time::from_value(value)?.0)
    }
}

impl ToValue for NaiveDateTime {
    fn to_value(&self) -> Result<Value> {
        timestamp(*self).map(Value::Timestamp)
    }
}

impl FromValue for NaiveDateTime {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(Timestamp::from_value(value)?.0)
    }
}

impl<Zone: TimeZone> ToValue for DateTime<Zone> {
    fn to_value(&self) -> Result<Value> {
        timestamp(self.naive_utc()).map(Value::TimestampTz)
    }
}

impl FromValue for DateTime<Utc> {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(instant(value)?.0.and_utc())
    }
}

impl FromValue for DateTime<FixedOffset> {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(DateTime::<Utc>::from_value(value)?.fixed_offset())
    }
}
