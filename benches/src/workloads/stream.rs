//! The memory that a very long stream takes.

use futures_util::TryStreamExt;
use memory_stats::memory_stats;
use millpond::Db;
use testkit::{Postgres, Server};

use crate::harness::{Effort, Result};

const ROWS: u64 = 10_000_000;

pub fn run(_: Effort) -> Result {
    let runtime = tokio::runtime::Runtime::new()?;
    let sql = format!("SELECT generate_series(1, {ROWS}::bigint), 'some text to carry along'");
    runtime.block_on(measure("PostgreSQL", &Postgres::shared().database().url(), &sql))?;
    println!();
    Ok(())
}

async fn measure(name: &str, url: &str, sql: &str) -> Result {
    let megabytes = || memory_stats().map(|now| now.physical_mem as f64 / 1e6).ok_or("no figure");
    let db = Db::connect(url).await?;
    let (before, start) = (megabytes()?, std::time::Instant::now());
    let (mut peak, mut count) = (before, 0_u64);
    let mut rows = db.stream(sql, ()).await?;
    while let Some(row) = rows.try_next().await? {
        std::hint::black_box((row.get::<i64>(0)?, row.get::<String>(1)?));
        count += 1;
        if count.is_multiple_of(100_000) {
            peak = peak.max(megabytes()?);
        }
    }
    let took = start.elapsed();
    println!(
        "- {name}: {count} rows in {took:.1?}; resident {before:.1} MB before, {peak:.1} MB at most"
    );
    Ok(())
}
