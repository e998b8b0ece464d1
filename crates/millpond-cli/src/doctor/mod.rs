//! `millpond doctor`: reads a database, a proxy and services' metrics, and says what is wrong.

mod exporters;
mod metrics;
mod mysql;
mod pgbouncer;
mod postgres;
mod record;
mod report;
mod scrape;
mod server;
mod sqlite;

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use millpond::{Db, Dialect};

use crate::{Verdict, flags, output};
use report::Report;

/// The longest that a login, a query or a scrape may take.
const PATIENCE: Duration = Duration::from_secs(4);
/// The limit that a server puts on each query. It is the shorter, so that the server acts first.
const QUERY_TIMEOUT: Duration = Duration::from_secs(3);

const EXAMPLES: &str = "Examples:
  millpond doctor postgres://app@db/shop
  millpond doctor postgres://admin@proxy:6432/pgbouncer
  millpond doctor --metrics http://app-1:9090/metrics --metrics http://app-2:9090/metrics
  millpond doctor --metrics before.txt --metrics after.txt
  millpond doctor --metrics a1.txt,a2.txt --metrics b1.txt,b2.txt --max-connections 100";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The database as the application names it, or PgBouncer's admin database
    /// [default: $DATABASE_URL]
    url: Option<String>,

    /// One replica's Prometheus metrics: a URL, a saved scrape, or two as BEFORE,AFTER. Repeat it
    /// for more replicas. Exactly two files are taken as one replica's before and after
    #[arg(long, value_name = "URL_OR_FILE")]
    metrics: Vec<String>,

    /// Take two files as two replicas, rather than as before and after
    #[arg(long, requires = "metrics")]
    separate: bool,

    /// The time between two scrapes [default: 3s; for files, what they show]
    #[arg(long, value_name = "TIME", requires = "metrics")]
    #[arg(value_parser = flags::time, allow_hyphen_values = true)]
    interval: Option<Duration>,

    /// The limit to hold the replicas' pools against [default: the database's]
    #[arg(long, value_name = "N", requires = "metrics")]
    #[arg(value_parser = flags::count, allow_hyphen_values = true)]
    max_connections: Option<u64>,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<Verdict> {
    let url = args.url.or_else(|| env::var("DATABASE_URL").ok().filter(|url| !url.is_empty()));
    if url.is_none() && args.metrics.is_empty() {
        bail!("nothing to examine: give a database's URL, set DATABASE_URL, or give --metrics");
    }
    let mut report = Report::default();
    if let Some(url) = url {
        examine(&url, &mut report).await?;
    }
    if !args.metrics.is_empty() {
        for replica in scrape::all(&args.metrics, args.separate, args.interval).await? {
            metrics::judge_replica(&replica, &mut report);
        }
        let limit = args.max_connections.or(report.connections.as_ref().map(|seen| seen.usable));
        metrics::judge_fleet(limit, &mut report);
    }
    report.findings.sort_by_key(|finding| finding.severity);
    output::result(if args.json { serde_json::to_string_pretty(&report)? } else { report.text() })?;
    Ok(if report.has_problem() { Verdict::Problem } else { Verdict::AllWell })
}

async fn examine(url: &str, report: &mut Report) -> Result<()> {
    // With no minimum, the pool reads the URL and connects only when asked to.
    let db = Db::builder(url).min_size(0).min_idle(0).acquire_timeout(QUERY_TIMEOUT).open();
    let db = db.map_err(|error| match url.starts_with("http") || Path::new(url).is_file() {
        true => anyhow!("{error}. If it is metrics, put --metrics before each file or address"),
        false => error.into(),
    })?;
    let name = output::one_line(&db.settings().name);
    let outcome = match db.dialect() {
        Dialect::Postgres => postgres::examine(url, &db.settings(), report).await,
        Dialect::MySql => mysql::examine(&db, report).await,
        _ => sqlite::examine(url, report).await,
    };
    outcome.map_err(|error| anyhow!("cannot examine {name}: {error}"))?;
    report.database = Some(name);
    Ok(())
}

async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.map_err(|_| anyhow!("{what} timed out: no answer in {PATIENCE:?}"))
}
