//! mysql_async's own pool.

use std::hint::black_box;

use futures_util::future::try_join_all;
use mysql_async::prelude::Queryable;
use mysql_async::{Opts, OptsBuilder, Params, Pool, PoolConstraints, PoolOpts, Row, TxOpts};

use super::Client;
use crate::harness::Result;

/// Without `RESET`, a connection that returns is not reset.
pub struct MysqlAsync<const RESET: bool>(Pool);

pub fn mysql_params(ids: &[i64]) -> Params {
    Params::Positional(ids.iter().map(|&id| id.into()).collect())
}

pub fn read_mysql_rows(rows: &[Row]) -> Result<usize> {
    for row in rows {
        let id = row.get_opt::<i64, _>(0).ok_or("no first column")??;
        black_box((id, row.get_opt::<String, _>(1).ok_or("no second column")??));
    }
    Ok(rows.len())
}

impl<const RESET: bool> Client for MysqlAsync<RESET> {
    async fn open(url: &str, size: usize) -> Result<Self> {
        // It knows no `ssl-mode`, and would move to the Unix socket while the others stay on TCP.
        let opts = Opts::from_url(&url.replace("ssl-mode=disabled", "prefer_socket=false"))?;
        let constraints = PoolConstraints::new(size, size).ok_or("the size is 0")?;
        let pool = PoolOpts::new().with_constraints(constraints).with_reset_connection(RESET);
        let pool = Pool::new(OptsBuilder::from_opts(opts).pool_opts(pool));
        try_join_all((0..size).map(|_| pool.get_conn())).await?;
        Ok(Self(pool))
    }

    async fn fetch(&self, sql: &'static str, ids: &[i64]) -> Result<usize> {
        let rows = self.0.get_conn().await?.exec(sql, mysql_params(ids)).await?;
        read_mysql_rows(&rows)
    }

    async fn transact(&self, read: &'static str, write: &'static str, id: i64) -> Result {
        let mut tx = self.0.start_transaction(TxOpts::new()).await?;
        tx.exec_first::<Row, _, _>(read, (id,)).await?;
        tx.exec_drop(write, (id,)).await?;
        Ok(tx.commit().await?)
    }
}
