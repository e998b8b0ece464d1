//! What is known of a prepared statement, and the passage of values in and out of it. The
//! compiled statement itself is in rusqlite's cache.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, Statement};

use super::error::translate;
use crate::error::{Error, Result};
use crate::value::{Column, Draft, Value};

/// How long a read may hold up the async thread: about what a trip to another thread costs.
pub(super) const BUDGET: Duration = Duration::from_micros(50);

/// Functions whose time follows the length of their arguments, and that fail on too long a result.
const QUICK_FUNCTIONS: &[&str] = &[
    "abs", "avg", "count", "length", "lower", "max", "min", "nullif", "round", "substr", "sum",
    "total", "typeof", "upper",
];

pub(super) struct Plan {
    pub sql: Arc<str>,
    /// SQLite itself finds that the statement writes nothing.
    pub read_only: bool,
    /// It is an `INSERT`, `UPDATE` or `DELETE`. After any other, SQLite's count is an older one's.
    pub counts_rows: bool,
    /// It is a query with no single instruction that may take long.
    pub interruptible: bool,
    /// For each of SQLite's placeholders, the position of its parameter.
    positions: Vec<usize>,
    parameter_count: usize,
    columns: Mutex<Arc<[Column]>>,
    /// How many fast runs on a thread it owes before it may run in place. A slow statement never
    /// pays this off, and a fast one that the system happened to pause soon does.
    owed: AtomicU32,
}

impl Plan {
    pub(super) fn new(
        sql: Arc<str>,
        statement: &Statement,
        connection: &Connection,
    ) -> Result<Self> {
        let positions = positions(statement)?;
        let verb = first_word(&sql);
        let is_dml = ["insert", "replace", "update", "delete", "with"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(verb));
        let is_query = statement.readonly()
            && ["select", "values", "with"].iter().any(|word| word.eq_ignore_ascii_case(verb));
        Ok(Self {
            interruptible: is_query && has_short_steps(connection, &sql).unwrap_or(false),
            read_only: statement.readonly(),
            counts_rows: is_dml && !statement.readonly(),
            parameter_count: positions.iter().max().map_or(0, |last| last + 1),
            positions,
            columns: Mutex::default(),
            owed: AtomicU32::new(1),
            sql,
        })
    }

    pub(super) fn is_fast(&self) -> bool {
        self.interruptible && self.owed.load(Relaxed) == 0
    }

    pub(super) fn record(&self, elapsed: Duration) {
        let owed = self.owed.load(Relaxed);
        let owed = if elapsed <= BUDGET {
            owed.saturating_sub(1)
        } else {
            owed.max((2.0 * elapsed.div_duration_f32(BUDGET)) as u32)
        };
        self.owed.store(owed, Relaxed);
    }

    pub(super) fn bind(&self, statement: &mut Statement, params: &[Value]) -> Result<()> {
        if params.len() != self.parameter_count {
            let (takes, given) = (self.parameter_count, params.len());
            let plural = if takes == 1 { "" } else { "s" };
            return Err(Error::misuse(format!(
                "the statement takes {takes} parameter{plural}, and the call gives {given}"
            )));
        }
        for (slot, &position) in self.positions.iter().enumerate() {
            let value = stored(&params[position]).map_err(|why| {
                Error::conversion(format!("cannot bind parameter {}: {why}", position + 1))
            })?;
            statement.raw_bind_parameter(slot + 1, value).map_err(translate)?;
        }
        Ok(())
    }

    /// The columns of a statement that has yielded a row. Only then are they sure, since SQLite
    /// compiles it anew at the first step after a change of schema.
    pub(super) fn columns(&self, statement: &Statement) -> Arc<[Column]> {
        let mut known = self.columns.lock().unwrap_or_else(PoisonError::into_inner);
        let unchanged = statement.column_count() == known.len()
            && statement.columns().zip(known.iter()).all(|(now, known)| {
                now.name() == known.name() && now.decl_type().unwrap_or("") == known.type_name()
            });
        if !unchanged {
            let columns = statement.columns();
            *known = columns.map(|c| Column::new(c.name(), c.decl_type().unwrap_or(""))).collect();
        }
        known.clone()
    }
}

