//! Every test here has a runtime of one thread, which a statement run in place would stall.

use std::pin::pin;

use futures_util::FutureExt;
use millpond::{ErrorKind, SqlitePool};
use tokio::task::coop::unconstrained;

use super::{ENDLESS, count, pool};
use crate::support::{fails, millis};

/// Runs `sql` often with a parameter that makes it quick.
async fn warm(pool: &SqlitePool, sql: &str) {
    for _ in 0..500 {
        pool.query(sql, (1,)).await.unwrap();
    }
}

#[tokio::test]
async fn a_slow_statement_leaves_the_runtime_free_and_a_deadline_stops_it() {
    let (pool, _file) = pool(1).await;
    fails(pool.within(millis(100)).query(ENDLESS, ()).await, ErrorKind::DeadlineExceeded, &[]);
    assert_eq!(count(&pool).await, 0);
}

#[tokio::test]
async fn so_does_one_that_turns_slow_by_its_parameter() {
    let (pool, _file) = pool(1).await;
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1) \
               SELECT max(i) FROM n";
    warm(&pool, sql).await;
    let slow = pool.within(millis(100)).query(sql, (i64::MAX,)).await;
    fails(slow, ErrorKind::DeadlineExceeded, &[]);
    assert_eq!(count(&pool).await, 0);
}

#[tokio::test]
async fn a_single_long_instruction_never_runs_in_place() {
    let (pool, _file) = pool(1).await;
    let rows = "INSERT INTO items VALUES (1, 'x'), (2, zeroblob(20000000))";
    pool.execute(rows, ()).await.unwrap();
    for (sql, slow) in [
        ("SELECT randomblob($1)", 20_000_000),
        ("SELECT CAST(printf('%.*c', $1, 'x') AS BLOB)", 20_000_000),
        ("SELECT name FROM items WHERE id = $1", 2),
    ] {
        warm(&pool, sql).await;
        // A statement run in place is over after one poll. One on a thread may be too, if this
        // thread is paused, so the check is that this thread did not copy the value.
        let mut call = pin!(unconstrained(pool.query_one(sql, (slow,))));
        let mut early = None;
        let here = allocation_counter::measure(|| {
            early = call.as_mut().now_or_never();
        });
        assert!(here.bytes_total < 1 << 20, "{sql}");
        let row = match early {
            Some(row) => row,
            None => call.await,
        };
        assert_eq!(row.unwrap().get::<Vec<u8>>(0).unwrap().len(), 20_000_000, "{sql}");
    }
}

#[tokio::test]
async fn a_users_function_never_runs_on_the_runtimes_thread() {
    let (pool, _file) = pool(1).await;
    let runtime = std::thread::current().id();
    let mut conn = pool.acquire().await.unwrap();
    let flags = millpond::rusqlite::functions::FunctionFlags::SQLITE_UTF8;
    let in_place = move || std::thread::current().id() == runtime;
    conn.write(move |c| c.create_scalar_function("in_place", 0, flags, move |_| Ok(in_place())))
        .await
        .unwrap();
    for _ in 0..500 {
        assert!(!conn.query_scalar::<bool>("SELECT in_place()", ()).await.unwrap());
    }
}
