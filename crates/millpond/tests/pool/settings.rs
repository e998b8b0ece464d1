//! Settings that make no sense, extreme ones, and changes to a live pool.

use std::time::Duration;

use millpond::{ErrorKind, Settings};
use tokio::time::sleep;

use crate::fake::*;

#[test]
fn a_setting_that_makes_no_sense_is_named() {
    let zero = secs(0);
    for (name, builder) in [
        ("max_size", builder(0)),
        ("max_size", builder(10_001)),
        ("min_size", builder(2).min_size(3)),
        ("max_idle", builder(5).min_size(3).max_idle(2)),
        ("max_connecting", builder(1).max_connecting(0)),
        ("acquire_budget", builder(1).acquire_budget(0.0)),
        ("acquire_budget", builder(1).acquire_budget(1.5)),
        ("acquire_budget", builder(1).acquire_budget(f64::NAN)),
        ("lifetime_jitter", builder(1).max_lifetime(secs(1)).lifetime_jitter(secs(1))),
        ("acquire_timeout", builder(1).acquire_timeout(zero)),
        ("connect_timeout", builder(1).connect_timeout(zero)),
        ("health_check_period", builder(1).health_check_period(zero)),
        ("cleanup_timeout", builder(1).cleanup_timeout(zero)),
        ("ping_timeout", builder(1).ping_timeout(zero)),
        ("max_lifetime", builder(1).max_lifetime(zero)),
        ("idle_timeout", builder(1).idle_timeout(zero)),
        ("leak_threshold", builder(1).leak_threshold(zero)),
    ] {
        let error = builder.open().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().starts_with(name), "{error}");
    }
}

#[test]
fn a_refused_change_changes_nothing() {
    let pool = open(10);
    assert!(pool.resize(0).is_err());
    assert_eq!(pool.settings(), Settings::default());
}

#[test]
fn changes_from_several_threads_all_take_effect() {
    let pool = open(1);
    let grow = || (0..500).for_each(|_| pool.reconfigure(|to| to.max_size += 1).unwrap());
    std::thread::scope(|scope| drop([scope.spawn(grow), scope.spawn(grow)]));
    assert_eq!(pool.settings().max_size, 1001);
}

#[tokio::test(start_paused = true)]
async fn the_longest_times_mean_never() {
    let never = Duration::MAX;
    let pool = builder(50)
        .acquire_timeout(never)
        .connect_timeout(never)
        .max_lifetime(never)
        .idle_timeout(never)
        .health_check_period(never)
        .ping_after_idle(never)
        .ping_timeout(never)
        .cleanup_timeout(never)
        .leak_threshold(never)
        .open()
        .unwrap();
    borrow(&pool, 51, 1, secs(100 * 365 * 86_400)).await;
    drop(pool.acquire_within(never).await.unwrap());
    assert_eq!((pool.stats().closes, script(&pool).pings), (0, 0));
    pool.close(never).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn growing_serves_those_who_wait() {
    let pool = open(1);
    let _lease = pool.acquire().await.unwrap();
    let waiting = waiter(&pool).await;
    pool.resize(2).unwrap();
    assert_eq!(waiting.await.unwrap().unwrap().id, 2);
}

#[tokio::test(start_paused = true)]
async fn shrinking_closes_idle_connections_at_once_and_the_rest_on_return() {
    let pool = open(6);
    let mut leases = hold(&pool, 6).await;
    leases.truncate(4);
    pool.resize(2).unwrap();
    settle().await;
    assert_eq!((pool.stats().open, pool.stats().in_use), (4, 4));
    drop(leases);
    settle().await;
    assert_eq!((pool.stats().idle, pool.stats().closes_by_reason.idle_cap), (2, 4));
}

#[tokio::test(start_paused = true)]
async fn a_lower_idle_cap_or_shorter_time_applies_at_once_and_then_on_return() {
    let changes: [fn(&mut Settings); 2] =
        [|to| to.max_idle = Some(0), |to| to.max_lifetime = Some(secs(2))];
    for change in changes {
        let pool = open(3);
        let lease = hold(&pool, 3).await.pop();
        sleep(secs(3)).await;
        pool.reconfigure(change).unwrap();
        settle().await;
        assert_eq!(pool.stats().open, 1);
        drop(lease);
        settle().await;
        assert_eq!(pool.stats().open, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn new_timeouts_reach_present_waiters_and_idle_connections() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    let waiting = waiter(&pool).await;
    sleep(secs(3)).await;
    pool.reconfigure(|to| to.acquire_timeout = secs(2)).unwrap();
    settle().await;
    assert!(waiting.is_finished());
    drop(lease);
    sleep(secs(3)).await;
    pool.reconfigure(|to| to.idle_timeout = Some(secs(2))).unwrap();
    settle().await;
    assert_eq!(pool.stats().open, 0);
}

#[tokio::test(start_paused = true)]
async fn a_raised_min_size_fills_a_pool_that_was_never_used() {
    let pool = open(5);
    pool.reconfigure(|to| to.min_size = 3).unwrap();
    settle().await;
    assert_eq!(pool.stats().idle, 3);
}
