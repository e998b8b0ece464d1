//! The results, the size that they suggest, and their text form.

use std::fmt;

use serde::Serialize;

use super::plan::Pace;
use crate::output::printable;

/// Throughput this close to the best counts as having stopped growing; closer is mostly noise.
const PLATEAU_PERCENT: f64 = 10.0;
/// At a fixed rate all sizes that keep up have the same throughput, so P99 decides among them.
const P99_FACTOR: f64 = 2.0;

/// The measurements at one pool size. The field names are those of the JSON output.
#[derive(Default, Serialize)]
pub struct Run {
    pub pool_size: usize,
    pub requests: u64,
    pub errors: u64,
    pub seconds: f64,
    /// Successful requests a second.
    pub throughput: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub mean_waiting_ms: f64,
    pub mean_running_ms: f64,
    pub wait_count: u64,
    pub wait_seconds: f64,
    pub first_error: Option<String>,
    /// Cut short by Ctrl-C.
    pub partial: bool,
}

/// A pool size that was not tried.
#[derive(Serialize)]
pub struct Skipped {
    pub pool_size: usize,
    pub reason: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stopped short of pool size {}: {}.", self.pool_size, self.reason)
    }
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pace: Pace,
    pub runs: Vec<Run>,
    skipped: Vec<Skipped>,
    pub recommended_pool_size: Option<usize>,
}

type Column = (&'static str, fn(&Run) -> String);

pub const COLUMNS: [Column; 10] = [
    ("pool size", |run| run.pool_size.to_string()),
    ("requests", |run| run.requests.to_string()),
    ("errors", |run| run.errors.to_string()),
    ("req/s", |run| three_digits(run.throughput)),
    ("P50", |run| time(run.p50_ms)),
    ("P99", |run| time(run.p99_ms)),
    ("waiting", |run| time(run.mean_waiting_ms)),
    ("running", |run| time(run.mean_running_ms)),
    ("waits", |run| run.wait_count.to_string()),
    ("total wait", |run| time(run.wait_seconds * 1e3)),
];

impl Report {
    pub fn new(pace: Pace, runs: Vec<Run>, skipped: Vec<Skipped>) -> Self {
        Self { pace, recommended_pool_size: recommend(&runs, pace), runs, skipped }
    }

    pub fn text(&self) -> String {
        [self.table(), vec![String::new()], self.notes(), vec![self.advice()]].concat().join("\n")
    }

    pub fn notes(&self) -> Vec<String> {
        let mut lines =
            vec!["Waiting (for a connection) and running (on it) are means per request.".into()];
        for Run { pool_size, first_error, partial, seconds, .. } in &self.runs {
            if let Some(error) = first_error {
                lines.push(format!("First error at pool size {pool_size}: {}", printable(error)));
            }
            if *partial {
                let time = time(seconds * 1e3);
                lines.push(format!("Pool size {pool_size} was interrupted after {time}."));
            }
        }
        lines.extend(self.skipped.iter().map(Skipped::to_string));
        lines
    }

    fn table(&self) -> Vec<String> {
        let mut lines = vec![Vec::new(); self.runs.len() + 1];
        for (title, cell) in COLUMNS {
            let cells: Vec<_> =
                [title.to_owned()].into_iter().chain(self.runs.iter().map(cell)).collect();
            let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                line.push(format!("{cell:>width$}"));
            }
        }
        lines.iter().map(|cells| cells.join("  ")).collect()
    }

    pub fn advice(&self) -> String {
        let Some(size) = self.recommended_pool_size else {
            return "No pool size is recommended, since none ran to its end without errors."
                .to_owned();
        };
        let reason = if let Pace::Rate(_) = self.pace {
            format!("the smallest without errors whose P99 is within {P99_FACTOR} times the best")
        } else if self.runs.iter().any(|run| run.pool_size > size && run.errors > 0) {
            format!("the smallest within {PLATEAU_PERCENT}% of the best run without errors")
        } else if matches!(self.pace, Pace::Concurrency(workers) if size >= workers) {
            "which gives every worker a connection; raise --concurrency to look further".to_owned()
        } else if self.runs.iter().all(|run| run.partial || run.pool_size <= size) {
            "the largest tried; a larger one may do better".to_owned()
        } else {
            format!("the smallest within {PLATEAU_PERCENT}% of the best throughput")
        };
        format!("Recommended pool size: {size}, {reason}.")
    }
}

fn recommend(runs: &[Run], pace: Pace) -> Option<usize> {
    let sound = runs.iter().filter(|run| run.requests > 0 && run.errors == 0 && !run.partial);
    if let Pace::Rate(_) = pace {
        let best = sound.clone().map(|run| run.p99_ms).fold(f64::INFINITY, f64::min);
        return sound.filter(|run| run.p99_ms <= best * P99_FACTOR).map(|run| run.pool_size).min();
    }
    let best = sound.clone().map(|run| run.throughput).fold(0.0, f64::max);
    let enough = best * (1.0 - PLATEAU_PERCENT / 100.0);
    sound.filter(|run| run.throughput >= enough).map(|run| run.pool_size).min()
}

fn time(millis: f64) -> String {
    match millis {
        0.0 => "0".to_owned(),
        ..1.0 => format!("{} µs", three_digits(millis * 1e3)),
        ..1000.0 => format!("{} ms", three_digits(millis)),
        _ => format!("{} s", three_digits(millis / 1e3)),
    }
}

fn three_digits(number: f64) -> String {
    let decimals = match number {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{number:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes pool size, throughput and errors.
    fn report(runs: &[(usize, f64, u64)]) -> Report {
        let run = |&(pool_size, throughput, errors)| Run {
            pool_size,
            throughput,
            errors,
            requests: 100,
            ..Run::default()
        };
        Report::new(Pace::Concurrency(32), runs.iter().map(run).collect(), Vec::new())
    }

    #[test]
    fn at_a_rate_p99_decides() {
        let run = |(pool_size, p99_ms)| Run { pool_size, p99_ms, requests: 9, ..Run::default() };
        let runs = [(2, 90.0), (4, 15.0), (8, 10.0)].map(run);
        assert_eq!(recommend(&runs, Pace::Rate(100.0)), Some(4));
    }

    #[test]
    fn recommends_the_start_of_the_plateau_in_any_order() {
        let report = report(&[(16, 400.0, 0), (1, 100.0, 0), (4, 380.0, 0), (64, 250.0, 0)]);
        assert_eq!(report.recommended_pool_size, Some(4));
    }

    #[test]
    fn never_recommends_a_size_that_had_errors() {
        assert_eq!(report(&[(1, 100.0, 0), (4, 400.0, 1)]).recommended_pool_size, Some(1));
        assert_eq!(report(&[(1, 100.0, 1)]).recommended_pool_size, None);
    }

    #[test]
    fn says_when_the_plateau_was_not_reached() {
        assert!(report(&[(1, 100.0, 0), (4, 400.0, 0)]).advice().contains("largest tried"));
        assert!(report(&[(1, 100.0, 0), (64, 900.0, 0)]).advice().contains("--concurrency"));
    }

    #[test]
    fn times_take_the_unit_that_fits() {
        let shown = [0.0, 0.0456, 51.23, 1640.0, 228_000.0].map(time);
        assert_eq!(shown, ["0", "45.6 µs", "51.2 ms", "1.64 s", "228 s"]);
    }
}
