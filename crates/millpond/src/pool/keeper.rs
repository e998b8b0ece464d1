//! The pool's one lasting task. It carries out the policy and times the waiters out, so that no
//! caller needs a timer.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Manager;
use super::clock::nanos;
use super::entry::Claim;
use super::holders::LeakWatch;
use super::policy::{Chore, Idle, Snapshot, plan};
use super::shared::{Shared, State};
use super::upkeep::connect;
use crate::error::Error;
use crate::exchange::Refusal;
use crate::observe::CloseReason;

impl<M: Manager> Shared<M> {
    /// Starts the keeper on the caller's runtime, unless it is running.
    #[inline]
    pub fn start_keeper(self: &Arc<Self>) {
        if !self.hot.keeper_running.load(Acquire) {
            self.spawn_keeper();
        }
    }

    /// Starts on `min_size`, if there is a runtime. Otherwise the first acquire will.
    pub fn start_filling(self: &Arc<Self>) {
        let wanted = self.state().settings.min_size > 0;
        if wanted && Handle::try_current().is_ok() {
            self.start_keeper();
        }
    }

    #[cold]
    fn spawn_keeper(self: &Arc<Self>) {
        match Handle::try_current() {
            Err(_) => self.refuse_all("a pool needs a tokio runtime"),
            Ok(_) if self.state().closed || self.hot.keeper_running.swap(true, AcqRel) => {}
            Ok(runtime) => drop(runtime.spawn(Keeper { shared: self.clone() }.run())),
        }
    }

    fn refuse_all(&self, why: &str) {
        let now = self.clock.now();
        self.state().connect_error = Some((Error::misuse(why), now));
        self.exchange.refuse(u64::MAX, Refusal::Hopeless, now);
    }
}

struct Keeper<M: Manager> {
    shared: Arc<Shared<M>>,
}

impl<M: Manager> Keeper<M> {
    async fn run(self) {
        // Owned here, so that closing the pool stops the connects in progress.
        let mut connects = JoinSet::new();
        let mut leaks = LeakWatch::default();
        // Panics now, before any connect, on a runtime that has no timers.
        drop(tokio::time::sleep(Duration::ZERO));
        while let Some(wake_at) = self.tend(&mut connects) {
            let wake_at = wake_at.min(leaks.look(&self.shared));
            let pause = Duration::from_nanos(wake_at.saturating_sub(self.shared.clock.now()));
            // Even a pause of zero waits for the timer's next tick, so this loop cannot spin.
            let pause = pause.max(Duration::from_nanos(1));
            let _ = timeout(pause, self.shared.wake_keeper.notified()).await;
            while connects.try_join_next().is_some() {}
        }
    }

    /// One round. Returns when the next is due, or `None` once the pool is closed.
    fn tend(&self, connects: &mut JoinSet<()>) -> Option<u64> {
        let shared = &self.shared;
        shared.clock.notice_pause();
        let now = shared.clock.now();
        let patience = nanos(shared.state().settings.acquire_timeout);
        if let Some(cutoff) = now.checked_sub(patience) {
            shared.exchange.refuse(cutoff, Refusal::TimedOut, now);
        }
        shared.exchange.trim();

        let mut state = shared.state();
        if state.closed {
            return None;
        }
        // Raised before the waiters are counted, so that one who is not counted wakes us again.
        if state.occupied() < state.settings.max_size
            && state.connecting < state.settings.max_connecting
        {
            shared.hot.can_grow.store(true, Relaxed);
        }
        let plan = plan(self.snapshot(&state, now), &state.settings, now);
        shared.hot.can_grow.store(plan.can_grow, Relaxed);
        if plan.open > 0 {
            state.backoff.attempted(now);
        }
        let claims: Vec<_> =
            (0..plan.open).map(|_| Claim::new(shared, &mut state, Handle::current())).collect();
        drop(state);

        for claim in claims {
            connects.spawn(connect(claim));
        }
        for (seen, chore) in plan.chores {
            let Some(entry) = shared.exchange.take_from(seen.slot) else { continue };
            let used_since = entry.claim.home.meter.returned_at.get() != seen.returned_at;
            match chore {
                Chore::Close(CloseReason::IdleTime) if used_since => entry.shelve(),
                Chore::Close(reason) => entry.retire(reason),
                Chore::Ping => entry.ping(),
            }
        }
        Some(plan.wake_at)
    }

    fn snapshot(&self, state: &State, now: u64) -> Snapshot {
        let (hot, exchange) = (&self.shared.hot, &self.shared.exchange);
        let queue = exchange.summary(now);
        let mut pool = Snapshot {
            serving: state.serving,
            connecting: state.connecting,
            closing: state.closing,
            waiting: queue.waiting,
            oldest_wait: queue.oldest_since,
            backoff: state.backoff,
            ..Snapshot::default()
        };
        for (slot, meter) in state.meters.iter().enumerate().filter(|(_, m)| m.open.load(Relaxed)) {
            let expiry = meter.expiry(hot.lifetime.load(Relaxed), hot.jitter.load(Relaxed));
            if exchange.is_idle(slot) {
                pool.idle.push(Idle {
                    slot,
                    returned_at: meter.returned_at.get(),
                    verified_at: meter.verified_at.get(),
                    expiry,
                    retired: meter.generation.get() != hot.generation.load(Relaxed),
                    in_doubt: meter.deaths_seen.get() != hot.deaths.load(Relaxed),
                });
            } else if expiry > now {
                pool.busy_expiry = Some(pool.busy_expiry.map_or(expiry, |other| other.min(expiry)));
            }
        }
        pool
    }
}

/// The keeper ends with the pool, or with its runtime. In the second case the connections go too,
/// since that runtime drove them, and the next waiter starts a keeper on its own.
impl<M: Manager> Drop for Keeper<M> {
    fn drop(&mut self) {
        let shared = &self.shared;
        shared.retire_all();
        if std::thread::panicking() {
            shared.refuse_all("a pool needs a tokio runtime with timers enabled");
        }
        shared.hot.keeper_running.store(false, Release);
        while let Some(entry) = shared.take_idle() {
            entry.retire(CloseReason::Retired);
        }
        shared.exchange.wake_all();
    }
}
