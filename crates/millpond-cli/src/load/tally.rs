//! Counts requests in memory that does not grow with their number.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use hdrhistogram::Histogram;

/// Enough that workers seldom meet at a lock; a histogram for each would be too much memory.
const SHARDS: usize = 32;
const SIGNIFICANT_DIGITS: u8 = 3;

pub struct Tally {
    shards: [Mutex<Histogram<u64>>; SHARDS],
    errors: AtomicU64,
    first_error: OnceLock<String>,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            shards: std::array::from_fn(|_| Mutex::new(histogram())),
            errors: AtomicU64::new(0),
            first_error: OnceLock::new(),
        }
    }

    pub fn record(&self, worker: usize, latency: Duration, outcome: millpond::Result<()>) {
        let nanos = u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX);
        // The histogram grows to fit any time under a century.
        let _ = lock(&self.shards[worker % SHARDS]).record(nanos);
        if let Err(error) = outcome {
            self.errors.fetch_add(1, Relaxed);
            self.first_error.get_or_init(|| error.to_string());
        }
    }

    pub fn requests(&self) -> u64 {
        self.shards.iter().map(|shard| lock(shard).len()).sum()
    }

    pub fn errors(&self) -> u64 {
        self.errors.load(Relaxed)
    }

    pub fn first_error(&self) -> Option<String> {
        self.first_error.get().cloned()
    }

    /// Over failed requests too, or timeouts would improve the figures.
    pub fn latency_at(&self, quantile: f64) -> Duration {
        let merged = self.shards.iter().fold(histogram(), |sum, shard| sum + &*lock(shard));
        Duration::from_nanos(merged.value_at_quantile(quantile))
    }
}

fn histogram() -> Histogram<u64> {
    Histogram::new(SIGNIFICANT_DIGITS).expect("up to 5 digits are supported")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use millpond::{Error, ErrorKind};

    use super::*;

    #[test]
    fn quantiles_span_all_workers_and_include_failures() {
        let tally = Tally::new();
        for n in 1..=100 {
            let failure = Error::new(ErrorKind::AcquireTimeout, format!("request {n}"));
            let outcome = if n > 90 { Err(failure) } else { Ok(()) };
            tally.record(n, Duration::from_secs(n as u64), outcome);
        }
        assert_eq!((tally.requests(), tally.errors()), (100, 10));
        assert_eq!(tally.first_error().as_deref(), Some("request 91"));
        assert_eq!((tally.latency_at(0.5).as_secs(), tally.latency_at(0.99).as_secs()), (50, 99));
    }
}
