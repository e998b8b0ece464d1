//! One writer and many readers, for a database that allows no more.
//!
//! The connections are all alike. A borrower first takes a turn in its lane, and the lanes add up
//! to `max_size`, so the writer never waits for a reader. Each lane is a pool of bare turns, which
//! gives it the same queue, timeouts and diagnosis as any other.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::poll_immediate;
use tokio::task::coop;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::observe::Stats;
use crate::pool::{Hooks, Lease, Manager, Pool, Settings, Site};

pub(super) struct Turns;

impl Manager for Turns {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> Result<(), Infallible> {
        Ok(())
    }
}

pub(super) type Turn = Lease<Turns>;

/// Whether a borrower might write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Access {
    pub fn of(read_only: bool) -> Self {
        if read_only { Self::Read } else { Self::Write }
    }
}

pub(super) struct Lanes {
    writer: Pool<Turns>,
    readers: Pool<Turns>,
    /// `max_size` is 1, so the writer serves all.
    single: AtomicBool,
}

impl Lanes {
    pub fn new(settings: &Settings) -> Self {
        let open = |access| Pool::new(Turns, lane_settings(settings, access), Hooks::default());
        let single = AtomicBool::new(settings.max_size == 1);
        Self { writer: open(Access::Write), readers: open(Access::Read), single }
    }

    pub fn lane(&self, access: Access) -> &Pool<Turns> {
        match access {
            Access::Read if !self.single.load(Relaxed) => &self.readers,
            _ => &self.writer,
        }
    }

    /// Takes a turn, and says for how long it had to queue, if at all.
    pub async fn enter(
        &self,
        access: Access,
        site: Site,
        deadline: Option<Instant>,
    ) -> Result<(Turn, Option<Duration>)> {
        // With budget in hand, only the queue can make the acquire wait.
        if !coop::has_budget_remaining() {
            coop::consume_budget().await;
        }
        let lane = self.lane(access);
        let mut turn = pin!(lane.acquire_by(site, deadline, None));
        let (turn, queued) = match poll_immediate(&mut turn).await {
            Some(turn) => (turn, None),
            None => {
                let since = Instant::now();
                (turn.await, Some(since.elapsed()))
            }
        };
        Ok((turn.map_err(|error| self.explain(lane, error, queued.is_some()))?, queued))
    }

    /// Says which lane the figures in a diagnosis are about.
    fn explain(&self, lane: &Pool<Turns>, error: Error, queued: bool) -> Error {
        let was_full = match error.kind() {
            ErrorKind::AcquireTimeout | ErrorKind::DeadlineExceeded => queued,
            kind => kind == ErrorKind::Overloaded,
        };
        if !was_full || self.single.load(Relaxed) {
            error
        } else if std::ptr::eq(lane, &self.writer) {
            error.context("SQLite has one writer at any max_size, and it is in use")
        } else {
            error.context("every SQLite reader is in use")
        }
    }

    pub fn follow(&self, settings: &Settings) -> Result<()> {
        self.single.store(settings.max_size == 1, Relaxed);
        self.writer.reconfigure(|lane| *lane = lane_settings(settings, Access::Write))?;
        self.readers.reconfigure(|lane| *lane = lane_settings(settings, Access::Read))
    }

    /// Refuses the waiters. The pool of connections reports the leases that are still out.
    pub async fn shut(&self) {
        for lane in [&self.writer, &self.readers] {
            let _ = lane.close(Duration::ZERO).await;
        }
    }

    /// Adds the waiting in the lanes to the stats of the pool of connections.
    pub fn add_waits_to(&self, stats: &mut Stats) {
        for lane in [self.writer.stats(), self.readers.stats()] {
            stats.waiting += lane.waiting;
            stats.longest_wait = stats.longest_wait.max(lane.longest_wait);
            stats.newest_first |= lane.newest_first;
            stats.empty_acquires += lane.empty_acquires;
            stats.empty_acquire_time += lane.empty_acquire_time;
            stats.wait_count += lane.wait_count;
            stats.wait_time += lane.wait_time;
            stats.cancelled += lane.cancelled;
            stats.timeouts += lane.timeouts;
            stats.refused += lane.refused;
        }
    }
}

fn lane_settings(pool: &Settings, access: Access) -> Settings {
    let size = match access {
        Access::Write => 1,
        Access::Read => pool.max_size.saturating_sub(1).max(1),
    };
    Settings {
        max_size: size,
        min_size: 1,
        min_idle: 0,
        max_idle: None,
        max_connecting: size,
        max_lifetime: None,
        idle_timeout: None,
        health_check_period: Duration::MAX,
        ping_after_idle: Duration::MAX,
        leak_threshold: None,
        ..pool.clone()
    }
}
