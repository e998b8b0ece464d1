//! Waiting in a pool whose callers arrive at random and hold for exponentially distributed times.

use std::time::Duration;

use serde::Serialize;

#[derive(Serialize)]
pub struct Waiting {
    pub size: u64,
    pub utilisation: f64,
    pub wait_chance: f64,
    /// `None` if the queue grows without end.
    pub p99_wait_ms: Option<f64>,
}

/// `load` is how many connections are in use on average.
pub fn waiting(size: u64, load: f64, hold: Duration) -> Waiting {
    let (utilisation, spare) = (load / size as f64, size as f64 - load);
    if spare <= 0.0 {
        return Waiting { size, utilisation, wait_chance: 1.0, p99_wait_ms: None };
    }
    // Erlang B by its recurrence, which has no factorial to overflow, and C from that.
    let blocking = (1..=size).fold(1.0, |b, n| load * b / (n as f64 + load * b));
    let wait_chance = blocking / (1.0 - utilisation * (1.0 - blocking));
    // The chance of waiting longer than t is wait_chance * exp(-spare * t / hold).
    let holds = (wait_chance / 0.01).ln().max(0.0) / spare;
    Waiting { size, utilisation, wait_chance, p99_wait_ms: Some(holds * hold.as_secs_f64() * 1e3) }
}
