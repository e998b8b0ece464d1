//! Counts of times, in fixed buckets.

use std::time::Duration;

/// The upper bounds of all buckets but the last, in microseconds.
const BOUNDS: [u64; 17] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

/// How many times fell in each of a fixed set of ranges, from 100 µs to 30 s.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Histogram {
    sum: Duration,
    counts: [u64; Self::BUCKETS],
}

impl Histogram {
    pub(crate) const BUCKETS: usize = BOUNDS.len() + 1;

    #[inline]
    pub(crate) fn bucket_of(nanos: u64) -> usize {
        BOUNDS.iter().position(|bound| nanos <= bound * 1000).unwrap_or(BOUNDS.len())
    }

    pub(crate) fn record(&mut self, nanos: u64) {
        self.sum += Duration::from_nanos(nanos);
        self.counts[Self::bucket_of(nanos)] += 1;
    }

    pub(crate) fn absorb(&mut self, nanos: u64, counts: impl Iterator<Item = u64>) {
        self.sum += Duration::from_nanos(nanos);
        self.counts.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }

    /// How many times were recorded.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their total.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bucket's upper bound and its own count. The last bound is `Duration::MAX`.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS.into_iter().map(Duration::from_micros).chain([Duration::MAX]).zip(self.counts)
    }
}
