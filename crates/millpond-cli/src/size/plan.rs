//! The arithmetic of a size, and of a fleet of that size.

use std::time::Duration;

use anyhow::{Result, ensure};
use millpond::Settings;
use serde::Serialize;

use super::Args;
use super::erlang::{Waiting, waiting};

const LARGEST_POOL: f64 = 10_000.0;
/// A server does its best with 2 to 4 busy connections for each core. Twice that is far over.
const FAR_OVER_PER_CORE: u64 = 8;

#[derive(Serialize)]
pub struct Plan {
    pub max_size: u64,
    pub fleet: u64,
    /// `None` without a limit to compare with.
    pub fits: Option<bool>,
    /// The connections in use on average, on one replica.
    pub load: f64,
    pub replicas: u64,
    pub fleet_during_deploy: u64,
    pub available: Option<u64>,
    pub min_size: Option<u64>,
    pub sizes: Vec<Waiting>,
    pub warnings: Vec<String>,
    pub url_parameters: String,
}

pub fn make(args: &Args) -> Result<Plan> {
    let load_at = |qps: f64| qps * args.query_time.as_secs_f64();
    // A quotient that is whole must not round up for a float's last digit.
    let size_at = |qps: f64| (load_at(qps) / args.utilisation * (1.0 - 1e-12)).ceil().max(1.0);
    ensure!(
        size_at(args.qps) <= LARGEST_POOL,
        "--qps and --query-time call for more than the {LARGEST_POOL} connections that a pool can have; --qps is for one replica"
    );
    ensure!(args.trough_qps.is_none_or(|trough| trough <= args.qps), "--trough-qps is above --qps");
    ensure!(
        args.upstream_timeout.is_none_or(|timeout| timeout >= Duration::from_secs(1)),
        "--upstream-timeout must be at least 1s"
    );

    let (load, max_size) = (load_at(args.qps), size_at(args.qps) as u64);
    let replicas = args.replicas as u64;
    let surge = args.surge.map_or(replicas.div_ceil(4), u64::from);
    let available = args.max_connections.map(|limit| limit.saturating_sub(args.reserved));
    let min_size = args.trough_qps.map(|qps| size_at(qps) as u64);
    let neighbours = max_size.saturating_sub(2).max(1)..=max_size + 2;
    let mut plan = Plan {
        max_size,
        fleet: max_size * replicas,
        fits: available.map(|available| max_size * replicas <= available),
        load,
        replicas,
        fleet_during_deploy: max_size * (replicas + surge),
        available,
        min_size,
        sizes: neighbours.map(|size| waiting(size, load, args.query_time)).collect(),
        warnings: Vec::new(),
        url_parameters: url_parameters(max_size, min_size, args.upstream_timeout),
    };
    plan.warnings = warnings(&plan, args.cores);
    Ok(plan)
}

fn warnings(plan: &Plan, cores: Option<usize>) -> Vec<String> {
    let Plan { fleet, fleet_during_deploy, replicas, .. } = *plan;
    let mut warnings = Vec::new();
    match plan.available {
        Some(available) if fleet > available => warnings.push(format!(
            "the fleet needs {fleet} connections and {available} are available, which is {} for each replica: shorten the queries, raise the limit, or put a transaction pooler in between",
            available / replicas
        )),
        Some(available) if fleet_during_deploy > available => warnings.push(format!(
            "a rolling deploy needs {fleet_during_deploy} connections and {available} are available: replace fewer replicas at once, or stop each before its successor starts"
        )),
        _ => {}
    }
    if let Some(cores) = cores.map(|cores| cores as u64).filter(|c| fleet > c * FAR_OVER_PER_CORE) {
        warnings.push(format!(
            "{fleet} connections are far over the {} to {} that {cores} cores run best with: if they are all busy, queries queue inside the server",
            cores * 2,
            cores * 4
        ));
    }
    warnings
}

fn url_parameters(max_size: u64, min_size: Option<u64>, upstream: Option<Duration>) -> String {
    let mut parameters = vec![format!("pool_max_conns={max_size}")];
    parameters.extend(min_size.map(|size| format!("pool_min_conns={size}")));
    if let Some(timeout) = upstream {
        // Each acts well before the timeout, whether that counts age or silence.
        let defaults = Settings::default();
        let within =
            |default: Option<Duration>, limit: Duration| default.unwrap_or(limit).min(limit);
        let lifetime = within(defaults.max_lifetime, timeout * 4 / 5);
        let times = [
            ("pool_max_conn_lifetime", lifetime),
            ("pool_max_conn_lifetime_jitter", lifetime / 10),
            ("pool_max_conn_idle_time", within(defaults.idle_timeout, timeout / 2)),
            ("pool_health_check_period", defaults.health_check_period.min(timeout / 4)),
        ];
        parameters.extend(times.map(|(key, time)| match time.as_secs() {
            10.. => format!("{key}={}s", time.as_secs()),
            _ => format!("{key}={}ms", time.as_millis()),
        }));
    }
    parameters.join("&")
}
