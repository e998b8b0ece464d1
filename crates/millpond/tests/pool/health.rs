//! Pings, clean-ups, and connections that break.

use futures_util::future::join_all;
use millpond::Condition;
use tokio::time::{Instant, sleep};

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn every_caller_is_served_though_every_connection_comes_back_broken() {
    let pool = open(5);
    let borrow = async |_| {
        let mut lease = pool.acquire().await.unwrap();
        settle().await;
        lease.condition = Condition::Broken;
    };
    join_all((0..10).map(borrow)).await;
    assert_whole(&pool).await;
    assert_eq!(pool.stats().closes_by_reason.broken, 10);
}

#[tokio::test(start_paused = true)]
async fn only_a_connection_idle_past_ping_after_idle_is_pinged() {
    let pool = open(1);
    for (idle, pings) in [(0, 0), (999, 0), (1000, 1), (0, 1)] {
        sleep(millis(idle)).await;
        drop(pool.acquire().await.unwrap());
        assert_eq!(script(&pool).pings, pings);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ping_after_idle_of_zero_pings_once_on_every_acquire() {
    for ping in [Step::Works, Step::Takes(millis(100))] {
        let pool = builder(1).ping_after_idle(secs(0)).open().unwrap();
        script(&pool).ping = ping;
        borrow(&pool, 2, 3, millis(1)).await;
        assert_eq!(script(&pool).pings, 6);
    }
}

#[tokio::test(start_paused = true)]
async fn dead_and_silent_idle_connections_are_replaced_unseen() {
    for ping in [Step::Fails, Step::Hangs, Step::Panics] {
        let pool = open(10);
        drop(hold(&pool, 10).await);
        sleep(secs(2)).await;
        script(&pool).ping = ping;
        let start = Instant::now();
        assert!(pool.acquire().await.unwrap().id > 10);
        assert!(start.elapsed() < secs(1));
        sleep(secs(1)).await;
        script(&pool).ping = Step::Works;
        assert_whole(&pool).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_health_check_replaces_a_dead_connection_of_min_size() {
    let pool = builder(2).min_size(1).health_check_period(secs(5)).open().unwrap();
    sleep(secs(11)).await;
    assert_eq!(script(&pool).pings, 2);
    script(&pool).ping = Step::Fails;
    sleep(secs(5)).await;
    let stats = pool.stats();
    assert_eq!((stats.closes_by_reason.broken, stats.idle), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_dirty_connection_is_reused_only_once_it_is_clean() {
    let steps = [(Step::Takes(secs(1)), 1), (Step::Fails, 2), (Step::Hangs, 2), (Step::Panics, 2)];
    for (clean, next) in steps {
        let pool = open(1);
        script(&pool).clean = clean;
        pool.acquire().await.unwrap().condition = Condition::Dirty;
        assert_eq!((pool.stats().cleaning, pool.stats().in_use), (1, 0));
        let lease = pool.acquire().await.unwrap();
        assert_eq!((lease.id, lease.condition), (next, Condition::Clean));
        drop(lease);
        assert_whole(&pool).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_panics_costs_only_that_connection() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    script(&pool).condition = Step::Panics;
    script(&pool).close = Step::Panics;
    drop(lease);
    script(&pool).condition = Step::Works;
    assert_eq!(pool.acquire().await.unwrap().id, 2);

    script(&pool).is_alive = Step::Panics;
    assert!(pool.try_acquire().await.unwrap().is_none());
    script(&pool).is_alive = Step::Works;
    assert_eq!(pool.acquire().await.unwrap().id, 3);
    assert_whole(&pool).await;
}
