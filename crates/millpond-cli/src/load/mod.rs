//! `millpond load`: measures one workload at several pool sizes.

mod report;
mod runner;
mod sample;
mod tally;
mod workload;

use std::time::Duration;

use anyhow::Result;

use crate::{Verdict, flags, output};
use report::{Report, Run};
use runner::{Length, Plan};
use workload::Workload;

// Hyphens are allowed in values so that a negative number gets an error that names its flag.
#[derive(clap::Args)]
pub struct Args {
    /// The database, such as postgres://user:password@host/name or sqlite://app.db
    /// [default: a temporary SQLite database]
    url: Option<String>,

    /// The statement that each request runs [default with a URL: SELECT 1]
    #[arg(long, value_name = "TEXT", value_parser = flags::sql)]
    sql: Option<String>,

    /// Hold a connection for this long, such as 50ms, instead of running a statement
    #[arg(long, value_name = "TIME", conflicts_with = "sql")]
    #[arg(value_parser = flags::time, allow_hyphen_values = true)]
    sleep: Option<Duration>,

    /// How many workers send requests, each as soon as its last one ends
    #[arg(long, value_name = "N", default_value = "32")]
    #[arg(value_parser = flags::count_up_to::<100_000>, allow_hyphen_values = true)]
    concurrency: usize,

    /// Send this many requests at each pool size, instead of running for a time
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    #[arg(value_parser = flags::count, allow_hyphen_values = true)]
    requests: Option<u64>,

    /// How long to send requests at each pool size
    #[arg(long, value_name = "TIME", default_value = "2s")]
    #[arg(value_parser = flags::time, allow_hyphen_values = true)]
    duration: Duration,

    /// The pool sizes to try, whatever size the URL sets
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2,4,8,16,32")]
    #[arg(value_parser = flags::count_up_to::<10_000>, allow_hyphen_values = true)]
    pool_size: Vec<usize>,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Verdict> {
    let length = args.requests.map_or(Length::Time(args.duration), Length::Requests);
    let plan = Plan { concurrency: args.concurrency, length };
    let workload = Workload::prepare(args.url, args.sql, args.sleep).await?;
    output::note(format_args!("{workload}: {plan} at each pool size"));

    let mut runs = Vec::new();
    let ending = measure_each(&workload, plan, &args.pool_size, &mut runs).await;
    // A size that the server cannot fill does not void the sizes before it.
    let report = Report::new(plan.concurrency, runs);
    if !report.runs.is_empty() {
        let text = if args.json { serde_json::to_string_pretty(&report)? } else { report.text() };
        output::result(text)?;
    }
    ending?;
    let failed = report.runs.iter().any(|run| run.errors > 0);
    Ok(if failed { Verdict::Problem } else { Verdict::AllWell })
}

async fn measure_each(
    workload: &Workload,
    plan: Plan,
    pool_sizes: &[usize],
    runs: &mut Vec<Run>,
) -> Result<()> {
    for &pool_size in pool_sizes {
        let target = workload.open(pool_size).await?;
        runs.push(runner::measure(&target, plan, pool_size).await?);
        target.close().await;
    }
    Ok(())
}
