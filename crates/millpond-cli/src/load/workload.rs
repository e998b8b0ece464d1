//! What one request does, and the pool that it does it through.

use std::convert::Infallible;
use std::error::Error as _;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use millpond::{Db, Dialect, ErrorKind, Manager, Pool, Stats};

use super::CLOSE_TIMEOUT;
use super::headroom::Headroom;
use super::hold::hold;
use super::sample::{self, Sample};
use super::script::{Script, Source};
use crate::output;

const REACH_TIMEOUT: Duration = Duration::from_secs(4);
const CAUSE_TIMEOUT: Duration = Duration::from_secs(2);
/// Filling a pool is given up when no connection has opened for this long.
const FILL_STALL: Duration = Duration::from_secs(5);
/// Without a URL the user cannot raise the acquire timeout, so it must not cut a long queue short.
const NO_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

pub enum Workload {
    /// Holds connections that do nothing.
    Inert(Duration),
    Sample(Sample, Request),
    Url(String, Request),
}

#[derive(Clone)]
pub enum Request {
    Sample,
    Sql(Arc<Script>),
    Sleep(Duration),
}

impl Request {
    fn sql(source: &Source, dialect: Dialect) -> Result<Self> {
        let script = Script::parse(source, dialect)?;
        if script.in_transaction && dialect == Dialect::Sqlite {
            output::note(
                "On SQLite, a transaction holds the one writer, so every size behaves like 1.",
            );
        }
        Ok(Self::Sql(Arc::new(script)))
    }
}

impl Workload {
    /// Creates the sample database, or checks that the user's can be reached.
    pub async fn prepare(
        url: Option<String>,
        source: Option<Source>,
        sleep: Option<Duration>,
    ) -> Result<Self> {
        let Some(url) = url else {
            let request = match (source, sleep) {
                (Some(source), _) => Request::sql(&source, Dialect::Sqlite)?,
                (None, Some(time)) => return Ok(Self::Inert(time)),
                (None, None) => Request::Sample,
            };
            return Ok(Self::Sample(Sample::create().await?, request));
        };
        let dialect = reach(&url, REACH_TIMEOUT).await?;
        if sleep.is_some() && dialect == Dialect::Sqlite {
            output::note("On SQLite, --sleep holds the one writer, so every size behaves like 1.");
        }
        let trivial = || Source { sql: "SELECT 1".into(), params: Vec::new(), hold: None };
        let request = match sleep {
            Some(time) => Request::Sleep(time),
            None => Request::sql(&source.unwrap_or_else(trivial), dialect)?,
        };
        Ok(Self::Url(url, request))
    }

    /// Asks the server anew each time, since its other clients come and go.
    pub async fn headroom(&self) -> Result<Option<Headroom>> {
        let Self::Url(url, _) = self else { return Ok(None) };
        let db = connect(url, REACH_TIMEOUT).await?;
        let headroom = Headroom::of(&db.within(REACH_TIMEOUT)).await;
        db.close(CLOSE_TIMEOUT).await?;
        Ok(headroom.unwrap_or_else(|error| {
            let warning = format!("warning: cannot count the server's free connections: {error}");
            output::note(output::printable(&warning));
            None
        }))
    }

    /// Opens a pool of `size` connections and waits until it is full.
    pub async fn open(&self, size: usize) -> Result<Target> {
        let sized = |url: &str| {
            Db::builder(url)
                .create_if_missing(false)
                .max_size(size)
                .min_size(size)
                .min_idle(0)
                .max_idle(size)
        };
        let target = match self {
            Self::Inert(time) => {
                let builder = Pool::builder(Inert).max_size(size).min_size(size);
                Target::Inert(builder.acquire_timeout(NO_TIMEOUT).open()?, *time)
            }
            Self::Sample(sample, request) => {
                Target::Db(sized(&sample.url).acquire_timeout(NO_TIMEOUT).open()?, request.clone())
            }
            Self::Url(url, request) => Target::Db(sized(url).open()?, request.clone()),
        };
        let opened = target.fill(size).await;
        if opened < size {
            let cause = self.why_no_more_connections().await;
            bail!("cannot fill a pool of {size}, only {opened} opened: {cause}");
        }
        Ok(target)
    }

    /// A pool that fills in the background reports no error, so this asks for one more connection.
    async fn why_no_more_connections(&self) -> String {
        if let Self::Url(url, _) | Self::Sample(Sample { url, .. }, _) = self
            && let Err(error) = reach(url, CAUSE_TIMEOUT).await
        {
            return error.to_string();
        }
        format!("no other opened within {FILL_STALL:?}")
    }
}

// Leaves out the URL and the statement, either of which can hold a password.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inert(time) => write!(f, "Holding connections that do nothing for {time:?}"),
            Self::Sample(..) => f.write_str("Querying a temporary SQLite database"),
            Self::Url(_, Request::Sleep(time)) => write!(f, "Holding connections for {time:?}"),
            Self::Url(..) => f.write_str("Querying the database"),
        }
    }
}

async fn reach(url: &str, limit: Duration) -> Result<Dialect> {
    let db = connect(url, limit).await?;
    db.close(CLOSE_TIMEOUT).await?;
    Ok(db.dialect())
}

/// Uses a pool of its own, so that the measured pools keep the URL's acquire timeout.
async fn connect(url: &str, limit: Duration) -> Result<Db> {
    let builder = Db::builder(url).create_if_missing(false).max_size(1).min_size(0).min_idle(0);
    let db = builder.acquire_timeout(limit).open()?;
    db.ping().await.map_err(|error| match (error.kind(), error.source()) {
        // The user asked for no pool yet, so its state would only bury the cause.
        (ErrorKind::AcquireTimeout, Some(cause)) => anyhow!("{cause}"),
        (ErrorKind::AcquireTimeout, None) => {
            anyhow!("cannot connect: {} gave no answer within {limit:?}", db.stats().name)
        }
        _ => error.into(),
    })?;
    Ok(db)
}

pub struct Inert;

impl Manager for Inert {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// An open pool and the request to send through it.
#[derive(Clone)]
pub enum Target {
    Inert(Pool<Inert>, Duration),
    Db(Db, Request),
}

impl Target {
    pub async fn request(&self) -> millpond::Result<()> {
        match self {
            Self::Inert(pool, time) => hold(pool.acquire().await?, *time).await,
            Self::Db(db, Request::Sleep(time)) => hold(db.acquire().await?, *time).await,
            Self::Db(db, Request::Sql(script)) => script.run(db).await?,
            Self::Db(db, Request::Sample) => sample::request(db).await?,
        }
        Ok(())
    }

    pub fn stats(&self) -> Stats {
        match self {
            Self::Inert(pool, _) => pool.stats(),
            Self::Db(db, _) => db.stats(),
        }
    }

    pub async fn close(&self) {
        let closed = match self {
            Self::Inert(pool, _) => pool.close(CLOSE_TIMEOUT).await,
            Self::Db(db, _) => db.close(CLOSE_TIMEOUT).await,
        };
        if let Err(error) = closed {
            output::note(format_args!("warning: {error}"));
        }
    }

    /// Waits until `size` connections are open or their number stops growing, and returns it.
    async fn fill(&self, size: usize) -> usize {
        let (mut most, mut grew_at) = (0, Instant::now());
        while most < size && grew_at.elapsed() < FILL_STALL {
            tokio::time::sleep(Duration::from_millis(2)).await;
            let idle = self.stats().idle;
            if idle > most {
                (most, grew_at) = (idle, Instant::now());
            }
        }
        most
    }
}
