//! What a manager is told, and when.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use millpond::Pool;
use millpond_deadpool::{Deadpool, Object};
use tokio::time::sleep;

/// How an object's `recycle` goes.
#[derive(Clone, Copy)]
enum Recycling {
    Slowly,
    Fails,
    Hangs,
}

/// Its error is no `Error`.
#[derive(Default)]
struct Recording {
    recycle_counts: Mutex<Vec<usize>>,
    detached: AtomicUsize,
}

impl Manager for Recording {
    type Type = Recycling;
    type Error = ();

    async fn create(&self) -> Result<Recycling, ()> {
        Ok(Recycling::Slowly)
    }

    async fn recycle(&self, object: &mut Recycling, metrics: &Metrics) -> RecycleResult<()> {
        self.recycle_counts.lock().unwrap().push(metrics.recycle_count);
        match object {
            Recycling::Slowly => sleep(Duration::from_secs(1)).await,
            Recycling::Fails => return Err(RecycleError::Backend(())),
            Recycling::Hangs => std::future::pending().await,
        }
        Ok(())
    }

    fn detach(&self, _object: &mut Recycling) {
        self.detached.fetch_add(1, SeqCst);
    }
}

fn open() -> Pool<Deadpool<Recording>> {
    millpond_deadpool::builder(Recording::default()).max_size(1).open().unwrap()
}

#[tokio::test(start_paused = true)]
async fn recycle_runs_before_and_after_a_lease_and_the_metrics_count_leases() {
    let pool = open();
    for ended in 0..3 {
        let lease = pool.acquire().await.unwrap();
        let metrics = Object::metrics(&lease);
        assert_eq!((metrics.recycle_count, metrics.recycled.is_some()), (ended, ended > 0));
    }
    sleep(Duration::from_secs(5)).await;
    assert_eq!(*pool.manager().inner().recycle_counts.lock().unwrap(), [0, 0, 1, 1, 2, 2]);
}

#[tokio::test(start_paused = true)]
async fn detach_is_called_once_however_an_object_leaves() {
    let pool = open();
    let acquire = async || pool.acquire().await.unwrap();
    let detached = async || {
        sleep(Duration::from_secs(5)).await;
        pool.manager().inner().detached.load(SeqCst)
    };
    drop(acquire().await);
    assert_eq!(detached().await, 0);
    **acquire().await = Recycling::Fails;
    assert_eq!(detached().await, 1);
    **acquire().await = Recycling::Hangs;
    assert_eq!(detached().await, 2);
    acquire().await.discard();
    assert_eq!(detached().await, 3);
    Object::take(acquire().await.detach());
    assert_eq!(detached().await, 4);
    drop(acquire().await);
    pool.close(Duration::from_secs(5)).await.unwrap();
    assert_eq!(detached().await, 5);
}
