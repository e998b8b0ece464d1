//! Connections that die, idle or in use.

use millpond::ErrorKind::OutcomeUnknown;
use millpond::{Db, Dialect};
use testkit::{FaultProxy, PgBouncer, PoolMode, Postgres, Server};
use tokio::time::sleep;

use super::borrower::pg_pool;
use crate::support::{Fixture, fails, ids, millis, on, on_every_server, until};

on_every_server!(
    killed_idle_connections_fail_no_query,
    cut_idle_connections_fail_no_query,
    connections_reset_on_next_use_fail_no_query,
    a_write_whose_answer_is_lost_is_not_repeated,
);

mod direct {
    use super::*;

    on!([postgres] {
        the_servers_idle_timeout_fails_no_query,
        a_restart_fails_no_query,
        a_native_write_whose_answer_is_lost_is_not_repeated,
        a_write_whose_answer_the_pooler_loses_is_not_repeated,
    });
}

/// Leaves five connections idle, and gives their sessions' numbers.
async fn fill(on: &Fixture, db: &Db) -> Vec<i64> {
    let (mut held, mut sessions) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        let mut tx = db.begin().await.unwrap();
        sessions.push(tx.query_scalar(on.session_id(), ()).await.unwrap());
        held.push(tx);
    }
    for tx in held {
        tx.commit().await.unwrap();
    }
    sessions
}

async fn a_hundred_writes_succeed(on: &Fixture, db: &Db) {
    for id in 0..100 {
        db.execute(on.insert(), (id, "once")).await.unwrap();
    }
    assert_eq!(ids(db).await.len(), 100);
}

async fn killed_idle_connections_fail_no_query(on: Fixture) {
    let db = on.db(5).await;
    for session in fill(&on, &db).await {
        on.kill(session).await;
    }
    a_hundred_writes_succeed(&on, &db).await;
}

async fn cut_idle_connections_fail_no_query(on: Fixture) {
    let (on, proxy) = on.proxied();
    let db = on.db(5).await;
    fill(&on, &db).await;
    proxy.cut();
    a_hundred_writes_succeed(&on, &db).await;
}

async fn connections_reset_on_next_use_fail_no_query(on: Fixture) {
    let (on, proxy) = on.proxied();
    let db = on.db(5).await;
    fill(&on, &db).await;
    proxy.reset_on_next_use();
    sleep(db.settings().ping_after_idle + millis(200)).await;
    a_hundred_writes_succeed(&on, &db).await;
}

async fn the_servers_idle_timeout_fails_no_query(mut on: Fixture) {
    on.url += "&idle_session_timeout=500ms";
    let db = on.db(5).await;
    fill(&on, &db).await;
    let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
        AND pid <> pg_backend_pid()";
    until("all time out", || on.database().sql(others).trim() == "0").await;
    a_hundred_writes_succeed(&on, &db).await;
}

async fn a_restart_fails_no_query(_: Fixture) {
    let server = Postgres::start();
    let on = Fixture::on(&server, Dialect::Postgres);
    let db = on.db(5).await;
    fill(&on, &db).await;
    server.restart();
    a_hundred_writes_succeed(&on, &db).await;
}

/// Has `proxy` lose the answer to a statement, a script and a commit in turn.
async fn lose_answers(on: &Fixture, proxy: &FaultProxy) {
    let db = on.db(1).await;
    db.script("CREATE TABLE log (entry VARCHAR(20))").await.unwrap();
    let insert = on.sql("INSERT INTO log VALUES ($1)");

    proxy.cut_after_forwarding("by statement");
    fails(db.execute(&insert, ("by statement",)).await, OutcomeUnknown, &["unknown"]);
    proxy.cut_after_forwarding("by script");
    fails(db.script("INSERT INTO log VALUES ('by script')").await, OutcomeUnknown, &["unknown"]);
    let mut tx = db.begin().await.unwrap();
    tx.execute(&insert, ("by commit",)).await.unwrap();
    proxy.cut_after_forwarding("COMMIT");
    fails(tx.commit().await, OutcomeUnknown, &["unknown"]);

    let log: Vec<String> = db.query_as("SELECT entry FROM log ORDER BY 1", ()).await.unwrap();
    assert_eq!(log, ["by commit", "by script", "by statement"]);
}

async fn a_write_whose_answer_is_lost_is_not_repeated(on: Fixture) {
    let (on, proxy) = on.proxied();
    lose_answers(&on, &proxy).await;
}

async fn a_write_whose_answer_the_pooler_loses_is_not_repeated(mut on: Fixture) {
    let proxy = FaultProxy::start(on.database().port());
    let bouncer = PgBouncer::in_front_of(proxy.port(), PoolMode::Transaction, 5);
    on.url = on.database().url_via(bouncer.port());
    lose_answers(&on, &proxy).await;
}

async fn a_native_write_whose_answer_is_lost_is_not_repeated(on: Fixture) {
    let (on, proxy) = on.proxied();
    let (pg, db) = pg_pool(&on).await;
    proxy.cut_after_forwarding("lost");
    fails(pg.query(on.insert(), &[&1, &"lost"]).await, OutcomeUnknown, &[]);
    assert_eq!((ids(&db).await, db.stats().retries), (vec![1], 0));
}
