//! When the pool opens connections, and what it does when it cannot.

use millpond::ErrorKind;
use tokio::time::{Instant, sleep};

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn nothing_opens_until_it_is_needed() {
    let pool = open(5);
    sleep(secs(600)).await;
    assert_eq!(script(&pool).dials, 0);
    borrow(&pool, 1, 10, millis(1)).await;
    assert_eq!(script(&pool).dials, 1);
}

#[tokio::test(start_paused = true)]
async fn min_size_fills_in_the_background_and_is_kept_up() {
    let pool = builder(9).min_size(6).open().unwrap();
    settle().await;
    assert_eq!(pool.stats().idle, 6);
    pool.acquire().await.unwrap().discard();
    settle().await;
    assert_eq!((pool.stats().idle, pool.stats().connects), (6, 7));
    sleep(secs(31 * 60)).await;
    let stats = pool.stats();
    assert_eq!((stats.open, stats.closes_by_reason.lifetime, stats.connects), (6, 6, 13));
}

#[tokio::test(start_paused = true)]
async fn no_waiter_is_stranded_by_connects_that_fail_for_a_while() {
    for failure in [Step::Fails, Step::Panics] {
        let pool = open(5);
        script(&pool).connect = failure;
        let start = Instant::now();
        tokio::join!(borrow(&pool, 100, 1, millis(1)), async {
            sleep(secs(3)).await;
            assert!(script(&pool).dials < 30, "failures back off");
            script(&pool).connect = Step::Works;
        });
        assert!(start.elapsed() < secs(4));
        assert_whole(&pool).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_names_the_last_connect_failure() {
    let pool = open(1);
    script(&pool).connect = Step::Fails;
    let error = pool.acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AcquireTimeout);
    assert!(error.to_string().contains("connection refused"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_permanent_failure_is_reported_promptly_to_each_caller() {
    let pool = open(1);
    script(&pool).connect = Step::Denied;
    for _ in 0..10 {
        let start = Instant::now();
        let error = pool.acquire().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectRejected);
        assert!(error.to_string().contains("wrong password") && start.elapsed() < secs(1));
    }
    script(&pool).connect = Step::Works;
    assert_whole(&pool).await;
}

#[tokio::test(start_paused = true)]
async fn hanging_connects_time_out_and_do_not_hold_up_a_returned_connection() {
    let pool = builder(3).connect_timeout(secs(2)).open().unwrap();
    let lease = pool.acquire().await.unwrap();
    script(&pool).connect = Step::Hangs;
    let (first, second) = (waiter(&pool).await, waiter(&pool).await);
    assert_eq!(pool.stats().connecting, 2);
    drop(lease);
    assert_eq!(first.await.unwrap().unwrap().id, 1);
    assert_eq!(second.await.unwrap().unwrap().id, 1);
    sleep(secs(2)).await;
    assert_eq!((pool.stats().connecting, pool.stats().connect_failures), (0, 2));
    assert_eq!(script(&pool).live, 1);
}

#[tokio::test(start_paused = true)]
async fn a_short_burst_opens_few_connections() {
    let pool = open(50);
    drop(hold(&pool, 5).await);
    script(&pool).connect = Step::Takes(millis(150));
    borrow(&pool, 50, 1, millis(2)).await;
    sleep(secs(2)).await;
    assert!(script(&pool).dials <= 10, "{}", pool.stats());
}

#[tokio::test(start_paused = true)]
async fn lasting_demand_fills_a_cold_pool_within_two_seconds() {
    let pool = open(50);
    script(&pool).connect = Step::Takes(millis(150));
    tokio::join!(borrow(&pool, 50, 1200, millis(2)), async {
        sleep(secs(2)).await;
        assert_eq!(pool.stats().open, 50);
    });
}

#[tokio::test(start_paused = true)]
async fn new_connections_that_are_all_unfit_do_not_flood_the_server() {
    let refusing = builder(4).before_acquire(|_| Box::pin(async { Ok(false) })).open().unwrap();
    let stillborn = open(4);
    script(&stillborn).is_alive = Step::Fails;
    for pool in [refusing, stillborn] {
        assert_eq!(pool.acquire().await.unwrap_err().kind(), ErrorKind::AcquireTimeout);
        assert!(script(&pool).dials < 1000, "{}", pool.stats());
    }
}

#[tokio::test(start_paused = true)]
async fn a_connect_error_is_shown_with_its_sources() {
    struct Terse;

    impl millpond::Manager for Terse {
        type Connection = ();
        type Error = std::io::Error;

        async fn connect(&self) -> std::io::Result<()> {
            let terse = millpond::Error::new(millpond::ErrorKind::Connect, "db error");
            Err(std::io::Error::other(terse.with_source("no such role")))
        }
    }

    let error = millpond::Pool::builder(Terse).open().unwrap().acquire().await.unwrap_err();
    assert!(error.to_string().contains("db error: no such role"), "{error}");
}
