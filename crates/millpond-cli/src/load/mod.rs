//! `millpond load`: measures one workload at several pool sizes.

mod args;
mod arrivals;
mod charts;
mod headroom;
mod hold;
mod page;
mod plan;
mod report;
mod runner;
mod sample;
mod script;
mod tally;
mod workload;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};

use crate::{Verdict, output};
pub use args::Args;
use plan::{Length, Pace, Plan};
use report::{Report, Run, Skipped};
use runner::Job;
use script::Source;
use workload::Workload;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// Without one, an overloaded size would take as long as its queue to end.
const DEADLINE_AT_A_RATE: Duration = Duration::from_secs(1);

/// What has been measured, kept outside the future that Ctrl-C drops.
#[derive(Default)]
struct Progress {
    runs: Vec<Run>,
    skipped: Vec<Skipped>,
    under_way: Option<Arc<Job>>,
}

pub async fn run(args: Args) -> Result<Verdict> {
    let plan = Plan {
        pace: args.rate.map_or(Pace::Concurrency(args.concurrency), Pace::Rate),
        length: args.requests.map_or(Length::Time(args.duration), Length::Requests),
        deadline: args.deadline.or(args.rate.map(|_| DEADLINE_AT_A_RATE)),
    };
    let sql = args.file.as_deref().map(script::read).transpose()?.or(args.sql);
    let source = sql.clone().map(|sql| Source { sql, params: args.param, hold: args.hold });
    args.html.as_deref().map(page::check_writable).transpose()?;

    let mut ctrl_c = pin!(async {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending::<()>().await;
        }
    });
    let workload = tokio::select! {
        biased;
        () = &mut ctrl_c => bail!("interrupted"),
        workload = Workload::prepare(args.url, source, args.sleep) => workload?,
    };
    let summary = format!("{workload}: {plan} at each pool size");
    output::note(&summary);

    let mut progress = Progress::default();
    let ending = tokio::select! {
        biased;
        () = &mut ctrl_c => Err(anyhow!("interrupted")),
        ending = measure_each(&workload, plan, &args.pool_size, &mut progress) => ending,
    };
    // Neither Ctrl-C nor a size that the server cannot fill voids what came before.
    let Progress { mut runs, skipped, under_way } = progress;
    let partial = under_way.map(|job| Run { partial: true, ..job.results() });
    runs.extend(partial.filter(|run| run.requests > 0));
    let report = Report::new(plan.pace, runs, skipped);
    if !report.runs.is_empty() {
        let text = if args.json { serde_json::to_string_pretty(&report)? } else { report.text() };
        output::result(text)?;
        if let Some(path) = &args.html {
            page::write(path, &report, &summary, sql.as_deref())?;
        }
    }
    ending?;
    ensure!(!report.runs.is_empty(), "the server has room for none of the sizes in --pool-size");
    let failed = report.runs.iter().any(|run| run.errors > 0);
    Ok(if failed { Verdict::Problem } else { Verdict::AllWell })
}

async fn measure_each(
    workload: &Workload,
    plan: Plan,
    pool_sizes: &[usize],
    progress: &mut Progress,
) -> Result<()> {
    for &pool_size in pool_sizes {
        if let Some(room) = workload.headroom().await?.filter(|room| !room.allows(pool_size)) {
            let skipped = Skipped { pool_size, reason: room.to_string() };
            output::note(&skipped);
            progress.skipped.push(skipped);
            continue;
        }
        let target = workload.open(pool_size).await?;
        let job = Job::new(&target, plan, pool_size);
        progress.under_way = Some(job.clone());
        job.run().await?;
        progress.under_way = None;
        progress.runs.push(job.results());
        target.close().await;
    }
    Ok(())
}
