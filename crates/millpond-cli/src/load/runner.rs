//! Drives requests through one pool and times them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use millpond::{Error, ErrorKind, Stats};
use tokio::task::JoinSet;

use super::arrivals;
use super::plan::{Length, Pace, Plan};
use super::report::Run;
use super::tally::Tally;
use super::workload::Target;

const REDRAW: Duration = Duration::from_millis(100);
const BAR_STEPS: u64 = 1000;
/// Bounds memory when requests arrive faster than they end.
const MOST_UNDER_WAY: usize = 10_000;

/// The run at one pool size.
pub struct Job {
    target: Target,
    plan: Plan,
    pool_size: usize,
    before: Stats,
    start: Instant,
    claimed: AtomicU64,
    /// Shed before they reached the pool, so left out of its means.
    unsent: AtomicU64,
    tally: Tally,
}

impl Job {
    /// Starts the clock.
    pub fn new(target: &Target, plan: Plan, pool_size: usize) -> Arc<Self> {
        Arc::new(Self {
            target: target.clone(),
            plan,
            pool_size,
            before: target.stats(),
            tally: Tally::new(),
            claimed: AtomicU64::new(0),
            unsent: AtomicU64::new(0),
            start: Instant::now(),
        })
    }

    pub async fn run(self: &Arc<Self>) -> Result<()> {
        let bar = ProgressBar::new(BAR_STEPS)
            .with_style(ProgressStyle::with_template("pool size {prefix} {bar:30} {msg}")?)
            .with_prefix(self.pool_size.to_string())
            .with_finish(ProgressFinish::AndClear);
        let mut tasks = JoinSet::new();
        match self.plan.pace {
            Pace::Rate(rate) => drop(tasks.spawn(self.clone().dispatch(rate))),
            Pace::Concurrency(workers) => {
                (0..workers).for_each(|worker| drop(tasks.spawn(self.clone().work(worker))));
            }
        }
        let mut redraw = tokio::time::interval(REDRAW);
        loop {
            tokio::select! {
                _ = redraw.tick() => self.show_progress(&bar),
                task = tasks.join_next() => match task {
                    Some(ending) => ending??,
                    None => return Ok(()),
                },
            }
        }
    }

    async fn work(self: Arc<Self>, worker: usize) -> Result<()> {
        while self.claim_request() {
            // A request that is refused outright never yields, and would starve the other workers.
            if !self.send(worker, Instant::now()).await {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn dispatch(self: Arc<Self>, rate: f64) -> Result<()> {
        let mut arrivals = arrivals::start(rate, self.plan.length, self.start)?;
        let mut under_way = JoinSet::new();
        let mut number = 0_usize;
        while let Some(due) = arrivals.recv().await {
            number = number.wrapping_add(1);
            while let Some(ending) = under_way.try_join_next() {
                ending?;
            }
            if under_way.len() < MOST_UNDER_WAY {
                let job = self.clone();
                under_way.spawn(async move { job.send(number, due).await });
            } else {
                self.unsent.fetch_add(1, Relaxed);
                // Charged its whole deadline, or overload would improve the latencies.
                let message = format!("not sent: {MOST_UNDER_WAY} requests were under way");
                let latency = self.plan.deadline.unwrap_or_default();
                self.tally.record(number, latency, Err(Error::new(ErrorKind::Overloaded, message)));
            }
        }
        while let Some(ending) = under_way.join_next().await {
            ending?;
        }
        Ok(())
    }

    /// Sends one request, timed from when it was due, and says whether it succeeded.
    async fn send(&self, worker: usize, due: Instant) -> bool {
        let request = self.target.request();
        let outcome = match self.plan.deadline {
            None => request.await,
            Some(limit) => match tokio::time::timeout_at((due + limit).into(), request).await {
                Ok(outcome) if due.elapsed() <= limit => outcome,
                _ => Err(Error::new(
                    ErrorKind::DeadlineExceeded,
                    format!("no answer within the --deadline of {limit:?}"),
                )),
            },
        };
        let succeeded = outcome.is_ok();
        self.tally.record(worker, due.elapsed(), outcome);
        succeeded
    }

    fn claim_request(&self) -> bool {
        match self.plan.length {
            Length::Requests(count) => self.claimed.fetch_add(1, Relaxed) < count,
            Length::Time(time) => self.start.elapsed() < time,
        }
    }

    fn show_progress(&self, bar: &ProgressBar) {
        let requests = self.tally.requests();
        let share = match self.plan.length {
            Length::Requests(count) => requests as f64 / count as f64,
            Length::Time(time) => self.start.elapsed().div_duration_f64(time),
        };
        bar.set_position((share.min(1.0) * BAR_STEPS as f64) as u64);
        bar.set_message(format!("{requests} requests, {} failed", self.tally.errors()));
    }

    /// The figures up to now.
    pub fn results(&self) -> Run {
        let Self { tally, before, .. } = self;
        let seconds = self.start.elapsed().as_secs_f64();
        let after = self.target.stats();
        let (requests, errors) = (tally.requests(), tally.errors());
        let sent = requests.saturating_sub(self.unsent.load(Relaxed));
        let mean_ms = |total| millis(total) / sent.max(1) as f64;
        Run {
            pool_size: self.pool_size,
            partial: false,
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
        }
    }
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
