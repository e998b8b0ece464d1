//! What an uncontended acquire costs its thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::fake::*;

#[test]
fn an_uncontended_acquire_and_release_allocates_nothing() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let pool = open(4);
        drop(pool.acquire().await.unwrap());
        settle().await;
        let allocations = allocation_counter::measure(|| {
            for _ in 0..1000 {
                let both = tokio::task::coop::unconstrained(async {
                    drop(pool.acquire().await.unwrap());
                    drop(pool.acquire_within(secs(1)).await.unwrap());
                });
                futures_util::FutureExt::now_or_never(both).expect("neither has to wait");
            }
        });
        assert_eq!((allocations.count_total, pool.stats().acquires), (0, 2001));
    });
}

#[tokio::test(start_paused = true)]
async fn an_acquire_loop_lets_other_tasks_on_its_thread_run() {
    let pool = open(1);
    drop(pool.acquire().await.unwrap());
    let ran = Arc::new(AtomicBool::new(false));
    let flag = ran.clone();
    tokio::spawn(async move { flag.store(true, Relaxed) });
    for _ in 0..5000 {
        drop(pool.acquire().await.unwrap());
    }
    assert!(ran.load(Relaxed));
}
