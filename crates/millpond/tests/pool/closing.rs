//! Closing a pool, by `close` or by dropping it.

use millpond::ErrorKind;
use tokio::time::{Instant, sleep};

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn close_ends_idle_connections_and_can_be_repeated() {
    let pool = open(3);
    drop(hold(&pool, 3).await);
    assert!(!pool.is_closed());
    pool.close(secs(1)).await.unwrap();
    assert_eq!(script(&pool).closed_at.len(), 3);
    pool.close(secs(0)).await.unwrap();
    assert!(pool.is_closed());
    assert_eq!(pool.acquire().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(pool.try_acquire().await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn waiters_fail_at_once_while_close_waits_for_the_lease() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    let waiting = waiter(&pool).await;
    let start = Instant::now();
    let (closed, ()) = tokio::join!(pool.close(secs(10)), async {
        assert_eq!(waiting.await.unwrap().unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(start.elapsed(), secs(0));
        sleep(secs(3)).await;
        drop(lease);
    });
    closed.unwrap();
    assert_eq!((start.elapsed(), script(&pool).live), (secs(3), 0));
}

#[tokio::test(start_paused = true)]
async fn close_returns_by_its_deadline_and_names_the_lease_that_is_still_out() {
    let pool = open(2);
    let (_lease, line) = (pool.acquire().await.unwrap(), line!());
    let start = Instant::now();
    let error = pool.close(secs(2)).await.unwrap_err().to_string();
    assert_eq!(start.elapsed(), secs(2));
    assert!(error.contains(&format!("{}:{line}", file!())), "{error}");
}

#[tokio::test(start_paused = true)]
async fn close_stops_the_connects_in_progress() {
    let pool = open(2);
    script(&pool).connect = Step::Hangs;
    let waiting = waiter(&pool).await;
    let start = Instant::now();
    pool.close(secs(5)).await.unwrap();
    assert_eq!((start.elapsed(), script(&pool).live), (secs(0), 0));
    assert_eq!(waiting.await.unwrap().unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_closes_the_pool_and_ends_its_task() {
    let pool = open(2);
    let (fake, last) = (pool.manager().clone(), pool.clone());
    let lease = hold(&pool, 2).await.pop().unwrap();
    drop(pool);
    settle().await;
    assert_eq!(fake.script().live, 2);
    drop(last);
    settle().await;
    assert_eq!(fake.script().live, 1);
    drop(lease);
    settle().await;
    assert_eq!(fake.script().closed_at.len(), 2);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_connection_counts_against_the_cap_until_its_close_ends_or_times_out() {
    for (close, wait) in [(Step::Takes(secs(1)), secs(1)), (Step::Hangs, secs(2))] {
        let pool = open(1);
        script(&pool).close = close;
        pool.acquire().await.unwrap().discard();
        let start = Instant::now();
        let _lease = pool.acquire().await.unwrap();
        assert_eq!((start.elapsed(), script(&pool).peak), (wait, 1));
    }
}
