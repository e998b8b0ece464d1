//! Gets each replica's metrics, from an endpoint or from files.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use ureq::tls::TlsConfig;

use super::PATIENCE;
use super::exporters::{self, Pools};
use crate::input;
use crate::output::one_line;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(3);
const LARGEST_SCRAPE_MIB: u64 = 32;

pub struct Replica {
    pub name: String,
    pub before: Option<Pools>,
    pub after: Pools,
    /// From files, whose order is the user's word.
    pub is_saved: bool,
    /// The time between the two, for metrics that do not tell it.
    pub elapsed: Duration,
    pub elapsed_is_assumed: bool,
}

pub async fn all(
    sources: &[String],
    separate: bool,
    interval: Option<Duration>,
) -> Result<Vec<Replica>> {
    if let [before, after] = sources
        && !separate
        && sources.iter().all(|source| !is_url(source) && as_pair(source).is_none())
    {
        return Ok(vec![from_files(Some(before), after, interval)?]);
    }
    let start = |source: String| {
        tokio::task::spawn_blocking(move || match as_pair(&source) {
            _ if is_url(&source) => from_url(&source, interval.unwrap_or(DEFAULT_INTERVAL)),
            Some((before, after)) => from_files(Some(before), after, interval),
            None => from_files(None, &source, interval),
        })
    };
    let started: Vec<_> = sources.iter().cloned().map(start).collect();
    let mut replicas = Vec::new();
    for replica in started {
        replicas.push(replica.await??);
    }
    Ok(replicas)
}

fn is_url(source: &str) -> bool {
    source.contains("://")
}

fn has_port(source: &str) -> bool {
    source.rsplit_once(':').is_some_and(|(_, rest)| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn as_pair(source: &str) -> Option<(&str, &str)> {
    source.split_once(',').filter(|_| !Path::new(source).exists())
}

fn from_files(before: Option<&str>, after: &str, interval: Option<Duration>) -> Result<Replica> {
    ensure!(before != Some(after), "{} is given as both before and after", without_secrets(after));
    let read = |path: &str| {
        let name = without_secrets(path);
        let text = input::file(path, LARGEST_SCRAPE_MIB).map_err(|error| {
            let is_address =
                !Path::new(path).exists() && (has_port(path) || path.ends_with("/metrics"));
            let hint = if is_address { "; an address starts with http:// or https://" } else { "" };
            anyhow!("cannot read {name}: {error}{hint}")
        })?;
        some_pools(&name, &text)
    };
    let written = |path: &str| fs::metadata(path).and_then(|file| file.modified()).ok();
    // Files less than a second apart were more likely copied together than scraped so.
    let apart = || {
        let apart = written(after)?.duration_since(written(before?)?).ok();
        apart.filter(|apart| apart.as_secs() > 0)
    };
    let elapsed = interval.or_else(apart);
    Ok(Replica {
        name: one_line(after),
        before: before.map(read).transpose()?,
        after: read(after)?,
        is_saved: true,
        elapsed: elapsed.unwrap_or(DEFAULT_INTERVAL),
        elapsed_is_assumed: elapsed.is_none(),
    })
}

fn from_url(url: &str, interval: Duration) -> Result<Replica> {
    ensure!(
        !url.contains(",http://") && !url.contains(",https://"),
        "give each address a --metrics of its own; a comma joins only two files"
    );
    let name = without_secrets(url);
    #[allow(deprecated, reason = "ring is the provider that the library links already")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let agent = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build())
        .timeout_global(Some(PATIENCE))
        .proxy(None)
        .max_redirects(0)
        .max_idle_connections(0)
        .build()
        .new_agent();
    let get = || match agent.get(url).header("Accept", "text/plain").call() {
        Ok(reply) if reply.status().is_success() => {
            input::text(reply.into_body().into_reader(), LARGEST_SCRAPE_MIB)
        }
        Ok(reply) => bail!("it answered {}", reply.status()),
        // These may quote the URL.
        Err(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
            bail!("expected an http or https URL")
        }
        Err(error) => Err(error.into()),
    };
    let scrape = || get().map_err(|error| anyhow!("cannot scrape {name}: {error}"));
    let before = scrape()?;
    let start = Instant::now();
    thread::sleep(interval);
    let (after, elapsed) = (scrape()?, start.elapsed());
    // A service that is starting may have no pool at the first scrape.
    let (before, after) = (Some(pools(&name, &before)?), some_pools(&name, &after)?);
    Ok(Replica { name, before, after, is_saved: false, elapsed, elapsed_is_assumed: false })
}

fn pools(name: &str, text: &str) -> Result<Pools> {
    exporters::pools(text).map_err(|error| anyhow!("cannot read {name}: {error}"))
}

fn some_pools(name: &str, text: &str) -> Result<Pools> {
    ensure!(!text.trim().is_empty(), "{name} is empty, so it has no pool's metrics");
    let pools = pools(name, text)?;
    ensure!(
        !pools.is_empty(),
        "{name} has no pool's metrics: expected millpond_*, go_sql_* or pgxpool_* in Prometheus's text format"
    );
    Ok(pools)
}

/// Leaves out a login and a query, which may hold a token.
fn without_secrets(source: &str) -> String {
    let (base, query) = source.split_once('?').unwrap_or((source, ""));
    if query.contains('@') || base.contains("password=") {
        return "<URL>".to_owned();
    }
    one_line(base.rsplit('@').next().unwrap_or_default())
}
