//! What only a borrower of tokio-postgres's own client can do.

use futures_util::{StreamExt, TryStreamExt};
use millpond::ErrorKind::{DeadlineExceeded, OutcomeUnknown};
use tokio::time::timeout;

use super::borrower::{drop_while_running, pg_pool};
use super::cancels::answers;
use crate::support::{Fixture, PATIENCE, fails, ids, millis, on};

on!([postgres, pgbouncer] {
    a_leaked_transaction_is_rolled_back,
    a_stream_kept_past_the_lease_does_not_hold_the_pool,
    the_client_is_not_stuck_behind_a_timed_out_call,
    no_cancel_for_a_dropped_call_hits_the_client,
    a_raw_statement_after_a_commit_is_stopped,
    a_raw_commit_is_not_reported_as_a_rollback,
});

mod direct {
    use super::*;

    on!([postgres] { a_statement_kept_from_an_earlier_lease_is_watched });
}

async fn a_leaked_transaction_is_rolled_back(on: Fixture) {
    let (pg, db) = pg_pool(&on).await;
    let mut conn = pg.acquire().await.unwrap();
    let tx = conn.client_mut().transaction().await.unwrap();
    tx.execute("INSERT INTO items (id) VALUES (1)", &[]).await.unwrap();
    std::mem::forget(tx);
    drop(conn);
    db.execute(on.insert(), (2, "kept")).await.unwrap();
    assert_eq!((ids(&on.db(1).await).await, db.stats().connects), (vec![2], 1));
}

async fn a_stream_kept_past_the_lease_does_not_hold_the_pool(mut on: Fixture) {
    // The pool has to see for itself that the stream is stuck.
    on.url += "&pool_cleanup_timeout=5m";
    let (pg, db) = pg_pool(&on).await;
    let mut conn = pg.acquire().await.unwrap();
    let sql = format!("SELECT n FROM {}", on.numbers(10));
    let mut rows = Box::pin(conn.client_mut().query_raw(&sql, [0; 0]).await.unwrap());
    rows.next().await.unwrap().unwrap();
    drop(conn);
    answers(&db, "a stream that was kept").await;
    let rest = rows.try_for_each(async |_| Ok(())).await;
    assert!(rest.is_err(), "a stream that was cut short must not look complete");
}

async fn the_client_is_not_stuck_behind_a_timed_out_call(on: Fixture) {
    let (pg, db) = pg_pool(&on).await;
    let mut conn = pg.acquire().await.unwrap();
    let slow = format!("SELECT {}", on.endless());
    fails(conn.within(millis(300)).query(&slow, &[]).await, DeadlineExceeded, &[]);
    let wanted = conn.client_mut().batch_execute("SELECT pg_sleep(0.5)");
    timeout(PATIENCE, wanted).await.expect("the first statement was not stopped").unwrap();
    drop_while_running(&on, conn.client_mut().batch_execute(&slow)).await;
    drop(conn);
    answers(&db, "two dropped statements").await;
    assert_eq!(db.stats().connects, 1);
}

async fn no_cancel_for_a_dropped_call_hits_the_client(on: Fixture) {
    let (pg, _) = pg_pool(&on).await;
    let mut conn = pg.acquire().await.unwrap();
    for round in 0..60 {
        let dropped = format!("SELECT pg_sleep({})", 0.02 + f64::from(round) / 10_000.0);
        let _ = timeout(millis(1), conn.script(dropped)).await;
        conn.client_mut().batch_execute("SELECT pg_sleep(0.01)").await.unwrap();
    }
}

async fn a_raw_statement_after_a_commit_is_stopped(on: Fixture) {
    let (pg, db) = pg_pool(&on).await;
    let mut conn = pg.acquire().await.unwrap();
    conn.begin().await.unwrap().commit().await.unwrap();
    let slow = format!("SELECT {}", on.endless());
    drop_while_running(&on, conn.client_mut().batch_execute(&slow)).await;
    drop(conn);
    answers(&db, "a dropped raw statement").await;
    assert_eq!(db.stats().connects, 1);
    on.until_endless(0).await;
}

async fn a_raw_commit_is_not_reported_as_a_rollback(on: Fixture) {
    let (pg, db) = pg_pool(&on).await;
    let mut tx = pg.begin().await.unwrap();
    tx.execute("INSERT INTO items (id) VALUES (1)", &[]).await.unwrap();
    tx.begin().await.unwrap().execute("SELECT 1 / 0", &[]).await.unwrap_err();
    tx.client_mut().batch_execute("COMMIT").await.unwrap();
    fails(tx.commit().await, OutcomeUnknown, &["raw connection"]);
    assert_eq!(ids(&db).await, [1]);
}

async fn a_statement_kept_from_an_earlier_lease_is_watched(on: Fixture) {
    let (pg, db) = pg_pool(&on).await;
    let mut conn = pg.acquire().await.unwrap();
    let set = "SELECT set_config('app.tenant', $1, false)";
    let set = conn.client_mut().prepare(set).await.unwrap();
    drop(conn);
    for tenant in ["7", "8"] {
        pg.acquire().await.unwrap().client_mut().execute(&set, &[&tenant]).await.unwrap();
        let left = db.query_scalar::<String>("SELECT current_setting('app.tenant')", ()).await;
        assert_eq!(left.unwrap(), "");
    }
    assert_eq!(db.stats().connects, 1);
}
