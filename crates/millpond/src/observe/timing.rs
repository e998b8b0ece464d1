//! Single times, for exporters that keep histograms of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::time::Duration;

/// What a time given to [`StatsSource::on_timing`](super::StatsSource::on_timing) measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// A successful acquire.
    Acquire,
    /// A finished lease.
    Hold,
    /// A successful connect.
    Connect,
}

pub(crate) type Recorder = Box<dyn Fn(Timing, Duration) + Send + Sync>;

/// A pool's recorders. With none, a time costs one branch.
#[derive(Default)]
pub(crate) struct Recorders(OnceLock<Box<boxcar::Vec<Recorder>>>);

impl Recorders {
    pub fn add(&self, recorder: Recorder) {
        self.0.get_or_init(Box::default).push(recorder);
    }

    #[inline]
    pub fn record(&self, timing: Timing, from: u64, to: u64) {
        if let Some(recorders) = self.0.get() {
            tell(recorders, timing, to.saturating_sub(from));
        }
    }
}

#[cold]
fn tell(recorders: &boxcar::Vec<Recorder>, timing: Timing, nanos: u64) {
    for (_, recorder) in recorders {
        // A fault in an exporter must not cost a connection.
        let _ = catch_unwind(AssertUnwindSafe(|| recorder(timing, Duration::from_nanos(nanos))));
    }
}
