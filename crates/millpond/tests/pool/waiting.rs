//! The queue: its order, its limits, and what its errors say.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use millpond::ErrorKind;
use tokio::time::{Instant, sleep};

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn waiters_are_served_in_arrival_order_and_nobody_overtakes() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    let served = Arc::new(Mutex::new(Vec::new()));
    for number in 0..20 {
        let (pool, served) = (pool.clone(), served.clone());
        tokio::spawn(async move {
            let _lease = pool.acquire().await.unwrap();
            served.lock().unwrap().push(number);
        });
        settle().await;
    }
    drop(lease);
    assert!(pool.try_acquire().await.unwrap().is_none());
    let _last = pool.acquire().await.unwrap();
    assert_eq!(*served.lock().unwrap(), Vec::from_iter(0..20));
}

#[tokio::test(start_paused = true)]
async fn each_waiter_times_out_on_time_whenever_it_came() {
    let pool = open(1);
    let _lease = pool.acquire().await.unwrap();
    let wait = async |delay| {
        sleep(millis(delay)).await;
        let start = Instant::now();
        assert_eq!(pool.acquire().await.unwrap_err().kind(), ErrorKind::AcquireTimeout);
        assert_eq!(start.elapsed(), secs(10));
    };
    join_all([0, 1, 3500, 9999, 10_000, 47_000].map(wait)).await;
    assert_eq!(pool.stats().timeouts, 6);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_the_holders_and_a_nested_acquire() {
    let pool = open(1);
    let nested = tokio::spawn(async move {
        let (_outer, line) = (pool.acquire().await.unwrap(), line!());
        (pool.acquire().await.unwrap_err().to_string(), line)
    });
    let (error, line) = nested.await.unwrap();
    let holder = format!("1 held at {}:{line}, the oldest for 10s", file!());
    assert!(error.contains(&holder) && error.contains("nested acquire"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn one_waiter_too_many_is_refused_at_once() {
    for max_waiters in [0, 2] {
        let pool = builder(1).max_waiters(max_waiters).open().unwrap();
        let _lease = pool.acquire().await.unwrap();
        for _ in 0..max_waiters {
            waiter(&pool).await;
        }
        assert_eq!(pool.acquire().await.unwrap_err().kind(), ErrorKind::Overloaded);
        assert_eq!((pool.stats().refused, pool.stats().waiting), (1, max_waiters));
    }
}

#[tokio::test(start_paused = true)]
async fn acquire_within_waits_for_its_budget_or_the_acquire_timeout() {
    let pool = builder(1).acquire_budget(0.25).open().unwrap();
    let lease = pool.acquire_within(secs(1)).await.unwrap();
    for (limit, waited, kind) in [
        (0, 0, ErrorKind::DeadlineExceeded),
        (8, 2, ErrorKind::DeadlineExceeded),
        (80, 10, ErrorKind::AcquireTimeout),
    ] {
        let start = Instant::now();
        assert_eq!(pool.acquire_within(secs(limit)).await.unwrap_err().kind(), kind);
        assert_eq!(start.elapsed(), secs(waited));
    }
    drop(lease);
    assert_whole(&pool).await;
}
