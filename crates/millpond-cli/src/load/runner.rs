//! Drives requests through one pool and times them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::task::JoinSet;

use super::report::Run;
use super::tally::Tally;
use super::workload::Target;

const REDRAW: Duration = Duration::from_millis(100);
const BAR_STEPS: u64 = 1000;

#[derive(Clone, Copy)]
pub struct Plan {
    pub concurrency: usize,
    pub length: Length,
}

#[derive(Clone, Copy)]
pub enum Length {
    Requests(u64),
    /// No request starts after this time. Those under way are awaited and counted.
    Time(Duration),
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "concurrency {}, ", self.concurrency)?;
        match self.length {
            Length::Requests(count) => write!(f, "{count} requests"),
            Length::Time(time) => write!(f, "{}", humantime::format_duration(time)),
        }
    }
}

/// What the workers of one run share.
struct Job {
    target: Target,
    length: Length,
    start: Instant,
    claimed: AtomicU64,
    tally: Tally,
}

impl Job {
    async fn work(self: Arc<Self>, worker: usize) {
        while self.claim_request() {
            let sent = Instant::now();
            let outcome = self.target.request().await;
            let failed = outcome.is_err();
            self.tally.record(worker, sent.elapsed(), outcome);
            // A request that is refused outright never yields, and would starve the other workers.
            if failed {
                tokio::task::yield_now().await;
            }
        }
    }

    fn claim_request(&self) -> bool {
        match self.length {
            Length::Requests(count) => self.claimed.fetch_add(1, Relaxed) < count,
            Length::Time(time) => self.start.elapsed() < time,
        }
    }

    fn show_progress(&self, bar: &ProgressBar) {
        let requests = self.tally.requests();
        let share = match self.length {
            Length::Requests(count) => requests as f64 / count as f64,
            Length::Time(time) => self.start.elapsed().div_duration_f64(time),
        };
        bar.set_position((share.min(1.0) * BAR_STEPS as f64) as u64);
        bar.set_message(format!("{requests} requests, {} failed", self.tally.errors()));
    }
}

pub async fn measure(target: &Target, plan: Plan, pool_size: usize) -> Result<Run> {
    let bar = ProgressBar::new(BAR_STEPS)
        .with_style(ProgressStyle::with_template("pool size {prefix} {bar:30} {msg}")?)
        .with_prefix(pool_size.to_string())
        .with_finish(ProgressFinish::AndClear);
    let before = target.stats();
    let job = Arc::new(Job {
        target: target.clone(),
        length: plan.length,
        tally: Tally::new(),
        claimed: AtomicU64::new(0),
        start: Instant::now(),
    });

    let mut workers: JoinSet<()> = (0..plan.concurrency).map(|n| job.clone().work(n)).collect();
    let mut redraw = tokio::time::interval(REDRAW);
    loop {
        tokio::select! {
            _ = redraw.tick() => job.show_progress(&bar),
            worker = workers.join_next() => match worker {
                Some(ending) => ending?,
                None => break,
            },
        }
    }
    let seconds = job.start.elapsed().as_secs_f64();

    let after = target.stats();
    let tally = &job.tally;
    let (requests, errors) = (tally.requests(), tally.errors());
    let mean_ms = |total| millis(total) / requests.max(1) as f64;
    Ok(Run {
        pool_size,
        requests,
        errors,
        seconds,
        throughput: requests.saturating_sub(errors) as f64 / seconds,
        p50_ms: millis(tally.latency_at(0.5)),
        p99_ms: millis(tally.latency_at(0.99)),
        mean_waiting_ms: mean_ms(
            after.empty_acquire_time.saturating_sub(before.empty_acquire_time),
        ),
        mean_running_ms: mean_ms(after.hold_time.saturating_sub(before.hold_time)),
        wait_count: after.wait_count.saturating_sub(before.wait_count),
        wait_seconds: after.wait_time.saturating_sub(before.wait_time).as_secs_f64(),
        first_error: tally.first_error(),
    })
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
