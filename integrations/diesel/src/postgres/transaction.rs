//! diesel's `transaction`, made safe to drop. diesel's own leaves the transaction open, so that
//! later writes on the connection succeed and never commit.

use std::num::NonZeroU32;

use diesel::result::Error;
use diesel_async::{
    AnsiTransactionManager as Ansi, AsyncConnection, SimpleAsyncConnection, TransactionManager,
};
use futures_util::FutureExt;

use super::PgConn;

impl PgConn {
    /// Runs `body` in a transaction, or under a savepoint, as [`AsyncConnection::transaction`]
    /// does. If the future is dropped, the transaction is rolled back; if it was a savepoint, the
    /// transaction around it cannot commit.
    pub async fn transaction<R, E, F>(&mut self, body: F) -> Result<R, E>
    where
        F: AsyncFnOnce(&mut Self) -> Result<R, E>,
        E: From<Error>,
    {
        let mut scope = Scope { outer: self.depth()?, conn: self, ended: false };
        let result = scope.conn.run(body).await;
        scope.ended = true;
        result
    }

    async fn run<R, E: From<Error>>(
        &mut self,
        body: impl AsyncFnOnce(&mut Self) -> Result<R, E>,
    ) -> Result<R, E> {
        Ansi::begin_transaction(&mut **self).await?;
        let result = body(self).await;
        if result.is_ok() {
            Ansi::commit_transaction(&mut **self).await?;
        } else {
            // The body's error says why. If this fails too, the scope sees to it.
            let _ = Ansi::rollback_transaction(&mut **self).await;
        }
        result
    }

    fn depth(&mut self) -> Result<Option<NonZeroU32>, Error> {
        Ansi::transaction_manager_status_mut(&mut **self).transaction_depth()
    }

    pub(super) fn forget_transaction(&mut self) {
        *self.transaction_state() = Ansi::default();
    }
}

/// Undoes a transaction that did not end in good order.
struct Scope<'a> {
    conn: &'a mut PgConn,
    /// The depth before it began.
    outer: Option<NonZeroU32>,
    ended: bool,
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        if self.ended && self.conn.depth() == Ok(self.outer) {
            return;
        }
        if self.outer.is_some() {
            Ansi::transaction_manager_status_mut(&mut **self.conn).set_in_error();
        } else {
            // The first poll queues it, ahead of whatever is sent next.
            let _ = self.conn.batch_execute("ROLLBACK").now_or_never();
            self.conn.forget_transaction();
        }
    }
}
