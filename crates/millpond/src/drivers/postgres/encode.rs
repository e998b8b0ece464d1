//! Values as parameters of the types that the server asks for.

use std::fmt::Write;

use bytes::{BufMut, BytesMut};
use chrono::{NaiveDateTime, NaiveTime};
use postgres_protocol::types::{ArrayDimension, array_to_sql};
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};

use super::types::{EPOCH, base, is_text};
use crate::error::BoxError;
use crate::value::Value;

const LOSSY: &str = ": the value does not fit";

/// A value fits the server's type when nothing is lost, except that times are cut to PostgreSQL's
/// microseconds. Text fits any type that the server can parse it as.
impl ToSql for Value {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match (self, base(ty).kind()) {
            (Self::Null, _) => return Ok(IsNull::Yes),
            (Self::Array(items), Kind::Array(member)) if is_binary(self, base(ty)) => {
                write_array(items, member, out)?;
            }
            (Self::Array(items), Kind::Array(member)) => {
                check_items(items, member, &mut BytesMut::new())?;
                write!(out, "{self}")?;
            }
            _ => write_scalar(self, base(ty), out)
                .map_err(|why| format!("cannot send {} as {}{why}", self.type_name(), ty.name()))?,
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, ty: &Type) -> Format {
        if is_binary(self, base(ty)) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

/// Whether the value is sent in binary. Otherwise the server parses its text.
fn is_binary(value: &Value, ty: &Type) -> bool {
    match (value, ty.kind()) {
        (Value::Null, _) => true,
        (Value::Array(items), Kind::Array(member)) => {
            items.iter().all(|item| is_binary(item, base(member)))
        }
        (Value::Array(_), _) => false,
        // For text, the two forms are the same bytes.
        _ if is_text(ty) => true,
        (Value::Text(_), _) => *ty == Type::BYTEA,
        (Value::Decimal(_) | Value::Json(_), _) => false,
        _ => *ty != Type::NUMERIC,
    }
}

fn write_array(items: &[Value], member: &Type, out: &mut BytesMut) -> Result<(), BoxError> {
    let dimension = ArrayDimension { len: items.len().try_into()?, lower_bound: 1 };
    let write_item = |item: &Value, out: &mut BytesMut| {
        Ok(match item.to_sql(member, out)? {
            IsNull::Yes => postgres_protocol::IsNull::Yes,
            IsNull::No => postgres_protocol::IsNull::No,
        })
    };
    array_to_sql([dimension], member.oid(), items, write_item, out)
}

/// Holds the items of an array that goes as text to the same rules as lone values.
fn check_items(items: &[Value], member: &Type, scratch: &mut BytesMut) -> Result<(), BoxError> {
    items.iter().try_for_each(|item| match item {
        Value::Array(inner) => check_items(inner, member, scratch),
        // In an array's text, the server would read backslashes in it as escapes.
        Value::Text(_) if *base(member) == Type::BYTEA => {
            Err("cannot send text as bytea in a nested array".into())
        }
        _ => {
            scratch.clear();
            item.to_sql(member, scratch).map(drop)
        }
    })
}

/// The error is what follows "cannot send this as that".
fn write_scalar(value: &Value, ty: &Type, out: &mut BytesMut) -> Result<(), &'static str> {
    use Value::{Array, Bool, Bytes, Date, Decimal, Float, Int, Json, Text, Time, UInt, Uuid};
    use Value::{LocalTimestamp, Timestamp, TimestampTz};
    match (value, ty) {
        (Text(text), _) | (Json(text), &Type::JSON | &Type::JSONB) => out.put(text.as_bytes()),
        (Int(number), &Type::INT8) => out.put_i64(*number),
        (Int(number), &Type::INT4) => out.put_i32((*number).try_into().or(Err(LOSSY))?),
        (Int(number), &Type::INT2) => out.put_i16((*number).try_into().or(Err(LOSSY))?),
        (Int(number), &Type::OID) => out.put_u32((*number).try_into().or(Err(LOSSY))?),
        (UInt(_), &Type::INT2 | &Type::INT4 | &Type::INT8 | &Type::OID) => return Err(LOSSY),
        (Int(number), &Type::FLOAT4 | &Type::FLOAT8) => write_whole((*number).into(), ty, out)?,
        (UInt(number), &Type::FLOAT4 | &Type::FLOAT8) => write_whole((*number).into(), ty, out)?,
        (Float(number), &Type::FLOAT8) => out.put_f64(*number),
        (Float(number), &Type::FLOAT4) => out.put_f32(narrow(*number).ok_or(LOSSY)?),
        (Bool(flag), &Type::BOOL) => out.put_u8((*flag).into()),
        (Bytes(bytes), &Type::BYTEA) => out.put_slice(bytes),
        (Uuid(bytes), &Type::UUID) => out.put_slice(bytes),
        (Date(date), &Type::DATE) => {
            out.put_i32((date.0 - EPOCH.date()).num_days().try_into().or(Err(LOSSY))?);
        }
        (Date(date), &Type::TIMESTAMP) => out.put_i64(micros(date.0.and_time(NaiveTime::MIN))),
        (Time(time), &Type::TIME) => out.put_i64(micros(EPOCH.date().and_time(time.0))),
        (Timestamp(at) | LocalTimestamp(at), &Type::TIMESTAMP)
        | (TimestampTz(at), &Type::TIMESTAMP | &Type::TIMESTAMPTZ) => out.put_i64(micros(at.0)),
        (Date(_) | Timestamp(_) | LocalTimestamp(_), &Type::TIMESTAMPTZ) => {
            return Err(": it names no time zone; pass an instant, or cast the placeholder");
        }
        (Int(_) | UInt(_) | Float(_) | Decimal(_), &Type::NUMERIC)
        | (Decimal(_), &Type::INT2 | &Type::INT4 | &Type::INT8) => write_text(value, out)?,
        (Bytes(_) | Array(_), _) => return Err(""),
        _ if is_text(ty) => write_text(value, out)?,
        _ => return Err(""),
    }
    Ok(())
}

fn write_text(value: &Value, out: &mut BytesMut) -> Result<(), &'static str> {
    write!(out, "{value}").or(Err(LOSSY))
}

fn write_whole(number: i128, float: &Type, out: &mut BytesMut) -> Result<(), &'static str> {
    match *float {
        Type::FLOAT4 if number as f32 as i128 == number => out.put_f32(number as f32),
        Type::FLOAT8 if number as f64 as i128 == number => out.put_f64(number as f64),
        _ => return Err(LOSSY),
    }
    Ok(())
}

/// The `f32` that is the same number, or is written with the same digits, as 0.1 is.
fn narrow(number: f64) -> Option<f32> {
    let narrow = number as f32;
    (number.is_nan() || f64::from(narrow) == number || narrow.to_string().parse() == Ok(number))
        .then_some(narrow)
}

fn micros(at: NaiveDateTime) -> i64 {
    at.and_utc().timestamp_micros() - EPOCH.and_utc().timestamp_micros()
}
