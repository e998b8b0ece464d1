//! Connections that grow old, or stay idle too long.

use std::collections::HashSet;

use futures_util::future::poll_immediate;
use tokio::time::{Instant, sleep};

use crate::fake::*;

fn lasting_five_seconds() -> Pool {
    builder(1).max_lifetime(secs(5)).lifetime_jitter(secs(0)).open().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed_when_its_life_ends() {
    let (pool, start) = (lasting_five_seconds(), Instant::now());
    borrow(&pool, 1, 1, secs(1)).await;
    sleep(secs(9)).await;
    assert_eq!(script(&pool).closed_at, [start + secs(5)]);
}

#[tokio::test(start_paused = true)]
async fn a_borrower_keeps_an_expired_connection_and_the_waiter_gets_a_new_one() {
    let pool = lasting_five_seconds();
    let lease = pool.acquire().await.unwrap();
    let waiting = waiter(&pool).await;
    sleep(secs(8)).await;
    assert_eq!(pool.stats().closes, 0);
    drop(lease);
    assert_eq!(waiting.await.unwrap().unwrap().id, 2);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_grant_expires_during_the_hand_off_keeps_its_place() {
    let pool = lasting_five_seconds();
    let lease = pool.acquire().await.unwrap();
    let mut first = Box::pin(pool.acquire());
    assert!(poll_immediate(&mut first).await.is_none());
    settle().await;
    let second = waiter(&pool).await;
    // The replacement is slow, so the first waiter is back in line before it comes.
    script(&pool).connect = Step::Takes(millis(10));
    drop(lease);
    sleep(secs(6)).await;
    let lease = first.await.unwrap();
    assert_eq!((lease.id, second.is_finished()), (2, false));
    assert_eq!(pool.stats().wait_count, 2);
}

#[tokio::test(start_paused = true)]
async fn busy_connections_opened_together_expire_across_the_jitter_window() {
    let pool = builder(100).max_lifetime(secs(100)).open().unwrap();
    let start = Instant::now();
    borrow(&pool, 100, 420, millis(250)).await;
    let ages: Vec<_> = script(&pool).closed_at.iter().map(|&at| at - start).collect();
    assert_eq!(ages.len(), 100);
    assert!(ages.iter().all(|age| (secs(90)..=millis(100_250)).contains(age)), "{ages:?}");
    // A fifth of the window stays empty about once in a billion runs.
    let fifth = |age: &std::time::Duration| ((age.as_millis() - 90_001) / 2000).min(4);
    assert_eq!(ages.iter().map(fifth).collect::<HashSet<_>>().len(), 5, "{ages:?}");
}

#[tokio::test(start_paused = true)]
async fn a_light_load_lets_spare_connections_time_out() {
    let pool = builder(8).idle_timeout(secs(10)).open().unwrap();
    drop(hold(&pool, 8).await);
    borrow(&pool, 1, 110, millis(100)).await;
    assert_eq!((pool.stats().open, pool.stats().closes_by_reason.idle_time), (1, 7));
}

#[tokio::test(start_paused = true)]
async fn idle_time_stops_at_min_size() {
    let pool = builder(5).min_size(2).open().unwrap();
    drop(hold(&pool, 5).await);
    sleep(secs(179)).await;
    assert_eq!(pool.stats().open, 5);
    sleep(secs(600)).await;
    assert_eq!((pool.stats().open, pool.stats().connects), (2, 5));
}

#[tokio::test(start_paused = true)]
async fn an_idle_timeout_that_passes_during_a_ping_is_not_slept_through() {
    let pool = builder(2).health_check_period(secs(10)).idle_timeout(millis(10_100));
    let pool = pool.open().unwrap();
    script(&pool).ping = Step::Takes(millis(200));
    drop(pool.acquire().await.unwrap());
    sleep(secs(11)).await;
    assert_eq!(pool.stats().closes_by_reason.idle_time, 1);
}

#[tokio::test(start_paused = true)]
async fn min_idle_keeps_connections_ready_beyond_those_in_use_and_within_the_cap() {
    let pool = builder(5).min_idle(2).max_lifetime(None).leak_threshold(None).open().unwrap();
    let after_a_while = async || {
        sleep(secs(600)).await;
        (pool.stats().idle, pool.stats().connects)
    };
    assert_eq!(after_a_while().await, (2, 2));
    let some = hold(&pool, 2).await;
    assert_eq!(after_a_while().await, (2, 4));
    let more = hold(&pool, 2).await;
    assert_eq!(after_a_while().await, (1, 5));
    drop((some, more));
    assert_eq!(after_a_while().await, (2, 5));
    assert!(builder(5).min_idle(6).open().unwrap_err().to_string().contains("pool_min_idle_conns"));
}
