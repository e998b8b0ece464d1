//! How fast requests are sent at each pool size, and for how long.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Plan {
    pub pace: Pace,
    pub length: Length,
    pub deadline: Option<Duration>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Workers, each of which sends a request when its last one ends.
    Concurrency(usize),
    /// Poisson arrivals a second.
    Rate(f64),
}

#[derive(Clone, Copy)]
pub enum Length {
    Requests(u64),
    /// No request starts after this time. Those under way are awaited and counted.
    Time(Duration),
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pace {
            Pace::Concurrency(workers) => write!(f, "concurrency {workers}, ")?,
            Pace::Rate(rate) => write!(f, "{rate} requests a second, ")?,
        }
        if let Some(deadline) = self.deadline {
            write!(f, "deadline {deadline:?}, ")?;
        }
        match self.length {
            Length::Requests(count) => write!(f, "{count} requests"),
            Length::Time(time) => write!(f, "{}", humantime::format_duration(time)),
        }
    }
}
