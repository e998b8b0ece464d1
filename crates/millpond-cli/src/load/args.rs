//! The flags of `millpond load`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::flags;

const EXAMPLES: &str = "\
Examples:
  Try it on a temporary SQLite database:
    millpond load
  Look up random rows, and draw the results:
    millpond load postgres://app@localhost/shop --html report.html \\
      --sql 'SELECT * FROM orders WHERE id = $1' --param 1..100000
  Send 500 transactions a second, with 2 ms of other work between statements:
    millpond load mysql://app@localhost/shop --file checkout.sql --param 1..5000 \\
      --hold 2ms --rate 500 --deadline 250ms

The SQL really runs, writes included. Ctrl-C prints the results so far.";

// Hyphens are allowed in values so that a negative number gets an error that names its flag.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("script"))]
pub struct Args {
    /// The database, such as postgres://user:password@host/name or sqlite://app.db
    /// [default: a temporary SQLite database]
    pub url: Option<String>,

    /// What each request runs; several statements are one transaction
    /// [default with a URL: SELECT 1]
    #[arg(long, value_name = "TEXT", group = "script")]
    #[arg(value_parser = flags::sql, allow_hyphen_values = true)]
    pub sql: Option<String>,

    /// Read the SQL from a file
    #[arg(long, value_name = "FILE", group = "script")]
    pub file: Option<PathBuf>,

    /// A random integer for each request, ends included. Repeat it: the first is $1, the second
    /// $2, and each ? takes the next in turn
    #[arg(long, value_name = "LOW..HIGH", requires = "script")]
    #[arg(value_parser = range, allow_hyphen_values = true)]
    pub param: Vec<RangeInclusive<i64>>,

    /// Keep the connection for this long between statements, as an application at work would
    #[arg(long, value_name = "TIME", requires = "script")]
    #[arg(value_parser = flags::time, allow_hyphen_values = true)]
    pub hold: Option<Duration>,

    /// Hold a connection for this long, such as 50ms, instead of running a statement
    #[arg(long, value_name = "TIME", conflicts_with_all = ["script", "param", "hold"])]
    #[arg(value_parser = flags::time, allow_hyphen_values = true)]
    pub sleep: Option<Duration>,

    /// How many workers send requests, each as soon as its last one ends
    #[arg(long, value_name = "N", default_value = "32")]
    #[arg(value_parser = flags::count_up_to::<100_000>, allow_hyphen_values = true)]
    pub concurrency: usize,

    /// Send this many requests a second, at random times, however slow the answers are
    #[arg(long, value_name = "N", conflicts_with = "concurrency")]
    #[arg(value_parser = rate, allow_hyphen_values = true)]
    pub rate: Option<f64>,

    /// Fail a request that has not ended this long after it was due [default with --rate: 1s]
    #[arg(long, value_name = "TIME")]
    #[arg(value_parser = flags::time, allow_hyphen_values = true)]
    pub deadline: Option<Duration>,

    /// Send this many requests at each pool size, instead of running for a time
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    #[arg(value_parser = flags::count, allow_hyphen_values = true)]
    pub requests: Option<u64>,

    /// How long to send requests at each pool size
    #[arg(long, value_name = "TIME", default_value = "2s")]
    #[arg(value_parser = flags::time, allow_hyphen_values = true)]
    pub duration: Duration,

    /// The pool sizes to try, whatever size the URL sets
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16,32")]
    #[arg(value_parser = flags::count_up_to::<10_000>, allow_hyphen_values = true)]
    pub pool_size: Vec<usize>,

    /// Also write the results, with charts, to one HTML file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate| (0.001..=1e6).contains(rate));
    rate.ok_or("expected requests a second, from 0.001 to 1000000")
}

fn range(text: &str) -> Result<RangeInclusive<i64>, &'static str> {
    let ends = text.split_once("..");
    ends.and_then(|(low, high)| Some(low.trim().parse().ok()?..=high.trim().parse().ok()?))
        .filter(|range| !range.is_empty())
        .ok_or("expected two whole numbers, the lower first, such as 1..100000")
}
