//! The user's SQL: read, split into statements, and given random parameters.

use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use millpond::{Db, Dialect, Value};
use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace, Word};

use super::hold::hold;
use crate::input;

const LARGEST_FILE_MIB: u64 = 1;
const OPENINGS: [&str; 6] = [
    "BEGIN",
    "BEGIN TRANSACTION",
    "BEGIN WORK",
    "START TRANSACTION",
    // On SQLite every transaction is of this kind.
    "BEGIN IMMEDIATE",
    "BEGIN IMMEDIATE TRANSACTION",
];
const ENDINGS: [&str; 6] =
    ["COMMIT", "COMMIT TRANSACTION", "COMMIT WORK", "END", "END TRANSACTION", "END WORK"];

/// What the flags ask for, before the dialect is known.
pub struct Source {
    pub sql: String,
    pub params: Vec<RangeInclusive<i64>>,
    pub hold: Option<Duration>,
}

pub struct Script {
    statements: Vec<Statement>,
    params: Vec<RangeInclusive<i64>>,
    hold: Option<Duration>,
    pub in_transaction: bool,
}

struct Statement {
    sql: String,
    /// For each value to bind, its index among the script's parameters.
    binds: Vec<usize>,
}

/// The text between two semicolons, and its tokens without white space or comments.
struct Piece {
    place: Range<usize>,
    tokens: Vec<TokenWithSpan>,
}

pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let text = input::file(path, LARGEST_FILE_MIB)
        .map_err(|error| anyhow!("cannot read --file {name}: {error}"))?;
    ensure!(!text.trim().is_empty(), "--file {name} is empty");
    Ok(text)
}

impl Script {
    pub fn parse(source: &Source, dialect: Dialect) -> Result<Self> {
        let text = Text::new(source.sql.trim_start_matches('\u{feff}'));
        let pieces = text.split(dialect)?;
        let (body, in_transaction) = match pieces.as_slice() {
            [first, body @ .., last] if first.is(&OPENINGS) && last.is(&ENDINGS) => (body, true),
            all => (all, all.len() > 1),
        };
        ensure!(!body.is_empty(), "the SQL holds no statement");
        ensure!(
            source.hold.is_none() || body.len() > 1,
            "--hold passes between statements, so it needs at least two"
        );

        let mut binder = Binder { dialect, params: source.params.len(), unnumbered: 0 };
        let mut statements = Vec::new();
        for piece in body {
            piece.check()?;
            statements.push(binder.bind(&text, piece)?);
        }
        let is_used = |index: &usize| statements.iter().any(|next| next.binds.contains(index));
        if let Some(unused) = (0..binder.params).find(|index| !is_used(index)) {
            let number = unused + 1;
            let form =
                if dialect == Dialect::MySql { "?".to_owned() } else { format!("${number}") };
            bail!(
                "--param number {number} has no placeholder in the SQL; on this database, write {form}"
            );
        }
        Ok(Self { statements, params: source.params.clone(), hold: source.hold, in_transaction })
    }

    pub async fn run(&self, db: &Db) -> millpond::Result<()> {
        let drawn: Vec<i64> = self.params.iter().cloned().map(fastrand::i64).collect();
        let values = |statement: &Statement| -> Vec<Value> {
            statement.binds.iter().map(|&index| drawn[index].into()).collect()
        };
        // A one-shot call, since on SQLite a lease is always the writer.
        if let ([only], false) = (self.statements.as_slice(), self.in_transaction) {
            return db.query(&*only.sql, values(only)).await.map(drop);
        }
        let mut tx = db.begin().await?;
        for (index, statement) in self.statements.iter().enumerate() {
            if let (Some(time), 1..) = (self.hold, index) {
                hold((), time).await;
            }
            tx.query(&*statement.sql, values(statement)).await?;
        }
        tx.commit().await
    }
}

/// SQL, with what it takes to turn the tokenizer's lines and columns into byte offsets.
struct Text<'a> {
    sql: &'a str,
    lines: Vec<Vec<usize>>,
}

impl<'a> Text<'a> {
    fn new(sql: &'a str) -> Self {
        let offsets: Vec<_> = sql.char_indices().collect();
        let lines = offsets.split_inclusive(|&(_, c)| c == '\n');
        Self { sql, lines: lines.map(|line| line.iter().map(|&(at, _)| at).collect()).collect() }
    }

    fn offset(&self, at: Location) -> usize {
        let index = |number: u64| (number as usize).saturating_sub(1);
        let offset = self.lines.get(index(at.line)).and_then(|line| line.get(index(at.column)));
        offset.copied().unwrap_or(self.sql.len())
    }

    fn slice(&self, place: Range<usize>) -> &str {
        self.sql.get(place).unwrap_or_default()
    }

    /// SQL pasted from a web page has no-break spaces, which a server's error shows as plain ones.
    fn check_spaces(&self, next: &TokenWithSpan) -> Result<()> {
        if let Token::Whitespace(Whitespace::Space) | Token::Word(Word { quote_style: None, .. }) =
            next.token
            && let written = self.slice(self.offset(next.span.start)..self.offset(next.span.end))
            && let Some(space) = written.chars().find(|c| c.is_whitespace() && !c.is_ascii())
        {
            let (line, code) = (next.span.start.line, u32::from(space));
            bail!("line {line}: U+{code:04X} only looks like a space; replace it with one");
        }
        Ok(())
    }

