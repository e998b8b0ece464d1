//! The handle on an SQL pool.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::time::Duration;

use super::{SqlBuilder, SqlConn, SqlTx, Target};
use crate::error::{Error, Result};
use crate::observe::{Stats, StatsSource};
use crate::pool::{Holder, Settings};
use crate::sql::driver::Dialect;
use crate::sql::options::TxOptions;
use crate::sql::settings::SqlSettings;
use crate::sql::source::Source;
use crate::sql::work::{Api, Command};

/// How often `transaction_retrying` runs its body at most.
const ATTEMPTS: u32 = 5;
/// It pauses for a random time up to this after the first conflict, and thrice that after each
/// later one, so that rivals fall out of step.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// A pool of database connections: [`Db`](crate::Db), or a native pool. Clones share one pool, and
/// dropping the last one closes it.
pub struct SqlPool<A> {
    pub(crate) source: Source,
    api: PhantomData<fn() -> A>,
}

impl<A: Api> SqlPool<A> {
    pub(crate) fn new(source: Source) -> Self {
        Self { source, api: PhantomData }
    }

    #[track_caller]
    pub(crate) fn target(&self) -> Target<'_, 'static, A> {
        Target::Pool(&self.source, Location::caller())
    }

    /// Starts to describe a pool. Its methods win over the URL's parameters.
    pub fn builder(url: impl AsRef<str>) -> SqlBuilder<A> {
        SqlBuilder::new(url.as_ref())
    }

    /// Checks the URL and makes the pool. It does not connect, and needs no runtime.
    #[track_caller]
    pub fn open(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).open()
    }

    /// Makes the pool, and checks that the database answers.
    #[track_caller]
    pub fn connect(url: impl AsRef<str>) -> impl Future<Output = Result<Self>> + Send {
        Self::builder(url).connect()
    }

    /// A handle on the same pool whose calls each have `limit` for waiting and running together.
    /// For a transaction, a stream or an acquired connection, that covers the whole of it.
    #[must_use]
    pub fn within(&self, limit: Duration) -> Self {
        Self::new(self.source.bounded(Some(limit), None))
    }

    /// A handle on the same pool whose calls must all be over by `deadline`.
    #[must_use]
    pub fn until(&self, deadline: impl Into<tokio::time::Instant>) -> Self {
        Self::new(self.source.bounded(None, Some(deadline.into())))
    }

    /// Leases one connection, for calls that must share a session. On SQLite it is the writer.
    #[track_caller]
    pub fn acquire(&self) -> impl Future<Output = Result<SqlConn<A>>> + Send {
        let site = Location::caller();
        async move { self.source.acquire(site).await.map(SqlConn::new) }
    }

    /// Leases an idle connection, or gives `None`. It never queues and never opens a connection.
    #[track_caller]
    pub fn try_acquire(&self) -> impl Future<Output = Result<Option<SqlConn<A>>>> + Send {
        let site = Location::caller();
        async move { Ok(self.source.try_acquire(site).await?.map(SqlConn::new)) }
    }

    /// Opens a transaction, which has its connection until it ends.
    #[track_caller]
    pub fn begin(&self) -> impl Future<Output = Result<SqlTx<A>>> + Send {
        self.begin_with(TxOptions::default())
    }

    /// Opens a transaction with an isolation level, or a read-only one.
    #[track_caller]
    pub fn begin_with(&self, options: TxOptions) -> impl Future<Output = Result<SqlTx<A>>> + Send {
        let site = Location::caller();
        async move { self.source.begin(options, site).await.map(SqlTx::new) }
    }

    /// Runs `body` once in a transaction, which commits if it returns `Ok`.
    #[track_caller]
    pub fn transaction<T, E: From<Error>>(
        &self,
        body: impl AsyncFnOnce(&mut SqlTx<A>) -> Result<T, E>,
    ) -> impl Future<Output = Result<T, E>> {
        let begin = self.target().begin(TxOptions::default());
        async move { begin.await?.complete(body).await.map_err(|failure| failure.error) }
    }

    /// Like [`transaction`](Self::transaction), but runs `body` up to five times while it fails on
    /// a serialization failure, a deadlock or a stale plan. `body` must be safe to repeat.
    #[track_caller]
    pub fn transaction_retrying<T, E: From<Error>>(
        &self,
        options: TxOptions,
        body: impl AsyncFnOnce(&mut SqlTx<A>) -> Result<T, E> + Clone,
    ) -> impl Future<Output = Result<T, E>> {
        let site = Location::caller();
        async move {
            let source = self.source.pinned();
            let mut attempt = 1;
            loop {
                let tx = Target::<A>::Pool(&source, site).begin(options).await?;
                match tx.complete(body.clone()).await {
                    Err(failure) if failure.conflicted && attempt < ATTEMPTS => {}
                    outcome => return outcome.map_err(|failure| failure.error),
                }
                let longest = FIRST_PAUSE * 3_u32.pow(attempt - 1);
                tokio::time::sleep(longest.mul_f64(fastrand::f64())).await;
                attempt += 1;
            }
        }
    }

    /// Makes one round trip to the server.
    #[track_caller]
    pub fn ping(&self) -> impl Future<Output = Result<()>> + Send {
        self.target().run(Ok(Command::Ping), Ok)
    }

    /// Which SQL the database speaks.
    pub fn dialect(&self) -> Dialect {
        self.source.pool().manager().driver.dialect()
    }

    /// The pool's figures now.
    pub fn stats(&self) -> Stats {
        self.source.stats()
    }

    /// The present leases, oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        self.source.pool().holders()
    }

    /// For tests: checks that every connection, transaction and stream has been given back.
    ///
    /// # Panics
    ///
    /// If any is still out, naming the lines that acquired them.
    #[track_caller]
    pub fn assert_no_leases(&self) {
        self.source.pool().assert_no_leases();
    }

    /// The settings in effect.
    pub fn settings(&self) -> Settings {
        self.source.pool().settings()
    }

    /// The settings in effect that are about SQL.
    pub fn sql_settings(&self) -> &SqlSettings {
        &self.source.common().settings
    }

    /// Changes settings on the live pool, as [`Pool::reconfigure`](crate::Pool::reconfigure) does.
    pub fn reconfigure(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        self.source.reconfigure(change)
    }

    /// Changes `max_size` on the live pool.
    pub fn resize(&self, max_size: usize) -> Result<()> {
        self.reconfigure(|settings| settings.max_size = max_size)
    }

    /// Retires every present connection: idle ones now, the rest when they return.
    pub fn reset(&self) {
        self.source.pool().reset();
    }

    /// Refuses all waiters and later callers, and waits up to `grace` for every connection to
    /// return and close. The error lists the leases that are still out.
    pub async fn close(&self, grace: Duration) -> Result<()> {
        self.source.close(grace).await
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.source.pool().is_closed()
    }
}

impl<A> Clone for SqlPool<A> {
    fn clone(&self) -> Self {
        Self { source: self.source.clone(), api: PhantomData }
    }
}

impl<A> From<&SqlPool<A>> for StatsSource {
    fn from(pool: &SqlPool<A>) -> Self {
        pool.source.stats_source()
    }
}

impl<A> fmt::Debug for SqlPool<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SqlPool({})", self.source.stats())
    }
}
