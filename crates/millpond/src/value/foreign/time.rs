use time::{OffsetDateTime, PrimitiveDateTime};

use crate::error::Result;
use crate::value::calendar::{instant, out_of_range};
use crate::value::{Date, FromValue, Time, Timestamp, ToValue, Value};

fn our_date(date: time::Date) -> Result<Date> {
    Date::new(date.year(), date.month().into(), date.day())
}

fn our_time(time: time::Time) -> Result<Time> {
    Time::new(time.hour(), time.minute(), time.second(), time.nanosecond())
}

fn their_date(date: Date) -> Result<time::Date> {
    time::Month::try_from(date.month())
        .and_then(|month| time::Date::from_calendar_date(date.year(), month, date.day()))
        .map_err(|_| out_of_range())
}

fn their_time(time: Time) -> Result<time::Time> {
    time::Time::from_hms_nano(time.hour(), time.minute(), time.second(), time.nanosecond())
        .map_err(|_| out_of_range())
}

fn their_timestamp(at: Timestamp) -> Result<PrimitiveDateTime> {
    Ok(PrimitiveDateTime::new(their_date(at.date())?, their_time(at.time())?))
}

impl ToValue for time::Date {
    fn to_value(&self) -> Result<Value> {
        our_date(*self).map(Value::Date)
    }
}

impl FromValue for time::Date {
    fn from_value(value: &Value) -> Result<Self> {
        their_date(Date::from_value(value)?)
    }
}

impl ToValue for time::Time {
    fn to_value(&self) -> Result<Value> {
        our_time(*self).map(Value::Time)
    }
}

impl FromValue for time::Time {
    fn from_value(value: &Value) -> Result<Self> {
        their_time(Time::from_value(value)?)
    }
}

impl ToValue for PrimitiveDateTime {
    fn to_value(&self) -> Result<Value> {
        Ok(Value::Timestamp(Timestamp::new(our_date(self.date())?, our_time(self.time())?)))
    }
}

impl FromValue for PrimitiveDateTime {
    fn from_value(value: &Value) -> Result<Self> {
        their_timestamp(Timestamp::from_value(value)?)
    }
}

impl ToValue for OffsetDateTime {
    fn to_value(&self) -> Result<Value> {
        Timestamp::from_unix_nanos(self.unix_timestamp_nanos()).map(Value::TimestampTz)
    }
}

impl FromValue for OffsetDateTime {
    fn from_value(value: &Value) -> Result<Self> {
        Ok(their_timestamp(instant(value)?)?.assume_utc())
    }
}
