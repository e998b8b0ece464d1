//! Acquire and release of a connection that does nothing, which leaves only the pool's own cost.

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use asyncband::pool::{self as band, ManageObject, ObjectStatus};
use deadpool::managed::{self, Metrics, QueueMode, RecycleResult};
use tokio::sync::Semaphore;
use tokio::task::yield_now;

use crate::harness::{Contender, Effort, Result, Role, Shape, Subject, compare};
use crate::table;

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn run(effort: Effort) -> Result {
    let shapes = [(1, 8), (8, 32), (64, 8), (1024, 8), (10_000, 16), (500, 1000)]
        .map(|(tasks, size)| Shape { tasks, size, job: None });
    let contenders = [
        Contender::new::<millpond::Pool<Nothing>>("millpond", Role::Ours),
        Contender::new::<Arc<band::bounded::Pool<Nothing>>>("asyncband 0.9", Role::Peer),
        Contender::new::<bb8::Pool<Nothing>>("bb8 0.9", Role::Peer),
        Contender::new::<managed::Pool<Nothing>>("deadpool 0.13", Role::Peer),
        Contender::new::<Semaphore>("tokio Semaphore alone, no timeout", Role::Reference),
        Contender::new::<Nothing>("no pool at all", Role::Reference),
    ];
    println!(
        "Acquire and release of a connection that does nothing, with a 30 s timeout. A shape is \
         tasks:pool size. With several tasks, a lease is held across one `yield_now`.\n"
    );
    table::print(&shapes, &compare(&contenders, &shapes, effort)?, &[("millpond", None)]);
    for contender in contenders.iter().filter(|contender| contender.role != Role::Reference) {
        println!("- {}: {:.2} allocations each time", contender.name, (contender.allocations)()?);
    }
    println!();
    Ok(())
}

/// Holds a lease for as long as the shape asks, and ends the operation.
macro_rules! hold {
    ($lease:expr, $shape:expr) => {{
        let lease = $lease;
        black_box(&lease);
        if $shape.tasks > 1 {
            yield_now().await;
        }
        Ok(())
    }};
}

struct Nothing;

impl millpond::Manager for Nothing {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> std::result::Result<(), Infallible> {
        Ok(())
    }
}

impl Subject for millpond::Pool<Nothing> {
    async fn open(shape: Shape) -> Result<Self> {
        Ok(Self::builder(Nothing).max_size(shape.size).acquire_timeout(TIMEOUT).open()?)
    }

    async fn operate(&self, shape: Shape) -> Result {
        hold!(self.acquire().await?, shape)
    }
}

impl ManageObject for Nothing {
    type Object = ();
    type Error = Infallible;

    async fn create(&self) -> std::result::Result<(), Infallible> {
        Ok(())
    }

    async fn is_recyclable(
        &self,
        _: &mut (),
        _: &ObjectStatus,
    ) -> std::result::Result<(), Infallible> {
        Ok(())
    }
}

impl Subject for Arc<band::bounded::Pool<Nothing>> {
    async fn open(shape: Shape) -> Result<Self> {
        let config = band::bounded::PoolConfig::new(shape.size);
        Ok(band::bounded::Pool::new(config.with_queue_strategy(band::QueueStrategy::Lifo), Nothing))
    }

    async fn operate(&self, shape: Shape) -> Result {
        // It leaves timeouts to the caller.
        hold!(tokio::time::timeout(TIMEOUT, self.get()).await??, shape)
    }
}

impl bb8::ManageConnection for Nothing {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> std::result::Result<(), Infallible> {
        Ok(())
    }

    async fn is_valid(&self, _: &mut ()) -> std::result::Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut ()) -> bool {
        false
    }
}

impl Subject for bb8::Pool<Nothing> {
    async fn open(shape: Shape) -> Result<Self> {
        let builder = Self::builder()
            .max_size(shape.size.try_into()?)
            .connection_timeout(TIMEOUT)
            .test_on_check_out(false)
            .queue_strategy(bb8::QueueStrategy::Lifo);
        Ok(builder.build(Nothing).await?)
    }

    async fn operate(&self, shape: Shape) -> Result {
        hold!(self.get().await?, shape)
    }
}

impl managed::Manager for Nothing {
    type Type = ();
    type Error = Infallible;

    async fn create(&self) -> std::result::Result<(), Infallible> {
        Ok(())
    }

    async fn recycle(&self, _: &mut (), _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

impl Subject for managed::Pool<Nothing> {
    async fn open(shape: Shape) -> Result<Self> {
        let builder = Self::builder(Nothing)
            .max_size(shape.size)
            .wait_timeout(Some(TIMEOUT))
            .queue_mode(QueueMode::Lifo)
            .runtime(deadpool::Runtime::Tokio1);
        Ok(builder.build()?)
    }

    async fn operate(&self, shape: Shape) -> Result {
        hold!(self.get().await?, shape)
    }
}

impl Subject for Nothing {
    async fn open(_: Shape) -> Result<Self> {
        Ok(Self)
    }

    async fn operate(&self, shape: Shape) -> Result {
        hold!(self, shape)
    }
}

impl Subject for Semaphore {
    async fn open(shape: Shape) -> Result<Self> {
        Ok(Self::new(shape.size))
    }

    async fn operate(&self, shape: Shape) -> Result {
        hold!(self.acquire().await?, shape)
    }
}
