//! PostgreSQL's binary rows as portable ones.

use std::fmt::Write;
use std::sync::Arc;

use chrono::{NaiveDateTime, TimeDelta};
use postgres_protocol::types::array_from_sql;
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::types::{FromSql, Kind, Oid, Type};

use super::types::{EPOCH, base, is_text};
use crate::error::BoxError;
use crate::value::{Collector, Column, Date, Time, Timestamp, Value};

/// Why a cell cannot be read.
type Reason = &'static str;

const MALFORMED: Reason = "the server sent a malformed value";
const OUT_OF_RANGE: Reason = "the value is infinite or out of range; cast it to text in the query";
const UNSUPPORTED: Reason = "this type has no portable form; cast it to text in the query";
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The columns of a result and how to read each, worked out once for a statement.
pub(super) struct Layout {
    columns: Arc<[Column]>,
    decoders: Box<[Decoder]>,
}

struct Decoder {
    oid: Oid,
    /// The bytes are the text itself.
    text: bool,
    /// `scalar` reads the items of an array.
    array: bool,
    scalar: Scalar,
}

type Scalar = fn(&[u8]) -> Result<Value, Reason>;

impl Layout {
    pub(super) fn new(columns: &[tokio_postgres::Column]) -> Self {
        Self {
            columns: columns.iter().map(|it| Column::new(it.name(), it.type_().name())).collect(),
            decoders: columns.iter().map(|column| Decoder::new(column.type_())).collect(),
        }
    }

    pub(super) fn fits(&self, columns: &[tokio_postgres::Column]) -> bool {
        let ours = self.columns.iter().zip(&self.decoders).map(|(it, by)| (it.name(), by.oid));
        ours.eq(columns.iter().map(|column| (column.name(), column.type_().oid())))
    }

    pub(super) fn decode(&self, row: &tokio_postgres::Row, rows: &mut Collector) {
        let cells = rows.row(&self.columns);
        for (index, decoder) in self.decoders.iter().enumerate() {
            match row.try_get::<_, Option<Raw<'_>>>(index) {
                Ok(Some(Raw(bytes)))
                    if decoder.text
                        && let Ok(text) = str::from_utf8(bytes) =>
                {
                    cells.push_text(text);
                }
                Ok(Some(Raw(bytes))) => cells.push(decoder.decode(bytes).map_err(Box::from)),
                Ok(None) => cells.push(Ok(Value::Null)),
                Err(_) => cells.push(Err(MALFORMED.into())),
            }
        }
    }
}

/// A cell's bytes, whatever its type.
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Result<Self, BoxError> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Decoder {
    fn new(ty: &Type) -> Self {
        let (array, item) = match base(ty).kind() {
            Kind::Array(member) => (true, member),
            _ => (false, ty),
        };
        Self { oid: ty.oid(), text: is_text(base(ty)), array, scalar: scalar(base(item)) }
    }

    fn decode(&self, bytes: &[u8]) -> Result<Value, Reason> {
        if !self.array {
            return (self.scalar)(bytes);
        }
        let array = array_from_sql(bytes).or(Err(MALFORMED))?;
        if array.dimensions().count().or(Err(MALFORMED))? > 1 {
            return Err("the array has more than one dimension; cast it to text in the query");
        }
        let (mut values, mut items) = (array.values(), Vec::new());
        while let Some(item) = values.next().or(Err(MALFORMED))? {
            items.push(item.map_or(Ok(Value::Null), self.scalar)?);
        }
        Ok(Value::Array(items))
    }
}

