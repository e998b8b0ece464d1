//! The temporary SQLite database that stands in when there is no URL.

use anyhow::{Result, anyhow};
use millpond::Db;
use tempfile::TempDir;

use super::CLOSE_TIMEOUT;

const CUSTOMERS: i64 = 200;
const ORDERS: i64 = 40_000;

pub struct Sample {
    pub url: String,
    _folder: TempDir,
}

impl Sample {
    pub async fn create() -> Result<Self> {
        let folder = TempDir::with_prefix("millpond-")
            .map_err(|error| anyhow!("cannot create a temporary folder: {error}"))?;
        let path = folder.path().join("sample.db");
        let path = path.to_string_lossy().replace('%', "%25").replace('?', "%3F");
        let url = format!("sqlite://{}", path.replace('#', "%23"));
        let db = Db::builder(&url).create_if_missing(true).open()?;
        db.script(&format!(
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, cents INTEGER);
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ORDERS})
             INSERT INTO orders SELECT i, i % {CUSTOMERS}, abs(random() % 10000) FROM n;
             CREATE INDEX orders_by_customer ON orders (customer_id)"
        ))
        .await?;
        db.close(CLOSE_TIMEOUT).await?;
        Ok(Self { url, _folder: folder })
    }
}

/// Totals the orders of a random customer.
pub async fn request(db: &Db) -> millpond::Result<()> {
    let sql = "SELECT count(*), sum(cents) FROM orders WHERE customer_id = $1";
    db.query(sql, (fastrand::i64(0..CUSTOMERS),)).await.map(drop)
}
