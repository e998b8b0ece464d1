//! The figures, against work whose figures are known.

use tokio::time::sleep;

use crate::fake::*;

#[tokio::test(start_paused = true)]
async fn waits_are_counted_as_in_go() {
    // At size 1 the first 32 wait 0 to 31 turns, and the other 128 wait 31 turns each.
    for (size, waits, turns) in [(1, 159, 496 + 128 * 31), (64, 0, 0)] {
        let pool = open(size);
        borrow(&pool, 32, 5, millis(50)).await;
        let stats = pool.stats();
        assert_eq!((stats.wait_count, stats.wait_time), (waits, millis(50) * turns));
        assert_eq!((stats.acquires, stats.hold_time), (160, millis(50) * 160));
        assert_eq!(stats.acquire_time, stats.wait_time);
        assert_eq!(stats.hold_histogram.count(), 160);
    }
}

#[tokio::test(start_paused = true)]
async fn waits_and_leases_in_progress_are_included() {
    let pool = builder(2).name("orders").open().unwrap();
    let _leases = hold(&pool, 2).await;
    let _waiting = waiter(&pool).await;
    sleep(millis(2999)).await;
    let stats = pool.stats();
    assert_eq!((stats.max_size, stats.open, stats.in_use, stats.idle), (2, 2, 2, 0));
    assert_eq!((stats.waiting, stats.longest_wait, stats.wait_time), (1, secs(3), secs(3)));
    assert_eq!((stats.hold_time, stats.uptime), (secs(6), secs(3)));
    assert!(stats.to_string().starts_with(r#"pool "orders": 2 of 2 in use, 0 idle, 1 waiting"#));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_connect_is_not_a_wait_at_the_cap() {
    let pool = open(2);
    script(&pool).connect = Step::Takes(millis(40));
    drop(pool.acquire().await.unwrap());
    let stats = pool.stats();
    assert_eq!((stats.wait_count, stats.empty_acquires), (0, 1));
    assert_eq!((stats.empty_acquire_time, stats.connect_histogram.sum()), (millis(40), millis(40)));
}
