//! An SQLite file in WAL mode, which every contender finds in that mode.

use millpond::rusqlite::Connection;
use millpond::{Db, SqlitePool};

use crate::clients::millpond::Closures;
use crate::clients::rusqlite::Rusqlite;
use crate::clients::sqlx::Sqlx;
use crate::harness::{Contender, Effort, Result, Role, compare};
use crate::job::{Driven, Job, USERS};
use crate::table;

const LOOKUP: &str = "SELECT id, name, balance FROM users WHERE id = ?";

pub fn run(effort: Effort) -> Result {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("users.db");
    Connection::open(&path)?.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT, balance INTEGER);
         WITH RECURSIVE ids(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < {USERS})
         INSERT INTO users SELECT n, 'user number ' || n, 0 FROM ids"
    ))?;
    let lookup = Job::query("lookup", &format!("sqlite:{}", path.display()), LOOKUP, 1);
    let all = Job::query("100,000 rows", &lookup.url, super::postgres::ALL_USERS, 0);
    let shapes = [lookup.at(1, 1), lookup.at(64, 8), all.at(1, 1)];
    let contenders = [
        Contender::new::<Driven<SqlitePool>>("SqlitePool", Role::Ours),
        Contender::new::<Driven<Closures>>("SqlitePool, closure", Role::Ours),
        Contender::new::<Driven<Db>>("Db", Role::Ours),
        Contender::new::<Driven<Sqlx<sqlx::Sqlite, true>>>("sqlx, tuned", Role::Peer),
        Contender::new::<Driven<Sqlx<sqlx::Sqlite, false>>>("sqlx", Role::Peer),
        Contender::new::<Driven<Rusqlite<true>>>("rusqlite, in place", Role::Reference),
        Contender::new::<Driven<Rusqlite<false>>>("rusqlite, spawn_blocking", Role::Reference),
    ];
    let ratios = [
        ("Db", None),
        ("Db", Some("sqlx")),
        ("Db", Some("SqlitePool")),
        ("SqlitePool, closure", Some("sqlx")),
    ];
    table::print(&shapes, &compare(&contenders, &shapes, effort)?, &ratios);
    Ok(())
}
