//! Gets each replica's metrics, from an endpoint or from files.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ureq::tls::TlsConfig;

use super::PATIENCE;
use crate::output::one_line;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(3);
const LARGEST_SCRAPE: u64 = 32 << 20;

pub struct Replica {
    pub name: String,
    pub before: Option<String>,
    pub after: String,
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

fn as_pair(source: &str) -> Option<(&str, &str)> {
    source.split_once(',').filter(|_| !Path::new(source).exists())
}

fn from_files(before: Option<&str>, after: &str, interval: Option<Duration>) -> Result<Replica> {
    let read = |path: &str| {
        let text = File::open(path).map_err(Into::into).and_then(bounded_text);
        text.map_err(|error| anyhow!("cannot read {}: {error}", without_secrets(path)))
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
        elapsed: elapsed.unwrap_or(DEFAULT_INTERVAL),
        elapsed_is_assumed: elapsed.is_none(),
    })
}

fn from_url(url: &str, interval: Duration) -> Result<Replica> {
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
        Ok(reply) if reply.status().is_success() => bounded_text(reply.into_body().into_reader()),
        Ok(reply) => bail!("it answered {}", reply.status()),
        // These may quote the URL.
        Err(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
            bail!("expected an http or https URL")
        }
        Err(error) => Err(error.into()),
    };
    let scrape = || get().map_err(|error| anyhow!("cannot scrape {name}: {error}"));
    let before = Some(scrape()?);
    let start = Instant::now();
    thread::sleep(interval);
    let after = scrape()?;
    Ok(Replica { name, before, after, elapsed: start.elapsed(), elapsed_is_assumed: false })
}

fn bounded_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    if source.take(LARGEST_SCRAPE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_SCRAPE {
        bail!("it is larger than {} MiB", LARGEST_SCRAPE >> 20);
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// Leaves out a login and a query, which may hold a token.
fn without_secrets(source: &str) -> String {
    let (base, query) = source.split_once('?').unwrap_or((source, ""));
    if query.contains('@') || base.contains("password=") {
        return "<URL>".to_owned();
    }
    one_line(base.rsplit('@').next().unwrap_or_default())
}
