use futures_util::TryStreamExt;
use millpond::ErrorKind::{DeadlineExceeded, OutcomeUnknown, TransactionAborted};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Fixture, PATIENCE, fails, ids, millis, on_every_database};

on_every_database!(
    a_deadline_stops_a_read,
    a_write_past_its_deadline_did_not_happen,
    a_deadline_covers_the_wait,
    a_deadline_covers_a_whole_transaction,
    a_timed_out_statement_keeps_its_transaction_from_committing,
    a_deadline_covers_a_stream,
    query_timeout_is_the_default_deadline,
    a_passed_deadline_sends_nothing,
);

async fn a_deadline_stops_a_read(on: Fixture) {
    let db = on.db(1).await;
    let slow = format!("SELECT {}", on.endless());
    fails(db.within(millis(100)).query(&slow, ()).await, DeadlineExceeded, &["deadline"]);

    let mut conn = timeout(PATIENCE, db.acquire()).await.unwrap().unwrap();
    fails(conn.within(millis(100)).query(&slow, ()).await, DeadlineExceeded, &[]);
    let answer = timeout(PATIENCE, conn.query_scalar::<i64>("SELECT 7", ())).await.unwrap();
    assert_eq!((answer.unwrap(), db.stats().connects), (7, 1));
}

async fn a_write_past_its_deadline_did_not_happen(on: Fixture) {
    let db = on.db(1).await;
    let slow = format!("INSERT INTO items (id) SELECT {}", on.endless());
    let error = db.within(millis(100)).execute(slow, ()).await.unwrap_err();
    // On a starved machine the cancel's answer may come too late to be waited for.
    assert!(matches!(error.kind(), DeadlineExceeded | OutcomeUnknown), "{error}");
    assert_eq!(timeout(PATIENCE, ids(&db)).await.unwrap(), [0; 0]);
}

async fn a_deadline_covers_the_wait(on: Fixture) {
    let db = on.builder().max_size(1).acquire_budget(0.001).open().unwrap();
    let (_held, line) = (db.acquire().await.unwrap(), line!());
    let handle = db.within(5 * PATIENCE);
    let waited = timeout(PATIENCE / 4, handle.query("SELECT 1", ())).await.unwrap();
    fails(
        waited,
        DeadlineExceeded,
        &["for 100ms", "1 of 1 in use", &format!("deadlines.rs:{line}")],
    );
}

async fn a_deadline_covers_a_whole_transaction(on: Fixture) {
    let db = on.db(1).await;
    let mut tx = db.within(millis(1500)).begin().await.unwrap();
    tx.execute(on.insert(), (1, "in time")).await.unwrap();
    sleep(millis(1500)).await;
    fails(tx.execute(on.insert(), (2, "late")).await, DeadlineExceeded, &[]);
    fails(tx.commit().await, DeadlineExceeded, &[]);
    assert_eq!(ids(&db).await, [0; 0]);
}

async fn a_timed_out_statement_keeps_its_transaction_from_committing(on: Fixture) {
    let db = on.db(1).await;
    let mut tx = db.begin().await.unwrap();
    tx.execute(on.insert(), (1, "before")).await.unwrap();
    let slow = format!("INSERT INTO items (id) SELECT {}", on.endless());
    fails(tx.within(millis(100)).execute(slow, ()).await, DeadlineExceeded, &[]);
    fails(tx.execute(on.insert(), (2, "after")).await, TransactionAborted, &[]);
    fails(tx.commit().await, TransactionAborted, &[]);
    assert_eq!(ids(&db).await, [0; 0]);
}

async fn a_deadline_covers_a_stream(on: Fixture) {
    let db = on.db(1).await;
    let read = async {
        let rows =
            db.within(millis(300)).stream(format!("SELECT n FROM {}", on.numbers(10)), ()).await?;
        rows.try_for_each(async |_| Ok(())).await
    };
    fails(read.await, DeadlineExceeded, &[]);
    timeout(PATIENCE, db.ping()).await.unwrap().unwrap();
}

async fn query_timeout_is_the_default_deadline(on: Fixture) {
    let db = on.builder().max_size(1).query_timeout(millis(100)).open().unwrap();
    db.within(PATIENCE).ping().await.unwrap();
    let slow = format!("SELECT {}", on.endless());
    fails(db.query(&slow, ()).await, DeadlineExceeded, &[]);
    fails(db.acquire().await.unwrap().query(&slow, ()).await, DeadlineExceeded, &[]);
}

async fn a_passed_deadline_sends_nothing(on: Fixture) {
    let db = on.db(1).await;
    fails(db.until(Instant::now()).execute(on.insert(), (1, "late")).await, DeadlineExceeded, &[]);
    db.within(std::time::Duration::MAX).execute(on.insert(), (2, "no limit")).await.unwrap();
    assert_eq!(ids(&db).await, [2]);
}
