use jiff::civil;

use crate::error::Result;
use crate::value::calendar::{instant, out_of_range};
use crate::value::{Date, FromValue, Time, Timestamp, ToValue, Value};

fn our_date(date: civil::Date) -> Result<Date> {
    Date::new(date.year().into(), date.month() as u8, date.day() as u8)
}

fn our_time(time: civil::Time) -> Result<Time> {
    let nanosecond = time.subsec_nanosecond() as u32;
    Time::new(time.hour() as u8, time.minute() as u8, time.second() as u8, nanosecond)
}

fn their_date(date: Date) -> Result<civil::Date> {
    let year = date.year().try_into().map_err(|_| out_of_range())?;
    civil::Date::new(year, date.month() as i8, date.day() as i8).map_err(|_| out_of_range())
}

fn their_time(time: Time) -> Result<civil::Time> {
    let nanosecond = time.nanosecond() as i32;
    civil::Time::new(time.hour() as i8, time.minute() as i8, time.second() as i8, nanosecond)
        .map_err(|_| out_of_range())
}

fn their_timestamp(at: Timestamp) -> Result<civil::DateTime> {
    Ok(civil::DateTime::from_parts(their_date(at.date())?, their_time(at.time())?))
}

impl ToValue for civil::Date {
    fn to_value(&self) -> Result<Value> {
        our_date(*self).map(Value::Date)
    }
}

impl FromValue for civil::Date {
    fn from_value(value: &Value) -> Result<Self> {
        their_date(Date::from_value(value)?)
    }
}

impl ToValue for civil::Time {
    fn to_value(&self) -> Result<Value> {
        our_time(*self).map(Value::Time)
    }
}

impl FromValue for civil::Time {
    fn from_value(value: &Value) -> Result<Self> {
        their_time(Time::from_value(value)?)
    }
}

impl ToValue for civil::DateTime {
    fn to_value(&self) -> Result<Value> {
        Ok(Value::Timestamp(Timestamp::new(our_date(self.date())?, our_time(self.time())?)))
    }
}

impl FromValue for civil::DateTime {
    fn from_value(value: &Value) -> Result<Self> {
        their_timestamp(Timestamp::from_value(value)?)
    }
}

impl ToValue for jiff::Timestamp {
    fn to_value(&self) -> Result<Value> {
        Timestamp::from_unix_nanos(self.as_nanosecond()).map(Value::TimestampTz)
    }
}

impl FromValue for jiff::Timestamp {
    fn from_value(value: &Value) -> Result<Self> {
        jiff::tz::Offset::UTC
            .to_timestamp(their_timestamp(instant(value)?)?)
            .map_err(|_| out_of_range())
    }
}
