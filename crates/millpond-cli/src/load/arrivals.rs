//! The times at which requests are due, whatever has become of earlier ones.

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::plan::Length;

/// Every pool size meets the same arrivals, so that chance does not tell them apart.
const SEED: u64 = 1;
const BACKLOG: usize = 1024;

/// Sends each time once it has come. A thread does so, since tokio's timer would add a millisecond
/// to every latency.
pub fn start(rate: f64, length: Length, start: Instant) -> io::Result<mpsc::Receiver<Instant>> {
    let (sender, receiver) = mpsc::channel(BACKLOG);
    let sleep_to = move |offset: Duration| {
        std::thread::sleep(offset.saturating_sub(start.elapsed()));
    };
    let (count, end) = match length {
        Length::Requests(count) => (count, None),
        Length::Time(time) => (u64::MAX, Some(time)),
    };
    std::thread::Builder::new().spawn(move || {
        for (_, offset) in (0..count).zip(poisson(rate)) {
            if let Some(end) = end.filter(|&end| offset >= end) {
                return sleep_to(end);
            }
            sleep_to(offset);
            if sender.blocking_send(start + offset).is_err() {
                return;
            }
        }
    })?;
    Ok(receiver)
}

/// The first is at once, so that even a short run has a request.
fn poisson(rate: f64) -> impl Iterator<Item = Duration> {
    let mut random = fastrand::Rng::with_seed(SEED);
    std::iter::successors(Some(Duration::ZERO), move |last| {
        let gap = -(1.0 - random.f64()).ln() / rate;
        last.checked_add(Duration::try_from_secs_f64(gap).ok()?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_exponential_at_the_rate() {
        let times: Vec<_> = poisson(1000.0).take(100_001).collect();
        assert!((98.0..102.0).contains(&times[100_000].as_secs_f64()));
        // A share of 1/e is longer than the mean.
        let long = times.windows(2).filter(|pair| pair[1] - pair[0] > Duration::from_millis(1));
        assert!((36_000..37_600).contains(&long.count()));
    }
}
