//! One connection, kept for several calls.

use std::fmt;
use std::time::Duration;

use super::{ScopedTx, SqlTx, Target};
use crate::error::{Error, Result};
use crate::sql::held::Held;
use crate::sql::options::TxOptions;
use crate::sql::work::{Api, Command};

/// One connection of a pool. Dropping it gives it back; a running statement, an open transaction
/// or session state is then undone before anyone else gets it.
pub struct SqlConn<A> {
    /// Seen by users only while a transaction is open on it.
    pub(crate) inner: SqlTx<A>,
}

impl<A: Api> SqlConn<A> {
    pub(super) fn new(held: Held) -> Self {
        Self { inner: SqlTx::new(held) }
    }

    pub(crate) fn target(&mut self) -> Target<'_, '_, A> {
        self.inner.target()
    }

    /// Opens a transaction on this connection.
    pub fn begin(&mut self) -> impl Future<Output = Result<ScopedTx<'_, A>>> + Send {
        self.inner.begin()
    }

    /// Opens a transaction with an isolation level, or a read-only one.
    pub fn begin_with(
        &mut self,
        options: TxOptions,
    ) -> impl Future<Output = Result<ScopedTx<'_, A>>> + Send {
        self.target().begin(options)
    }

    /// Runs `body` once in a transaction, which commits if it returns `Ok`.
    pub async fn transaction<T, E: From<Error>>(
        &mut self,
        body: impl AsyncFnOnce(&mut SqlTx<A>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.inner.transaction(body).await
    }

    /// Gives the next call a deadline of its own, `limit` from its start.
    pub fn within(&mut self, limit: Duration) -> &mut Self {
        self.inner.within(limit);
        self
    }

    /// Makes one round trip to the server.
    pub fn ping(&mut self) -> impl Future<Output = Result<()>> + Send {
        self.target().run(Ok(Command::Ping), Ok)
    }

    /// Exempts this connection from leak reports.
    #[must_use]
    pub fn long_lived(self) -> Self {
        Self { inner: self.inner.long_lived() }
    }

    /// Closes the connection instead of giving it back.
    pub fn discard(self) {
        self.inner.held.discard();
    }

    /// Takes the connection out of the pool for good, which frees its slot. Dropping it then
    /// closes it.
    #[must_use]
    pub fn detach(self) -> Self {
        Self::new(Held::loose(self.inner.held.into_session()))
    }
}

impl<A> fmt::Debug for SqlConn<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Conn").field(&self.inner.held.lease()).finish()
    }
}
