//! rusqlite with no pool to speak of, as a measure of what SQLite itself costs.

use std::hint::black_box;
use std::sync::Mutex;

use millpond::rusqlite::{self, Connection, TransactionBehavior, params_from_iter};
use tokio::sync::Semaphore;

use super::Client;
use crate::harness::Result;

pub fn fetch(connection: &Connection, sql: &str, ids: &[i64]) -> rusqlite::Result<usize> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params_from_iter(ids))?;
    let mut count = 0;
    while let Some(row) = rows.next()? {
        black_box((row.get::<_, i64>(0)?, row.get::<_, String>(1)?));
        count += 1;
    }
    Ok(count)
}

pub fn transact(
    connection: &mut Connection,
    read: &str,
    write: &str,
    id: i64,
) -> rusqlite::Result<()> {
    let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    fetch(&tx, read, &[id])?;
    tx.prepare_cached(write)?.execute([id])?;
    tx.commit()
}

/// With `IN_PLACE` it blocks the runtime's thread, and otherwise it goes through `spawn_blocking`.
pub struct Rusqlite<const IN_PLACE: bool> {
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

impl<const IN_PLACE: bool> Rusqlite<IN_PLACE> {
    async fn with<T: Send + 'static>(
        &self,
        f: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let _permit = self.permits.acquire().await?;
        let mut connection = self.idle.lock().unwrap().pop().ok_or("no connection is idle")?;
        let job = move || (f(&mut connection), connection);
        let (outcome, connection) =
            if IN_PLACE { job() } else { tokio::task::spawn_blocking(job).await? };
        self.idle.lock().unwrap().push(connection);
        Ok(outcome?)
    }
}

impl<const IN_PLACE: bool> Client for Rusqlite<IN_PLACE> {
    async fn open(url: &str, size: usize) -> Result<Self> {
        let path = url.trim_start_matches("sqlite:");
        let idle = (0..size).map(|_| Connection::open(path)).collect::<rusqlite::Result<_>>()?;
        Ok(Self { idle: Mutex::new(idle), permits: Semaphore::new(size) })
    }

    async fn fetch(&self, sql: &'static str, ids: &[i64]) -> Result<usize> {
        let ids = ids.to_vec();
        self.with(move |connection| fetch(connection, sql, &ids)).await
    }

    async fn transact(&self, read: &'static str, write: &'static str, id: i64) -> Result {
        self.with(move |connection| transact(connection, read, write, id)).await
    }
}
