//! `millpond size`: from a rate and a query time to a pool's settings.

mod erlang;
mod plan;
mod report;

use std::time::Duration;

use anyhow::Result;

use crate::{Verdict, flags, output};

const EXAMPLES: &str = "\
Examples:
  millpond size --qps 3000 --query-time 2.5ms
  millpond size --qps 3000 --query-time 2.5ms --replicas 16 --max-connections 200 --reserved 20
  millpond size --qps 3000 --query-time 2.5ms --trough-qps 300 --upstream-timeout 350s";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Requests a second on one replica, at the peak
    #[arg(long, value_name = "N", value_parser = amount)]
    qps: f64,
    /// How long a request holds its connection on average
    #[arg(long, value_name = "TIME", value_parser = flags::time, allow_hyphen_values = true)]
    query_time: Duration,
    /// The share of the pool that is in use at the peak, such as 0.7 or 70%
    #[arg(long, value_name = "SHARE", default_value = "0.7", value_parser = share, alias = "utilization")]
    utilisation: f64,
    /// How many replicas of the service there are
    #[arg(long, value_name = "N", default_value = "1", value_parser = flags::count_up_to::<1_000_000>)]
    replicas: usize,
    /// Extra replicas during a rolling deploy [default: a quarter, rounded up]
    #[arg(long, value_name = "N")]
    surge: Option<u32>,
    /// The server's connection limit
    #[arg(long, value_name = "N", value_parser = flags::count)]
    max_connections: Option<u64>,
    /// Connections that other services and administrators need
    #[arg(long, value_name = "N", default_value = "0", requires = "max_connections")]
    reserved: u64,
    /// The database server's cores
    #[arg(long, value_name = "N", value_parser = flags::count_up_to::<100_000>)]
    cores: Option<usize>,
    /// Requests a second on one replica at the quietest time, for min_size
    #[arg(long, value_name = "N", value_parser = amount)]
    trough_qps: Option<f64>,
    /// The shortest time after which the server, a proxy or a firewall drops a connection
    #[arg(long, value_name = "TIME", value_parser = flags::time, allow_hyphen_values = true)]
    upstream_timeout: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
    amount.ok_or("expected a number above zero")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.strip_suffix('%').map_or_else(|| amount(text), |n| Ok(amount(n)? / 100.0));
    share
        .ok()
        .filter(|&share| share < 1.0)
        .ok_or("expected a share above 0 and below 1, such as 0.7")
}

pub fn run(args: &Args) -> Result<Verdict> {
    let plan = plan::make(args)?;
    match args.json {
        true => output::result(serde_json::to_string_pretty(&plan)?)?,
        false => output::result(report::text(&plan))?,
    }
    Ok(if plan.fits == Some(false) { Verdict::Problem } else { Verdict::AllWell })
}