    fn split(&self, dialect: Dialect) -> Result<Vec<Piece>> {
        let dialect: &dyn sqlparser::dialect::Dialect = match dialect {
            Dialect::MySql => &MySqlDialect {},
            Dialect::Sqlite => &SQLiteDialect {},
            _ => &PostgreSqlDialect {},
        };
        let all = Tokenizer::new(dialect, self.sql).tokenize_with_location();
        let (mut pieces, mut tokens, mut start) = (Vec::new(), Vec::new(), 0);
        for next in all.map_err(|error| anyhow!("cannot read the SQL: {error}"))? {
            self.check_spaces(&next)?;
            match next.token {
                Token::Whitespace(_) => {}
                Token::SemiColon => {
                    let place = start..self.offset(next.span.start);
                    pieces.push(Piece { place, tokens: std::mem::take(&mut tokens) });
                    start = self.offset(next.span.end);
                }
                _ => tokens.push(next),
            }
        }
        pieces.push(Piece { place: start..self.sql.len(), tokens });
        pieces.retain(|piece| !piece.tokens.is_empty());
        Ok(pieces)
    }
}

impl Piece {
    fn words(&self) -> Vec<String> {
        self.tokens.iter().map(|next| next.token.to_string().to_ascii_uppercase()).collect()
    }

    fn is(&self, forms: &[&str]) -> bool {
        forms.contains(&self.words().join(" ").as_str())
    }

    fn check(&self) -> Result<()> {
        let line = self.tokens.first().map_or(1, |first| first.span.start.line);
        let words = self.words();
        match words.first().map(String::as_str) {
            Some("ROLLBACK" | "ABORT") if !words.iter().any(|word| word == "TO") => bail!(
                "line {line}: each request commits, so the SQL can roll back only to a savepoint"
            ),
            Some("BEGIN" | "START" | "COMMIT" | "END") => bail!(
                "line {line}: the statements run as one transaction, so a plain BEGIN and COMMIT \
                 can only enclose them all"
            ),
            Some("\\") => {
                bail!("line {line}: a backslash command is not SQL; --param gives random integers")
            }
            _ => Ok(()),
        }
    }
}

/// Matches placeholders to parameters, across the statements of one script.
struct Binder {
    dialect: Dialect,
    params: usize,
    /// How many `?` came before.
    unnumbered: usize,
}

impl Binder {
    fn bind(&mut self, text: &Text, piece: &Piece) -> Result<Statement> {
        let (mut binds, mut numbered) = (Vec::new(), Vec::new());
        for next in &piece.tokens {
            let Token::Placeholder(name) = &next.token else { continue };
            let line = next.span.start.line;
            let number = name.get(1..).and_then(|digits| digits.parse::<usize>().ok());
            let index = match (name.as_str(), number) {
                ("?", _) => self.unnumbered % self.params.max(1),
                (_, Some(number @ 1..)) => number - 1,
                _ => bail!("line {line}: {name} is not a placeholder such as $1 or ?"),
            };
            ensure!(
                index < self.params,
                "line {line}: {name} has no --param; give one for each, such as --param 1..1000"
            );
            if number.is_some() {
                numbered.push((index, next.span));
            } else {
                self.unnumbered += 1;
                binds.push(index);
            }
        }
        ensure!(binds.is_empty() || numbered.is_empty(), "a statement mixes ? with $1 or ?1");

        let (mut sql, mut from) = (String::new(), piece.place.start);
        if self.dialect == Dialect::Postgres {
            binds.extend(numbered.iter().map(|&(index, _)| index));
            binds.sort_unstable();
            binds.dedup();
            // PostgreSQL refuses a statement that has $2 and no $1, so gaps are closed.
            for (index, span) in numbered {
                let number = binds.partition_point(|&other| other <= index);
                sql += &format!("{}${number}", text.slice(from..text.offset(span.start)));
                from = text.offset(span.end);
            }
        } else if let Some(last) = numbered.iter().map(|&(index, _)| index).max() {
            binds.extend(0..=last);
        }
        sql += text.slice(from..piece.place.end);
        Ok(Statement { sql: sql.trim().to_owned(), binds })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_split(dialect: Dialect, sql: &str, params: usize, expected: &[(&str, &[usize])]) {
        let source = Source { sql: sql.into(), params: vec![1..=9; params], hold: None };
        let script = Script::parse(&source, dialect).unwrap();
        let found: Vec<_> = script.statements.iter().map(|s| (&*s.sql, &*s.binds)).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn quotes_and_comments_hide_semicolons_and_placeholders() {
        let first = "SELECT 'é;''$3', $x$;$x$, j ? 'k' /* ; */, $1";
        let sql = format!("{first};;\nSELECT  $2 -- $4;\n; -- end");
        let expected: [(_, &[_]); 2] = [(first, &[0]), ("SELECT  $1 -- $4;", &[1])];
        assert_split(Dialect::Postgres, &sql, 2, &expected);
    }

    #[test]
    fn question_marks_take_the_parameters_in_turn() {
        let sql = r"SELECT 'a\';?', ?; SELECT `;`, ?, ? # ?;";
        let expected: [(_, &[_]); 2] =
            [(r"SELECT 'a\';?', ?", &[0]), ("SELECT `;`, ?, ? # ?;", &[1, 0])];
        assert_split(Dialect::MySql, sql, 2, &expected);
    }
}
