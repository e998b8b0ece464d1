//! diesel on PostgreSQL, directly and through PgBouncer.

mod abandoned;
mod clean;
mod outcomes;
mod statements;
mod usage;

use std::time::Duration;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Text;
use diesel_async::{AsyncPgConnection, RunQueryDsl};
use millpond_diesel::PgPool;
use testkit::{Database, PgBouncer, PoolMode, Postgres, Server, eventually};

diesel::table! {
    users (id) {
        id -> Integer,
        name -> Text,
    }
}

const ENDLESS: &str = "pg_sleep(600)::text";
const PATIENCE: Duration = Duration::from_secs(60);
/// So that a loaded machine costs no connection and no ping.
const PATIENT: &str = "&pool_acquire_timeout=1m&pool_cleanup_timeout=1m&pool_ping_after_idle=1h";

fn database() -> Database {
    let db = Postgres::shared().database();
    db.sql("CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL)");
    db
}

fn pool(url: String, size: usize) -> PgPool {
    PgPool::open(format!("{url}{PATIENT}&pool_max_conns={size}")).unwrap()
}

/// Runs `test` with a pool of one connection, directly and then through PgBouncer.
async fn both_ways(test: impl AsyncFn(&Database, &PgPool)) {
    let db = database();
    test(&db, &pool(db.url(), 1)).await;
    let (db, bouncer) =
        (database(), PgBouncer::start(Postgres::shared(), PoolMode::Transaction, 2));
    test(&db, &pool(db.url_via(bouncer.port()), 1)).await;
}

async fn add(conn: &mut AsyncPgConnection, id: i32) -> QueryResult<usize> {
    let user = (users::id.eq(id), users::name.eq("ada"));
    diesel::insert_into(users::table).values(user).execute(conn).await
}

async fn text(conn: &mut AsyncPgConnection, expression: &str) -> QueryResult<String> {
    diesel::select(sql::<Text>(expression)).get_result(conn).await
}

/// The committed ids.
fn ids(db: &Database) -> String {
    db.sql("SELECT coalesce(string_agg(id::text, ',' ORDER BY id), '') FROM users")
        .trim()
        .to_owned()
}

async fn until_sleeping(db: &Database, count: usize) {
    let sql = "SELECT count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND wait_event = 'PgSleep'";
    eventually("sleeping statements", async || db.sql(sql).trim() == count.to_string()).await;
}

/// Drops `work` once the server is asleep in it.
async fn drop_asleep<T: std::fmt::Debug>(db: &Database, work: impl Future<Output = T>) {
    tokio::select! {
        early = work => panic!("it ended with {early:?}"),
        () = until_sleeping(db, 1) => {}
    }
}

#[track_caller]
fn state<T: std::fmt::Debug>(result: QueryResult<T>) -> String {
    match result {
        Err(diesel::result::Error::DatabaseError(_, info)) => {
            info.sqlstate().map_or_else(|| info.message().to_owned(), |state| state.to_string())
        }
        other => panic!("no database error: {other:?}"),
    }
}
