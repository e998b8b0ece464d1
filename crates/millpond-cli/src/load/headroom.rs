//! How many connections a test can take and still leave some to the server's other clients.

use std::fmt;

use millpond::{Db, Dialect};

const SMALLEST_MARGIN: i64 = 3;
const MARGIN_PERCENT: i64 = 10;

/// Any role can read these. `reserved_connections` is absent before PostgreSQL 16.
const POSTGRES: &str = "
    SELECT current_setting('max_connections')::int8
         - current_setting('superuser_reserved_connections')::int8
         - coalesce(current_setting('reserved_connections', true)::int8, 0),
           (SELECT sum(numbackends)::int8 FROM pg_stat_database)";

pub struct Headroom {
    free: i64,
    margin: i64,
}

impl Headroom {
    /// `db` has one connection, which counts as free. SQLite has no limit.
    pub async fn of(db: &Db) -> anyhow::Result<Option<Self>> {
        let (limit, taken): (i64, i64) = match db.dialect() {
            Dialect::Postgres => {
                let row = db.query_one(POSTGRES, ()).await?;
                (row.get(0)?, row.get(1)?)
            }
            Dialect::MySql => {
                let limit = db.query_one("SELECT @@global.max_connections", ()).await?;
                let taken = db.query_one("SHOW GLOBAL STATUS LIKE 'Threads_connected'", ()).await?;
                (limit.get(0)?, taken.get::<String>(1)?.parse()?)
            }
            _ => return Ok(None),
        };
        let free = limit.saturating_sub(taken).saturating_add(1).max(0);
        Ok(Some(Self { free, margin: (limit / (100 / MARGIN_PERCENT)).max(SMALLEST_MARGIN) }))
    }

    pub fn allows(&self, pool_size: usize) -> bool {
        pool_size as i64 <= self.free - self.margin
    }
}

impl fmt::Display for Headroom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { free, margin } = self;
        write!(f, "the server has {free} free connections, and {margin} are left for other clients")
    }
}
