//! PostgreSQL on loopback, sharing the machine with its clients.

use millpond::{Db, PgPool};
use testkit::{Database, Postgres, Server};

use crate::clients::deadpool::Deadpool;
use crate::clients::sqlx::Sqlx;
use crate::harness::{Contender, Effort, Result, Role, compare};
use crate::job::{Driven, Job, USERS, Work};
use crate::table;

pub const LOOKUP: &str = "SELECT id, name, balance FROM users WHERE id = $1";
pub const UPDATE: &str = "UPDATE users SET balance = balance + 1 WHERE id = $1";

pub fn users() -> Database {
    let database = Postgres::shared().database();
    database.sql(&format!(
        "CREATE TABLE users (id bigint PRIMARY KEY, name text, balance bigint);
         INSERT INTO users SELECT n, 'user number ' || n, 0 FROM generate_series(1, {USERS}) n;
         ANALYZE users"
    ));
    database
}

pub fn run(effort: Effort) -> Result {
    let url = users().url();
    let lookup = Job::query("lookup", &url, LOOKUP, 1);
    let transaction =
        Job::new("transaction", &url, Work::Transaction { read: LOOKUP, write: UPDATE });
    let shapes = [lookup.at(1, 1), lookup.at(64, 8), transaction.at(1, 1), transaction.at(64, 8)];
    let contenders = [
        Contender::new::<Driven<PgPool>>("PgPool", Role::Ours),
        Contender::new::<Driven<Db>>("Db", Role::Ours),
        Contender::new::<Driven<Deadpool<true>>>("deadpool, cached by hand", Role::Peer),
        Contender::new::<Driven<Deadpool<false>>>("deadpool", Role::Peer),
        Contender::new::<Driven<Sqlx<sqlx::Postgres, true>>>("sqlx, tuned", Role::Peer),
        Contender::new::<Driven<Sqlx<sqlx::Postgres, false>>>("sqlx", Role::Peer),
    ];
    let ratios = [("PgPool", None), ("PgPool", Some("sqlx")), ("Db", Some("PgPool"))];
    table::print(&shapes, &compare(&contenders, &shapes, effort)?, &ratios);
    Ok(())
}
