//! A pool's figures, and what can be read from them.

mod histogram;
mod holds;
mod interval;
#[cfg(feature = "prometheus")]
mod metrics;
mod source;
mod stats;
mod timing;
mod verdict;

use std::fmt;
use std::time::Duration;

pub use histogram::Histogram;
pub use holds::{Activity, Hold};
pub use interval::Interval;
#[cfg(feature = "prometheus")]
pub use metrics::Metrics;
pub(crate) use source::Observed;
pub use source::{PoolSet, StatsSource};
pub(crate) use stats::CloseReason;
pub use stats::{Closes, Stats};
pub(crate) use timing::Recorders;
pub use timing::Timing;
pub use verdict::{Diagnosis, Finding, diagnose};

/// A time to two or three figures, as in `43s`, `1.2s` and `250ms`.
pub(crate) struct Brief(pub Duration);

impl fmt::Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs_f64();
        let (scale, unit) = match seconds {
            1.0.. => (1.0, "s"),
            0.001.. => (1e3, "ms"),
            _ => (1e6, "µs"),
        };
        let amount = seconds * scale;
        let shown = if amount < 10.0 { (amount * 10.0).round() / 10.0 } else { amount.round() };
        write!(f, "{shown}{unit}")
    }
}

/// A span at `debug`. When another crate turns tracing's `log` feature on, `debug_span!` alone works
/// out its fields even though nobody listens.
macro_rules! quiet_span {
    ($($span:tt)+) => {
        if tracing::level_filters::LevelFilter::current() >= tracing::Level::DEBUG {
            tracing::debug_span!($($span)+)
        } else {
            tracing::Span::none()
        }
    };
}
pub(crate) use quiet_span;
