//! What is particular to SQLite.

mod closures;
mod files;
mod memory;
mod routing;
mod slow;

use millpond::SqlitePool;
use millpond::rusqlite::Connection;

use crate::support::Fixture;

const TABLE: &str = "CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT)";
const INSERT: &str = "INSERT INTO items (name) VALUES ('x')";
const COUNT: &str = "SELECT count(*) FROM items";
const ENDLESS: &str =
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";

/// A pool of `size` on a new file with an empty table.
async fn pool(size: usize) -> (SqlitePool, Fixture) {
    let fixture = Fixture::sqlite();
    let pool = SqlitePool::builder(&fixture.url).max_size(size).open().unwrap();
    pool.script(TABLE).await.unwrap();
    (pool, fixture)
}

async fn count(pool: &SqlitePool) -> i64 {
    pool.query_scalar(COUNT, ()).await.unwrap()
}

/// A connection that the pool knows nothing of, as another process would have.
fn outsider(fixture: &Fixture) -> Connection {
    Connection::open(fixture.url.trim_start_matches("sqlite:")).unwrap()
}
