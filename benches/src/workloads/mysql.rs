//! MariaDB or MySQL on loopback, without TLS, sharing the machine with its clients.

use millpond::{Db, MySqlPool};
use testkit::{MySql, Server};

use crate::clients::mysql_async::MysqlAsync;
use crate::clients::sqlx::Sqlx;
use crate::harness::{Contender, Effort, Result, Role, compare};
use crate::job::{Driven, Job, USERS};
use crate::table;

const LOOKUP: &str = "SELECT id, name, balance FROM users WHERE id = ?";

pub fn run(effort: Effort) -> Result {
    let database = MySql::shared().database();
    // The servers allow only 1,000 recursions by default.
    database.sql(&format!(
        "CREATE TABLE users (id bigint PRIMARY KEY, name varchar(100), balance bigint);
         INSERT INTO users
         WITH RECURSIVE part(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM part WHERE i < 499),
              ids(n) AS (SELECT a.i * 500 + b.i + 1 FROM part a, part b)
         SELECT n, CONCAT('user number ', n), 0 FROM ids WHERE n <= {USERS} ORDER BY n;
         ANALYZE TABLE users"
    ));
    let lookup = Job::query("lookup", &database.url(), LOOKUP, 1);
    let all = Job::query("100,000 rows", &lookup.url, super::postgres::ALL_USERS, 0);
    let shapes = [lookup.at(1, 1), lookup.at(64, 8), all.at(1, 1)];
    let contenders = [
        Contender::new::<Driven<MySqlPool>>("MySqlPool", Role::Ours),
        Contender::new::<Driven<Db>>("Db", Role::Ours),
        Contender::new::<Driven<MysqlAsync<false>>>("mysql_async, no reset", Role::Peer),
        Contender::new::<Driven<MysqlAsync<true>>>("mysql_async", Role::Peer),
        Contender::new::<Driven<Sqlx<sqlx::MySql, true>>>("sqlx, tuned", Role::Peer),
        Contender::new::<Driven<Sqlx<sqlx::MySql, false>>>("sqlx", Role::Peer),
    ];
    let ratios = [
        ("MySqlPool", Some("mysql_async, no reset")),
        ("Db", Some("sqlx")),
        ("Db", Some("MySqlPool")),
    ];
    table::print(&shapes, &compare(&contenders, &shapes, effort)?, &ratios);
    Ok(())
}
