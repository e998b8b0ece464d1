//! The ways to get a lease without waiting, and to end one.

use tokio::time::sleep;

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn try_acquire_takes_only_what_is_idle() {
    let pool = open(2);
    assert!(pool.try_acquire().await.unwrap().is_none());
    settle().await;
    assert_eq!(script(&pool).dials, 0);
    drop(pool.acquire().await.unwrap());
    let _lease = pool.try_acquire().await.unwrap().unwrap();
    assert!(pool.try_acquire().await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn discard_closes_the_connection_and_a_waiter_gets_a_new_one() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    let waiting = waiter(&pool).await;
    lease.discard();
    assert_eq!(waiting.await.unwrap().unwrap().id, 2);
    assert_eq!(pool.stats().closes_by_reason.rejected, 1);
    assert_whole(&pool).await;
}

#[tokio::test(start_paused = true)]
async fn detach_frees_the_slot_and_leaves_the_connection_open() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    let waiting = waiter(&pool).await;
    let detached = lease.detach();
    assert_eq!((detached.id, waiting.await.unwrap().unwrap().id), (1, 2));
    pool.close(secs(1)).await.unwrap();
    assert_eq!((pool.stats().closes_by_reason.detached, script(&pool).live), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn reset_retires_idle_connections_now_and_the_rest_later() {
    let pool = open(3);
    let lease = hold(&pool, 3).await.pop().unwrap();
    pool.reset();
    settle().await;
    assert_eq!(script(&pool).live, 1);
    drop(lease);
    assert_eq!(pool.acquire().await.unwrap().id, 4);
    assert_whole(&pool).await;
    assert_eq!(pool.stats().closes_by_reason.retired, 3);
}

#[tokio::test(start_paused = true)]
async fn reset_also_retires_a_connect_in_progress() {
    let pool = open(1);
    script(&pool).connect = Step::Takes(secs(1));
    let waiting = waiter(&pool).await;
    pool.reset();
    assert_eq!(waiting.await.unwrap().unwrap().id, 2);
}

#[tokio::test(start_paused = true)]
async fn the_connection_of_a_borrower_that_panics_is_not_reused() {
    let pool = open(1);
    let lease = pool.acquire().await.unwrap();
    let borrower = tokio::spawn(async move {
        let _lease = lease;
        settle().await;
        panic!("scripted panic");
    });
    assert_eq!(pool.acquire().await.unwrap().id, 2);
    assert!(borrower.await.unwrap_err().is_panic());
    assert_whole(&pool).await;
}

#[tokio::test(start_paused = true)]
async fn holders_give_the_site_and_age_of_each_lease() {
    let pool = open(2);
    let (_old, line) = (pool.acquire().await.unwrap(), line!());
    sleep(secs(5)).await;
    let _new = pool.acquire().await.unwrap().long_lived();
    let holders = pool.holders();
    assert_eq!((holders[0].site.file(), holders[0].site.line()), (file!(), line));
    let seen: Vec<_> = holders.iter().map(|holder| (holder.age, holder.long_lived)).collect();
    assert_eq!(seen, [(secs(5), false), (secs(0), true)]);
}
