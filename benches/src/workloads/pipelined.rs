//! The one-row lookup, with round trips shared.

use millpond::PgPool;

use super::postgres::{LOOKUP, users};
use crate::clients::Client;
use crate::clients::deadpool::Deadpool;
use crate::clients::millpond::{pg_params, read_pg_rows};
use crate::harness::{Contender, Effort, Result, Role, compare};
use crate::job::{Driven, Job};
use crate::table;

pub fn run(effort: Effort) -> Result {
    let lookup = Job::query("lookup", &users().url(), LOOKUP, 1);
    let shapes = [lookup.at(1, 1), lookup.at(64, 8), lookup.at(256, 8)];
    let contenders = [
        Contender::new::<Driven<Pipelined>>("pipelined", Role::Ours),
        Contender::new::<Driven<PgPool>>("PgPool", Role::Ours),
        Contender::new::<Driven<Deadpool<true>>>("deadpool, cached by hand", Role::Peer),
    ];
    let ratios = [("pipelined", None), ("pipelined", Some("PgPool"))];
    table::print(&shapes, &compare(&contenders, &shapes, effort)?, &ratios);
    Ok(())
}

struct Pipelined(PgPool);

impl Client for Pipelined {
    async fn open(url: &str, size: usize) -> Result<Self> {
        <PgPool as Client>::open(url, size).await.map(Self)
    }

    async fn fetch(&self, sql: &'static str, ids: &[i64]) -> Result<usize> {
        read_pg_rows(&self.0.pipelined().query(sql, &pg_params(ids)).await?)
    }

    async fn transact(&self, read: &'static str, write: &'static str, id: i64) -> Result {
        self.0.transact(read, write, id).await
    }
}
