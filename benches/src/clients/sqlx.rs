//! sqlx, on each of its databases.

use std::hint::black_box;

use futures_util::future::try_join_all;
use sqlx::pool::PoolOptions;
use sqlx::{Database, Pool, Row};

use super::Client;
use crate::harness::Result;

/// With `TUNED`, the ping before each acquire is turned off.
pub struct Sqlx<D: Database, const TUNED: bool>(Pool<D>);

macro_rules! client {
    ($database:ty) => {
        impl<const TUNED: bool> Client for Sqlx<$database, TUNED> {
            async fn open(url: &str, size: usize) -> Result<Self> {
                let options = PoolOptions::new().max_connections(size.try_into()?);
                let pool = options.test_before_acquire(!TUNED).connect(url).await?;
                try_join_all((0..size).map(|_| pool.acquire())).await?;
                Ok(Self(pool))
            }

            async fn fetch(&self, sql: &'static str, ids: &[i64]) -> Result<usize> {
                let query = ids.iter().fold(sqlx::query(sql), |query, id| query.bind(id));
                let rows = query.fetch_all(&self.0).await?;
                for row in &rows {
                    black_box((row.try_get::<i64, _>(0)?, row.try_get::<String, _>(1)?));
                }
                Ok(rows.len())
            }

            async fn transact(&self, read: &'static str, write: &'static str, id: i64) -> Result {
                let mut tx = self.0.begin().await?;
                sqlx::query(read).bind(id).fetch_one(&mut *tx).await?;
                sqlx::query(write).bind(id).execute(&mut *tx).await?;
                Ok(tx.commit().await?)
            }
        }
    };
}

client!(sqlx::Postgres);
client!(sqlx::MySql);
client!(sqlx::Sqlite);
