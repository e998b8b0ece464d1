//! What happened between two snapshots.

use std::time::Duration;

use super::{Hold, Stats};

/// The difference of two [`Stats`], from [`Stats::since`]. A figure is `None` where its source
/// does not have it, so that one can also be filled in from another pool's metrics.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Interval {
    /// The time between the snapshots.
    pub elapsed: Duration,
    /// The most connections, at the end.
    pub max_size: usize,
    /// Connections leased at the end.
    pub in_use: usize,
    /// Callers in the queue at the end.
    pub waiting: Option<usize>,
    /// The [`Stats::long_holds`] at the end.
    pub long_holds: Vec<Hold>,
    /// Acquires that got a connection.
    pub acquires: Option<u64>,
    /// The time that those took.
    pub acquire_time: Option<Duration>,
    /// Acquires that queued with `max_size` reached.
    pub wait_count: u64,
    /// The time spent queued with `max_size` reached.
    pub wait_time: Duration,
    /// Waiters that were dropped, or whose own deadline passed.
    pub cancelled: Option<u64>,
    /// Acquires that timed out or were refused.
    pub failed: Option<u64>,
    /// Connections opened.
    pub connects: Option<u64>,
    /// Connects that failed.
    pub connect_failures: Option<u64>,
    /// Connections closed for the idle cap.
    pub closed_idle_cap: u64,
    /// Connections closed for their idle time.
    pub closed_idle_time: u64,
    /// Connections closed for their lifetime.
    pub closed_lifetime: u64,
    /// Connections that broke or were rejected.
    pub closed_unfit: u64,
    /// The time for which connections were leased.
    pub hold_time: Option<Duration>,
    /// The part of that spent running SQL.
    pub sql_time: Option<Duration>,
    /// Statements started.
    pub statements: Option<u64>,
}

impl Stats {
    /// What has happened since `earlier`. If that is from before the pool was reopened, it is all
    /// that has happened since the opening.
    #[must_use]
    pub fn since(&self, earlier: &Stats) -> Interval {
        let restarted = self.uptime < earlier.uptime || self.acquires < earlier.acquires;
        let opening = Stats::default();
        let earlier = if restarted { &opening } else { earlier };
        let count = |figure: fn(&Stats) -> u64| figure(self).saturating_sub(figure(earlier));
        let time = |figure: fn(&Stats) -> Duration| figure(self).saturating_sub(figure(earlier));
        Interval {
            elapsed: time(|s| s.uptime),
            max_size: self.max_size,
            in_use: self.in_use,
            waiting: Some(self.waiting),
            long_holds: self.long_holds.clone(),
            acquires: Some(count(|s| s.acquires)),
            acquire_time: Some(time(|s| s.acquire_time)),
            wait_count: count(|s| s.wait_count),
            wait_time: time(|s| s.wait_time),
            cancelled: Some(count(|s| s.cancelled)),
            failed: Some(count(|s| s.timeouts + s.refused)),
            connects: Some(count(|s| s.connects)),
            connect_failures: Some(count(|s| s.connect_failures)),
            closed_idle_cap: count(|s| s.closes_by_reason.idle_cap),
            closed_idle_time: count(|s| s.closes_by_reason.idle_time),
            closed_lifetime: count(|s| s.closes_by_reason.lifetime),
            closed_unfit: count(|s| s.closes_by_reason.broken + s.closes_by_reason.rejected),
            hold_time: Some(time(|s| s.hold_time)),
            sql_time: self.runs_sql.then(|| time(|s| s.sql_time)),
            statements: self.runs_sql.then(|| count(|s| s.statements)),
        }
    }
}

impl Interval {
    /// The share of callers' time that went on waiting at the cap, rather than on holding a
    /// connection.
    pub fn wait_share(&self) -> Option<f64> {
        let (waited, held) = (self.wait_time.as_secs_f64(), self.hold_time?.as_secs_f64());
        share(waited, waited + held)
    }

    /// The share of the time held that went on running SQL.
    pub fn sql_share(&self) -> Option<f64> {
        share(self.sql_time?.as_secs_f64(), self.hold_time?.as_secs_f64())
    }

    /// How long a successful acquire took on average.
    pub fn mean_acquire_time(&self) -> Option<Duration> {
        mean(self.acquire_time?, self.acquires?)
    }

    /// The share of acquires that ended with the caller giving up.
    pub fn cancel_rate(&self) -> Option<f64> {
        let cancelled = self.cancelled? as f64;
        share(cancelled, cancelled + self.acquires? as f64 + self.failed.unwrap_or(0) as f64)
    }
}

fn share(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| (part / whole).min(1.0))
}

pub(super) fn mean(total: Duration, count: u64) -> Option<Duration> {
    Duration::try_from_secs_f64(total.as_secs_f64() / count as f64).ok()
}
