#![doc = include_str!("../README.md")]

use millpond::{Conn, Error, ErrorKind, Result, Uncached};
use refinery_core::traits::r#async::{AsyncMigrate, AsyncQuery, AsyncTransaction};
use refinery_core::{Migration, SchemaVersion};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// A connection for refinery's `Runner::run_async`.
///
/// It gives the connection back when it is dropped, or as soon as a migration fails or is dropped
/// half way. From then on its calls fail.
#[derive(Debug)]
pub struct Migrator(Option<Conn>);

impl Migrator {
    /// Takes a connection with no open transaction. Its session state, such as a lock, lasts for
    /// the migrations.
    pub fn new(conn: Conn) -> Self {
        Self(Some(conn))
    }
}

impl AsyncTransaction for Migrator {
    type Error = Error;

    async fn execute<'a, T>(&'a mut self, scripts: T) -> Result<usize>
    where
        T: Iterator<Item = &'a str> + Send + 'a,
    {
        // Owned meanwhile, so that a failure or a drop leaves the rollback to the pool.
        let mut conn = self.0.take().ok_or_else(given_back)?;
        // Not `begin()`, whose transaction refuses MySQL's DDL because that commits.
        conn.script("BEGIN").await?;
        let mut count = 0;
        for script in scripts {
            conn.script(script).await?;
            count += 1;
        }
        conn.script("COMMIT").await?;
        self.0 = Some(conn);
        Ok(count)
    }
}

impl AsyncQuery<Vec<Migration>> for Migrator {
    async fn query<'a>(&'a mut self, sql: &'a str) -> Result<Vec<Migration>> {
        let conn = self.0.as_mut().ok_or_else(given_back)?;
        conn.query_as(Uncached(sql), ()).await?.into_iter().map(applied).collect()
    }
}

impl AsyncMigrate for Migrator {}

/// Reads a row of refinery's history table.
fn applied(row: (SchemaVersion, String, String, String)) -> Result<Migration> {
    let (version, name, applied_on, checksum) = row;
    let invalid = |column: &str| {
        let message = format!("the history of migration {version} has an invalid {column}");
        Error::new(ErrorKind::Conversion, message)
    };
    let applied_on =
        OffsetDateTime::parse(&applied_on, &Rfc3339).map_err(|_| invalid("applied_on"))?;
    let checksum = checksum.parse().map_err(|_| invalid("checksum"))?;
    Ok(Migration::applied(version, name, applied_on, checksum))
}

fn given_back() -> Error {
    let message = "a migration failed or was dropped, so this Migrator gave its connection back: make a new one";
    Error::new(ErrorKind::Misuse, message)
}
