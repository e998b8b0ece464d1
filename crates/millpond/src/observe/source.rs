//! Reading pools' figures without keeping the pools open.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::{Recorders, Stats, Timing};

/// The part of a pool that lives for as long as its handles do.
pub(crate) trait Observed: Send + Sync {
    fn stats(&self) -> Stats;
    fn recorders(&self) -> &Recorders;
}

/// A view of one pool's figures that does not keep the pool open. It is made `from` a reference to
/// any pool.
#[derive(Clone)]
pub struct StatsSource(pub(crate) Weak<dyn Observed>);

impl StatsSource {
    /// The pool's figures now, or `None` once its last handle is dropped.
    pub fn stats(&self) -> Option<Stats> {
        self.0.upgrade().map(|pool| pool.stats())
    }

    /// Gives `record` each time that goes into the pool's histograms from now on. It runs inside
    /// acquire and release, so it must be quick. The pool owns it, so it must not own the pool.
    pub fn on_timing(&self, record: impl Fn(Timing, Duration) + Send + Sync + 'static) {
        if let Some(pool) = self.0.upgrade() {
            pool.recorders().add(Box::new(record));
        }
    }
}

impl fmt::Debug for StatsSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stats() {
            Some(stats) => write!(f, "StatsSource({stats})"),
            None => f.write_str("StatsSource(dropped)"),
        }
    }
}

/// The pools that an exporter reports, each under a name of its own. It keeps none of them open.
/// Clones share one set.
#[derive(Clone, Debug, Default)]
pub struct PoolSet(Arc<Mutex<Vec<(String, StatsSource)>>>);

impl PoolSet {
    /// Adds a pool, and gives its name in the set. That is the name it has now, with `#2`, `#3` and
    /// so on if another has taken it. Gives `None` if the pool is in the set already, or is gone.
    pub fn add(&self, pool: impl Into<StatsSource>) -> Option<String> {
        let pool = pool.into();
        let wanted = pool.stats()?.name;
        let mut members = self.members();
        if members.iter().any(|(_, member)| member.0.ptr_eq(&pool.0)) {
            return None;
        }
        let numbered = (2..).map(|number| format!("{wanted}#{number}"));
        let mut names = [wanted.clone()].into_iter().chain(numbered);
        let name = names.find(|name| members.iter().all(|(taken, _)| taken != name))?;
        members.push((name.clone(), pool));
        Some(name)
    }

    /// The figures of each pool that still has a handle, under its name in the set.
    pub fn stats(&self) -> Vec<Stats> {
        let members = self.members().clone();
        let named = |(name, pool): (String, StatsSource)| Some(Stats { name, ..pool.stats()? });
        members.into_iter().filter_map(named).collect()
    }

    fn members(&self) -> MutexGuard<'_, Vec<(String, StatsSource)>> {
        let mut members = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        members.retain(|(_, pool)| pool.0.strong_count() > 0);
        members
    }
}
