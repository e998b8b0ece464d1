#![doc = include_str!("../README.md")]

use std::time::Duration;

use bb8::ManageConnection;
use millpond::{Condition, Manager, Pool, PoolBuilder};

/// A manager's check may be more than the bare round trip that the pool's default allows for.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Starts to describe a pool of `manager`'s connections, which are checked before every lease.
pub fn builder<M: ManageConnection>(manager: M) -> PoolBuilder<Bb8<M>> {
    Pool::builder(Bb8(manager)).ping_after_idle(Duration::ZERO).ping_timeout(CHECK_TIMEOUT)
}

/// A bb8 manager as a millpond [`Manager`]. [`builder`] makes one.
pub struct Bb8<M>(M);

impl<M> Bb8<M> {
    /// The bb8 manager.
    pub fn inner(&self) -> &M {
        &self.0
    }
}

impl<M: ManageConnection> Manager for Bb8<M> {
    type Connection = M::Connection;
    /// The `Debug` text of the manager's error, which is all that bb8 asks of it.
    type Error = String;

    async fn connect(&self) -> Result<M::Connection, String> {
        self.0.connect().await.map_err(|error| format!("{error:?}"))
    }

    fn condition(&self, connection: &mut M::Connection) -> Condition {
        if self.is_alive(connection) { Condition::Clean } else { Condition::Broken }
    }

    fn is_alive(&self, connection: &mut M::Connection) -> bool {
        !self.0.has_broken(connection)
    }

    async fn ping(&self, connection: &mut M::Connection) -> Result<(), String> {
        self.0.is_valid(connection).await.map_err(|error| format!("{error:?}"))
    }
}
