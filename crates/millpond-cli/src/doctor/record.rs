//! Rows from any server, as text that is safe to print.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use millpond::tokio_postgres::{Client, SimpleQueryMessage};
use millpond::{Conn, Value};

use super::in_time;
use crate::output::one_line;

const LONGEST_SQL: usize = 120;
const SECRET_WORDS: [&str; 8] =
    ["passw", "pwd", "identified", "secret", "token", "crypt", "credential", "://"];

/// One row by column name. A null reads as empty text, or as zero.
pub struct Record(HashMap<String, String>);

impl Record {
    /// A column named `query` holds another session's SQL.
    fn new<'a>(cells: impl Iterator<Item = (&'a str, Option<String>)>) -> Self {
        let cleaned = cells.filter_map(|(name, text)| {
            let name = name.to_lowercase();
            let text = if name == "query" { excerpt(&text?) } else { text? };
            Some((name, one_line(&text)))
        });
        Self(cleaned.collect())
    }

    pub fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    pub fn number(&self, column: &str) -> f64 {
        self.text(column).parse().unwrap_or(0.0)
    }

    pub fn count(&self, column: &str) -> u64 {
        self.number(column) as u64
    }
}

pub async fn query(conn: &mut Conn, sql: &str) -> Result<Vec<Record>> {
    let rows = in_time("a query", conn.query(sql, ())).await??;
    let records = rows.iter().map(|row| {
        let text = |index: usize| match row.get::<Option<String>>(index) {
            Ok(text) => text,
            Err(_) => row.get::<Value>(index).ok().map(|value| value.to_string()),
        };
        Record::new(row.columns().iter().enumerate().map(|(i, column)| (column.name(), text(i))))
    });
    Ok(records.collect())
}

/// Like [`query`], in PostgreSQL's simple protocol.
pub async fn simple_query(client: &Client, sql: &str) -> Result<Vec<Record>> {
    let replies = in_time("a query", client.simple_query(sql)).await?.map_err(|error| {
        let message =
            error.as_db_error().map_or_else(|| error.to_string(), |db| db.message().into());
        anyhow!(one_line(&message))
    })?;
    let records = replies.iter().filter_map(|reply| {
        let SimpleQueryMessage::Row(row) = reply else { return None };
        let text = |index: usize| row.try_get(index).ok().flatten().map(str::to_owned);
        Some(Record::new(
            row.columns().iter().enumerate().map(|(i, column)| (column.name(), text(i))),
        ))
    });
    Ok(records.collect())
}

/// The start of a statement, up to its first string: any string may be a password.
fn excerpt(sql: &str) -> String {
    let sql = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    let lowered = sql.to_lowercase();
    if SECRET_WORDS.iter().any(|word| lowered.contains(word)) {
        return "(not shown, as it may hold a password)".to_owned();
    }
    let opens_string = |at: usize, c: char| match c {
        '$' => !sql[at + 1..].starts_with(|next: char| next.is_ascii_digit()),
        c => c == '\'' || c == '"',
    };
    match sql.char_indices().find(|&(at, c)| at >= LONGEST_SQL || opens_string(at, c)) {
        Some((end, _)) => format!("{}...", &sql[..end]),
        None => sql,
    }
}
