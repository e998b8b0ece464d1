#![doc = include_str!("../README.md")]

use std::fmt::Debug;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool::managed::{self, Metrics};
use millpond::{Condition, Manager, Pool, PoolBuilder};

/// Recycling may be more than the bare round trip that the pool's default allows for.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts to describe a pool of `manager`'s objects, which are recycled after and before every
/// lease.
pub fn builder<M>(manager: M) -> PoolBuilder<Deadpool<M>>
where
    M: managed::Manager<Error: Debug> + 'static,
{
    Pool::builder(Deadpool(Arc::new(manager)))
        .ping_after_idle(Duration::ZERO)
        .ping_timeout(CHECK_TIMEOUT)
}

/// A deadpool manager as a millpond [`Manager`]. [`builder`] makes one.
pub struct Deadpool<M>(Arc<M>);

impl<M> Deadpool<M> {
    /// The deadpool manager.
    pub fn inner(&self) -> &M {
        &self.0
    }
}

impl<M: managed::Manager<Error: Debug> + 'static> Manager for Deadpool<M> {
    type Connection = Object<M>;
    /// The `Debug` text of the manager's error, which need not implement `Error`.
    type Error = String;

    async fn connect(&self) -> Result<Object<M>, String> {
        let inner = self.0.create().await.map_err(|error| format!("{error:?}"))?;
        Ok(Object { inner: Some(inner), metrics: Metrics::default(), manager: self.0.clone() })
    }

    // `recycle` may be what cleans, and no setting for pings should be able to turn that off.
    fn condition(&self, _object: &mut Object<M>) -> Condition {
        Condition::Dirty
    }

    async fn clean(&self, object: &mut Object<M>) -> Result<bool, String> {
        self.ping(object).await?;
        // Managers read these as the number of uses and the time of the last, so pings leave them.
        object.metrics.recycle_count += 1;
        object.metrics.recycled = Some(Instant::now());
        Ok(true)
    }

    async fn ping(&self, object: &mut Object<M>) -> Result<(), String> {
        let metrics = object.metrics;
        self.0.recycle(object, &metrics).await.map_err(|error| format!("{error:?}"))
    }
}

/// What the manager created, which it derefs to. However it leaves the pool, the manager's `detach`
/// is called once: when it is dropped or [taken](Self::take).
pub struct Object<M: managed::Manager> {
    /// `None` only while the object is being consumed.
    inner: Option<M::Type>,
    metrics: Metrics,
    manager: Arc<M>,
}

const PRESENT: &str = "an object has its content until it is consumed";

// These take no `self`, so that they hide no method of the content.
impl<M: managed::Manager> Object<M> {
    /// When it was created, how many of its leases have ended, and when the last did.
    pub fn metrics(this: &Self) -> &Metrics {
        &this.metrics
    }

    /// Gives the content of an object from [`Lease::detach`](millpond::Lease::detach).
    pub fn take(mut this: Self) -> M::Type {
        Self::detach(&mut this).expect(PRESENT)
    }

    fn detach(this: &mut Self) -> Option<M::Type> {
        let mut inner = this.inner.take()?;
        this.manager.detach(&mut inner);
        Some(inner)
    }
}

impl<M: managed::Manager> Drop for Object<M> {
    fn drop(&mut self) {
        Self::detach(self);
    }
}

impl<M: managed::Manager> Deref for Object<M> {
    type Target = M::Type;

    fn deref(&self) -> &M::Type {
        self.inner.as_ref().expect(PRESENT)
    }
}

impl<M: managed::Manager> DerefMut for Object<M> {
    fn deref_mut(&mut self) -> &mut M::Type {
        self.inner.as_mut().expect(PRESENT)
    }
}
