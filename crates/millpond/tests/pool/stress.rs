//! Everything at once, on several threads and real time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{poll_immediate, try_join_all};
use millpond::{Condition, Stats};
use testkit::eventually;
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::fake::*;

const SIZE: usize = 6;

async fn misbehave(pool: Pool) {
    for _ in 0..1000 {
        let lease = match fastrand::u8(..8) {
            0 => pool.try_acquire().await.unwrap(),
            1 => timeout(millis(1), pool.acquire()).await.ok().map(Result::unwrap),
            2 => {
                let mut acquire = Box::pin(pool.acquire());
                let early = poll_immediate(&mut acquire).await;
                yield_now().await;
                early.map(Result::unwrap)
            }
            _ => Some(pool.acquire().await.unwrap()),
        };
        let Some(mut lease) = lease else { continue };
        assert_eq!(lease.condition, Condition::Clean);
        if fastrand::bool() {
            yield_now().await;
        }
        match fastrand::u8(..100) {
            0 => lease.discard(),
            1 => pool.reset(),
            2 => pool.resize(fastrand::usize(1..=SIZE)).unwrap(),
            3 => lease.condition = Condition::Broken,
            4..10 => lease.condition = Condition::Dirty,
            _ => {}
        }
    }
}

fn totals(stats: &Stats) -> [u128; 5] {
    let Stats { acquires, connects, closes, wait_count, .. } = *stats;
    let [a, b, c, d] = [acquires, connects, closes, wait_count].map(u128::from);
    [a, b, c, d, stats.hold_time.as_nanos()]
}

fn watch(pool: &Pool, done: &AtomicBool) {
    let mut before = pool.stats();
    while !done.load(Relaxed) {
        let stats = pool.stats();
        assert!(stats.open + stats.connecting <= SIZE, "{stats:?}");
        assert_eq!(stats.open, stats.idle + stats.in_use + stats.cleaning);
        assert_eq!(stats.open as u64, stats.connects - stats.closes);
        assert!(totals(&before).into_iter().zip(totals(&stats)).all(|(old, new)| old <= new));
        before = stats;
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn random_drops_and_faults_never_break_the_cap_or_the_books() {
    for tasks in [3, 8, 40] {
        let pool = builder(SIZE).acquire_timeout(secs(90)).idle_timeout(millis(2));
        let pool = pool.max_lifetime(millis(200)).open().unwrap();
        let done = Arc::new(AtomicBool::new(false));
        let watcher = std::thread::spawn({
            let (pool, done) = (pool.clone(), done.clone());
            move || watch(&pool, &done)
        });
        let outcome = try_join_all((0..tasks).map(|_| tokio::spawn(misbehave(pool.clone())))).await;
        done.store(true, Relaxed);
        outcome.unwrap();
        watcher.join().unwrap();

        let empty = async || pool.stats().open + pool.stats().connecting == 0;
        eventually("every connection has timed out", empty).await;
        pool.resize(SIZE).unwrap();
        drop(hold(&pool, SIZE).await);
        pool.close(secs(90)).await.unwrap();
        let script = script(&pool);
        assert_eq!((script.live, script.peak), (0, SIZE));
    }
}
