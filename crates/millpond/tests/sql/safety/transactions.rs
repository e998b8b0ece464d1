//! Transactions that are forgotten, dropped, or ended from under their owner.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use millpond::ErrorKind::{OutcomeUnknown, TransactionAborted};
use millpond::{Dialect, Error, TxOptions};

use super::borrower::{Single, drop_at};
use crate::support::{Fixture, fails, ids, millis, on, on_every_api, on_every_database};

on_every_api!(
    a_forgotten_begin_loses_no_later_write,
    a_failed_transaction_fails_no_later_caller,
    a_transaction_dropped_at_any_wait_is_whole_or_absent,
);

mod any_database {
    use super::*;

    on_every_database!(
        commit_after_an_ignored_error_tells_the_truth,
        a_statement_stopped_in_a_savepoint_leaves_a_known_outcome,
        contended_increments_add_up,
    );
}

mod one_database {
    use super::*;

    on!([sqlite] { nothing_is_written_after_the_engine_rolls_back });
    on!([postgres] { a_commit_that_may_have_happened_is_not_retried });
}

async fn a_forgotten_begin_loses_no_later_write(on: Fixture) {
    let pool = Single::open(&on).await;
    let mut borrower = pool.borrow().await;
    borrower.script("BEGIN").await.unwrap();
    borrower.execute("INSERT INTO items (id) VALUES (0)").await.unwrap();
    drop(borrower);
    for id in 1..=100 {
        pool.db.execute(on.insert(), (id, "kept")).await.unwrap();
    }
    assert_eq!(ids(&on.db(1).await).await, Vec::from_iter(1..=100));
    assert_eq!(pool.db.stats().connects, 1);
}

async fn a_failed_transaction_fails_no_later_caller(on: Fixture) {
    let pool = Single::open(&on).await;
    let mut borrower = pool.borrow().await;
    borrower.script("BEGIN").await.unwrap();
    borrower.execute("INSERT INTO items (id) VALUES (0), (0)").await.unwrap_err();
    drop(borrower);
    for id in 1..=100 {
        pool.db.execute(on.insert(), (id, "kept")).await.unwrap();
    }
    assert_eq!((ids(&on.db(1).await).await.len(), pool.db.stats().connects), (100, 1));
}

async fn a_transaction_dropped_at_any_wait_is_whole_or_absent(on: Fixture) {
    let (pool, outsider) = (Single::open(&on).await, on.db(1).await);
    for waits in 1.. {
        let [first, second, next] = [0, 1, 2].map(|n| waits as i64 * 10 + n);
        let [a, b] = [first, second].map(|id| format!("INSERT INTO items (id) VALUES ({id})"));
        let ended = drop_at(waits, pool.borrow().await.transact(&[&a, &b])).await;
        pool.db.execute(on.insert(), (next, "next")).await.unwrap();
        let mut seen = ids(&outsider).await;
        seen.retain(|&id| id >= first);
        assert!(seen == [first, second, next] || (seen == [next] && ended.is_none()), "{seen:?}");
        if let Some(outcome) = ended {
            outcome.unwrap();
            if waits > 12 {
                break;
            }
        }
    }
}

async fn commit_after_an_ignored_error_tells_the_truth(on: Fixture) {
    let db = on.db(1).await;
    let mut tx = db.begin().await.unwrap();
    tx.execute(on.insert(), (1, "first")).await.unwrap();
    tx.execute(on.insert(), (1, "again")).await.unwrap_err();
    if on.dialect == Dialect::Postgres {
        fails(tx.commit().await, TransactionAborted, &["duplicate key"]);
        assert_eq!(ids(&db).await, [0; 0]);
    } else {
        tx.commit().await.unwrap();
        assert_eq!(ids(&db).await, [1]);
    }
}

async fn a_statement_stopped_in_a_savepoint_leaves_a_known_outcome(on: Fixture) {
    let db = on.db(1).await;
    let mut tx = db.begin().await.unwrap();
    tx.execute(on.insert(), (1, "outer")).await.unwrap();
    let mut inner = tx.begin().await.unwrap();
    inner.execute(on.insert(), (2, "inner")).await.unwrap();
    let slow = format!("INSERT INTO items (id) SELECT 2 + {}", on.endless());
    tokio::time::timeout(millis(200), inner.execute(slow, ())).await.unwrap_err();
    drop(inner);
    match tx.commit().await {
        Ok(()) => assert_eq!(ids(&db).await, [1]),
        refused => {
            fails(refused, TransactionAborted, &["timed out"]);
            assert_eq!(ids(&db).await, [0; 0]);
        }
    }
}

async fn contended_increments_add_up(on: Fixture) {
    let db = on.db(10).await;
    db.script("CREATE TABLE counter (n BIGINT); INSERT INTO counter VALUES (0)").await.unwrap();
    let lock = if on.dialect == Dialect::Sqlite { "" } else { " FOR UPDATE" };
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..64 {
        let (db, write) = (db.clone(), on.sql("UPDATE counter SET n = $1"));
        tasks.spawn(async move {
            let mut tx = db.begin().await.unwrap();
            let n: i64 = tx.query_scalar(format!("SELECT n FROM counter{lock}"), ()).await.unwrap();
            tx.execute(write, (n + 1,)).await.unwrap();
            tx.commit().await.unwrap();
        });
    }
    tasks.join_all().await;
    assert_eq!(db.query_scalar::<i64>("SELECT n FROM counter", ()).await.unwrap(), 64);
}

async fn nothing_is_written_after_the_engine_rolls_back(on: Fixture) {
    let db = on.db(1).await;
    for in_savepoint in [false, true] {
        let mut tx = db.begin().await.unwrap();
        tx.execute(on.insert(), (1, "before")).await.unwrap();
        let clash = "INSERT OR ROLLBACK INTO items (id) VALUES (1)";
        if in_savepoint {
            tx.begin().await.unwrap().execute(clash, ()).await.unwrap_err();
        } else {
            tx.execute(clash, ()).await.unwrap_err();
        }
        fails(tx.execute(on.insert(), (2, "after")).await, TransactionAborted, &["UNIQUE"]);
        fails(tx.begin().await, TransactionAborted, &[]);
        fails(tx.commit().await, TransactionAborted, &[]);
        assert_eq!(ids(&db).await, [0; 0]);
    }
}

async fn a_commit_that_may_have_happened_is_not_retried(on: Fixture) {
    let (on, proxy) = on.proxied();
    let db = on.db(1).await;
    let runs = AtomicU32::new(0);
    proxy.cut_after_forwarding("COMMIT");
    let outcome = db.transaction_retrying(TxOptions::default(), async |tx| {
        tx.execute(on.insert(), (runs.fetch_add(1, Relaxed), "once")).await?;
        let conflict = "DO $$ BEGIN RAISE deadlock_detected; END $$";
        tx.begin().await?.script(conflict).await.unwrap_err();
        Ok::<_, Error>(())
    });
    fails(outcome.await, OutcomeUnknown, &[]);
    assert_eq!(ids(&db).await, [0]);
}
