//! Who holds the connections, and who seems to have forgotten one.

use std::fmt;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task;

use super::Manager;
use super::clock::{NEVER, nanos};
use super::meter::Meter;
use super::shared::Shared;

/// What a borrower is doing with its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[repr(u8)]
pub enum Activity {
    /// The pool cannot see: it is not an SQL pool, or the raw connection is being used.
    #[default]
    Held,
    /// Nothing.
    Idle,
    /// Nothing, with a transaction open.
    IdleInTransaction,
    /// Running a statement.
    Running,
    /// Holding a stream with rows unread.
    Streaming,
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Held => "held",
            Self::Idle => "running nothing",
            Self::IdleInTransaction => "idle in a transaction",
            Self::Running => "running a statement",
            Self::Streaming => "in a stream with rows unread",
        })
    }
}

/// One present lease.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// The line that acquired it.
    pub site: &'static Location<'static>,
    /// How long it has been held.
    pub age: Duration,
    /// What it is doing,
    pub activity: Activity,
    /// and for how long.
    pub activity_age: Duration,
    /// Whether it is exempt from leak reports.
    pub long_lived: bool,
    pub(super) task: Option<task::Id>,
}

impl Holder {
    fn of(meter: &Meter, now: u64) -> Option<Self> {
        let since = |start: u64| Duration::from_nanos(now.saturating_sub(start));
        Some(Self {
            site: meter.site.load()?,
            age: since(meter.leased_at.get()),
            activity: meter.activity.load(),
            activity_age: since(meter.activity_since.get()),
            long_lived: meter.long_lived.load(Relaxed),
            task: meter.task.load(),
        })
    }
}

impl<M: Manager> Shared<M> {
    pub fn holders(&self, now: u64) -> Vec<Holder> {
        let state = self.state();
        let mut holders: Vec<_> = state.meters.iter().filter_map(|m| Holder::of(m, now)).collect();
        drop(state);
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.age));
        holders
    }
}

/// Warns once for each lease that goes unused past `leak_threshold`.
#[derive(Default)]
pub(super) struct LeakWatch {
    /// For each slot, the start of the lease last reported.
    reported: Vec<Option<u64>>,
}

impl LeakWatch {
    /// Returns when to look again.
    pub fn look<M: Manager>(&mut self, shared: &Shared<M>) -> u64 {
        let now = shared.clock.now();
        let state = shared.state();
        let Some(threshold) = state.settings.leak_threshold.filter(|_| state.serving > 0) else {
            return NEVER;
        };
        self.reported.resize(state.meters.len(), None);
        let mut next = threshold;
        let mut leaks = Vec::new();
        for (meter, reported) in state.meters.iter().zip(&mut self.reported) {
            let lease = Some(meter.leased_at.get());
            let Some(holder) = Holder::of(meter, now) else { continue };
            if holder.long_lived || holder.activity == Activity::Running || *reported == lease {
                continue;
            }
            if holder.activity_age < threshold {
                next = next.min(threshold - holder.activity_age);
            } else {
                *reported = lease;
                leaks.push((state.settings.name.clone(), holder));
            }
        }
        drop(state);
        for (pool, Holder { site, age, activity, activity_age, .. }) in leaks {
            let site = format!("{}:{}", site.file(), site.line());
            tracing::warn!(
                pool,
                site,
                "the connection acquired at {site} {age:.1?} ago may have leaked: {activity} for {activity_age:.1?}"
            );
        }
        now.saturating_add(nanos(next))
    }
}
