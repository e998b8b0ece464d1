//! deadpool-postgres, whose default is already its fastest way to recycle.

use deadpool_postgres::{Manager, Pool};
use futures_util::future::try_join_all;
use tokio_postgres::NoTls;

use super::Client;
use super::millpond::{pg_params, read_pg_rows};
use crate::harness::Result;

/// With `CACHED`, each statement goes through `prepare_cached` by hand.
pub struct Deadpool<const CACHED: bool>(Pool);

impl<const CACHED: bool> Client for Deadpool<CACHED> {
    async fn open(url: &str, size: usize) -> Result<Self> {
        let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(size).build()?;
        try_join_all((0..size).map(|_| pool.get())).await?;
        Ok(Self(pool))
    }

    async fn fetch(&self, sql: &'static str, ids: &[i64]) -> Result<usize> {
        let client = self.0.get().await?;
        let rows = match CACHED {
            true => client.query(&client.prepare_cached(sql).await?, &pg_params(ids)).await?,
            false => client.query(sql, &pg_params(ids)).await?,
        };
        drop(client);
        read_pg_rows(&rows)
    }

    async fn transact(&self, read: &'static str, write: &'static str, id: i64) -> Result {
        let mut client = self.0.get().await?;
        let tx = client.transaction().await?;
        if CACHED {
            tx.query_one(&tx.prepare_cached(read).await?, &[&id]).await?;
            tx.execute(&tx.prepare_cached(write).await?, &[&id]).await?;
        } else {
            tx.query_one(read, &[&id]).await?;
            tx.execute(write, &[&id]).await?;
        }
        Ok(tx.commit().await?)
    }
}