/// SQLite looks for an interrupt only between instructions. One of them can count a whole table,
/// search a virtual one, or call a function that takes any time.
fn has_short_steps(connection: &Connection, sql: &str) -> rusqlite::Result<bool> {
    let mut listing = connection.prepare(&format!("EXPLAIN {sql}"))?;
    let mut instructions = listing.raw_query();
    while let Some(instruction) = instructions.next()? {
        let is_short = match instruction.get_ref("opcode")?.as_str()? {
            "Count" | "VOpen" => false,
            "Function" | "PureFunc" | "AggStep" => {
                let call = instruction.get_ref("p4")?.as_str()?;
                call.split_once('(').is_some_and(|(name, _)| QUICK_FUNCTIONS.contains(&name))
            }
            _ => true,
        };
        if !is_short {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn copy_row(row: &rusqlite::Row, width: usize, cells: &mut Draft) {
    for index in 0..width {
        match row.get_ref(index) {
            Ok(ValueRef::Null) => cells.push(Ok(Value::Null)),
            Ok(ValueRef::Integer(number)) => cells.push(Ok(Value::Int(number))),
            Ok(ValueRef::Real(number)) => cells.push(Ok(Value::Float(number))),
            Ok(ValueRef::Text(bytes)) => match str::from_utf8(bytes) {
                Ok(text) => cells.push_text(text),
                Err(_) => cells.push(Err("the text is not UTF-8; cast it to BLOB".into())),
            },
            Ok(ValueRef::Blob(bytes)) => cells.push(Ok(bytes.into())),
            Err(error) => cells.push(Err(error.to_string().into())),
        }
    }
}

fn stored(value: &Value) -> Result<ToSqlOutput<'_>, &'static str> {
    Ok(ToSqlOutput::Borrowed(match value {
        Value::Null => ValueRef::Null,
        Value::Bool(flag) => ValueRef::Integer((*flag).into()),
        Value::Int(number) => ValueRef::Integer(*number),
        Value::UInt(number) => ValueRef::Integer(
            i64::try_from(*number).map_err(|_| "SQLite has no integers above i64::MAX")?,
        ),
        Value::Float(number) if number.is_nan() => return Err("SQLite would store NaN as NULL"),
        Value::Float(number) => ValueRef::Real(*number),
        Value::Text(text) | Value::Decimal(text) | Value::Json(text) => text.as_str().into(),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
        Value::Array(_) => return Err("SQLite has no arrays; pass JSON text to json_each()"),
        Value::Date(_)
        | Value::Time(_)
        | Value::Timestamp(_)
        | Value::TimestampTz(_)
        | Value::LocalTimestamp(_)
        | Value::Uuid(_) => return Ok(value.to_string().into()),
    }))
}

/// To SQLite `$2` is only a name, and is numbered by where it first stands.
fn positions(statement: &Statement) -> Result<Vec<usize>> {
    let slots = 0..statement.parameter_count();
    let number = |slot: usize| {
        let name = statement.parameter_name(slot + 1)?.strip_prefix(['$', ':', '@'])?;
        name.starts_with(|c: char| c.is_ascii_digit()).then_some(name)
    };
    if slots.clone().all(|slot| number(slot).is_none()) {
        return Ok(slots.collect());
    }
    let position = |slot| match number(slot).map(str::parse::<u16>) {
        Some(Ok(number @ 1..)) => Ok(usize::from(number) - 1),
        Some(_) => Err(Error::misuse(
            "a placeholder is not one of $1, $2, ...; on SQLite a cast is CAST($1 AS type)",
        )),
        None => Err(Error::misuse("the statement mixes $1 with other kinds of placeholder")),
    };
    slots.map(position).collect()
}

fn first_word(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, ';' | '\u{feff}'));
        let (comment, end) = match (sql.strip_prefix("--"), sql.strip_prefix("/*")) {
            (Some(comment), _) => (comment, "\n"),
            (_, Some(comment)) => (comment, "*/"),
            _ => return sql.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or(""),
        };
        sql = comment.split_once(end).map_or("", |(_, rest)| rest);
    }
}
