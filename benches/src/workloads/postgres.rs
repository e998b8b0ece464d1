//! PostgreSQL on loopback, sharing the machine with its clients.

use millpond::{Db, PgPool};
use testkit::{Database, Postgres, Server};

use crate::clients::deadpool::Deadpool;
use crate::clients::sqlx::Sqlx;
use crate::harness::{Contender, Effort, Result, Role, Shape, compare};
use crate::job::{Driven, Job, USERS, Work};
use crate::table;

pub const LOOKUP: &str = "SELECT id, name, balance FROM users WHERE id = $1";
pub const ALL_USERS: &str = "SELECT id, name, balance FROM users";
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
    contest(&shapes, effort)
}

/// Inputs of other shapes and sizes than the lookup's.
pub fn wide(effort: Effort) -> Result {
    let url = &users().url();
    let from = "FROM users WHERE id";
    let columns = format!("SELECT id, name{} {from} = $1", ", balance, name".repeat(24));
    let value = "SELECT id, repeat(left(name, 10), 100000) FROM users WHERE id = $1";
    let placeholders: Vec<_> = (1..=1000).map(|n| format!("${n}")).collect();
    let many = format!("SELECT id, name {from} IN ({})", placeholders.join(", "));
    let texts = (0..20_000).map(|n| &*format!("SELECT id, name, {n} {from} = $1").leak());
    let shapes = [
        Job::query("100,000 rows", url, ALL_USERS, 0).at(1, 1),
        Job::query("50 columns", url, columns.leak(), 1).at(64, 8),
        Job::query("1 MB value", url, value, 1).at(1, 1),
        Job::query("1,000 parameters", url, many.leak(), 1000).at(1, 1),
        Job::new("20,000 texts", url, Work::Query { statements: texts.collect(), ids: 1 })
            .at(64, 8),
    ];
    contest(&shapes, effort)
}

fn contest(shapes: &[Shape], effort: Effort) -> Result {
    let contenders = [
        Contender::new::<Driven<PgPool>>("PgPool", Role::Ours),
        Contender::new::<Driven<Db>>("Db", Role::Ours),
        Contender::new::<Driven<Deadpool<true>>>("deadpool, cached by hand", Role::Peer),
        Contender::new::<Driven<Deadpool<false>>>("deadpool", Role::Peer),
        Contender::new::<Driven<Sqlx<sqlx::Postgres, true>>>("sqlx, tuned", Role::Peer),
        Contender::new::<Driven<Sqlx<sqlx::Postgres, false>>>("sqlx", Role::Peer),
    ];
    let ratios = [("PgPool", None), ("PgPool", Some("sqlx")), ("Db", Some("PgPool"))];
    table::print(shapes, &compare(&contenders, shapes, effort)?, &ratios);
    Ok(())
}