fn scalar(ty: &Type) -> Scalar {
    match *ty {
        Type::BOOL => |bytes| Ok(Value::Bool(fixed(bytes)? != [0])),
        Type::INT2 => |bytes| Ok(i16::from_be_bytes(fixed(bytes)?).into()),
        Type::INT4 => |bytes| Ok(i32::from_be_bytes(fixed(bytes)?).into()),
        Type::INT8 => |bytes| Ok(i64::from_be_bytes(fixed(bytes)?).into()),
        Type::OID => |bytes| Ok(u32::from_be_bytes(fixed(bytes)?).into()),
        Type::FLOAT4 => |bytes| Ok(f32::from_be_bytes(fixed(bytes)?).into()),
        Type::FLOAT8 => |bytes| Ok(f64::from_be_bytes(fixed(bytes)?).into()),
        Type::NUMERIC => |bytes| numeric(bytes).map(Value::Decimal),
        Type::BYTEA => |bytes| Ok(bytes.into()),
        Type::UUID => |bytes| fixed(bytes).map(Value::Uuid),
        Type::DATE => date,
        Type::TIME => time,
        Type::TIMESTAMP => |bytes| Ok(Value::Timestamp(Timestamp(timestamp(bytes)?))),
        Type::TIMESTAMPTZ => |bytes| Ok(Value::TimestampTz(Timestamp(timestamp(bytes)?))),
        Type::JSON => |bytes| text(bytes).map(Value::Json),
        Type::JSONB => |bytes| text(bytes.strip_prefix(&[1]).ok_or(MALFORMED)?).map(Value::Json),
        // A "char" that is empty is sent as a zero byte.
        Type::CHAR => |bytes| text(bytes.strip_prefix(&[0]).unwrap_or(bytes)).map(Value::Text),
        _ if is_text(ty) || *ty == Type::XML => |bytes| text(bytes).map(Value::Text),
        _ => |_| Err(UNSUPPORTED),
    }
}

fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Reason> {
    bytes.try_into().or(Err(MALFORMED))
}

fn text(bytes: &[u8]) -> Result<String, Reason> {
    str::from_utf8(bytes).map(str::to_owned).or(Err("the text is not UTF-8"))
}

fn date(bytes: &[u8]) -> Result<Value, Reason> {
    let days = TimeDelta::days(i32::from_be_bytes(fixed(bytes)?).into());
    EPOCH.date().checked_add_signed(days).map(|date| Value::Date(Date(date))).ok_or(OUT_OF_RANGE)
}

fn time(bytes: &[u8]) -> Result<Value, Reason> {
    // PostgreSQL also has 24:00:00.
    match i64::from_be_bytes(fixed(bytes)?) {
        0..MICROS_PER_DAY => Ok(Value::Time(Time(timestamp(bytes)?.time()))),
        _ => Err(OUT_OF_RANGE),
    }
}

fn timestamp(bytes: &[u8]) -> Result<NaiveDateTime, Reason> {
    let micros = TimeDelta::microseconds(i64::from_be_bytes(fixed(bytes)?));
    EPOCH.checked_add_signed(micros).ok_or(OUT_OF_RANGE)
}

/// A numeric is groups of four decimal digits, of which the first counts 10,000 to the power of
/// `weight`. Groups of zeros at either end are left out.
fn numeric(bytes: &[u8]) -> Result<String, Reason> {
    let ([_count, weight, sign, scale, groups @ ..], []) = bytes.as_chunks::<2>() else {
        return Err(MALFORMED);
    };
    let (weight, scale) = (i32::from(i16::from_be_bytes(*weight)), u16::from_be_bytes(*scale));
    let group = |power: i32| {
        let group = usize::try_from(weight - power).ok().and_then(|index| groups.get(index));
        group.map_or(0, |group| u16::from_be_bytes(*group))
    };
    let mut digits = String::from(match u16::from_be_bytes(*sign) {
        0 => "",
        0x4000 => "-",
        _ => return Err("the number is infinite or NaN; cast it to text in the query"),
    });
    let top = weight.max(0);
    for power in (0..=top).rev() {
        let width = if power == top { 1 } else { 4 };
        write!(digits, "{:0width$}", group(power)).or(Err(MALFORMED))?;
    }
    if scale > 0 {
        digits.push('.');
        let end = digits.len() + usize::from(scale);
        for place in 1..=scale.div_ceil(4) {
            write!(digits, "{:04}", group(-i32::from(place))).or(Err(MALFORMED))?;
        }
        digits.truncate(end);
    }
    Ok(digits)
}
