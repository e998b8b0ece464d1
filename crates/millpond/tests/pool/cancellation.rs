//! An acquire may be dropped wherever it waits.

use futures_util::future::poll_immediate;
use tokio::time::{sleep, timeout};

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn a_drop_at_any_moment_of_a_connect_a_ping_or_a_hook_loses_nothing() {
    let mut finished = 0;
    for patience in 0..25 {
        let pool = builder(2).ping_after_idle(millis(0)).before_acquire(|_| {
            Box::pin(async {
                sleep(millis(5)).await;
                Ok(true)
            })
        });
        let pool = pool.open().unwrap();
        script(&pool).connect = Step::Takes(millis(5));
        script(&pool).ping = Step::Takes(millis(5));
        finished += usize::from(timeout(millis(patience), pool.acquire()).await.is_ok());
        sleep(millis(50)).await;
        assert_whole(&pool).await;
    }
    assert!((1..=10).contains(&finished), "the drops span the whole acquire: {finished}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_dropped_just_after_its_grant_passes_it_on() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    let mut first = Box::pin(pool.acquire());
    assert!(poll_immediate(&mut first).await.is_none());
    let second = waiter(&pool).await;
    drop(lease);
    drop(first);
    assert_eq!(second.await.unwrap().unwrap().id, 1);
    assert_eq!(pool.stats().cancelled, 1);
    assert_whole(&pool).await;
}

#[tokio::test(start_paused = true)]
async fn a_drop_during_a_ping_or_just_after_it_keeps_the_connection() {
    for delay in [1, 20] {
        let pool = builder(1).ping_after_idle(millis(0)).open().unwrap();
        drop(pool.acquire().await.unwrap());
        script(&pool).ping = Step::Takes(millis(10));
        let mut acquire = Box::pin(pool.acquire());
        assert!(poll_immediate(&mut acquire).await.is_none());
        sleep(millis(delay)).await;
        drop(acquire);
        sleep(millis(20)).await;
        assert_whole(&pool).await;
        assert_eq!(script(&pool).dials, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connect_outlives_the_caller_who_caused_it() {
    let pool = open(1);
    script(&pool).connect = Step::Takes(millis(300));
    assert!(timeout(millis(100), pool.acquire()).await.is_err());
    sleep(millis(250)).await;
    assert_eq!(pool.stats().idle, 1);
}
