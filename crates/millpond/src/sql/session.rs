//! One connection, with all that is known of what its borrower did to it, and the undoing of that.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use tokio::runtime::Handle;

use super::driver::{Canceller, Link, Restored, Status};
use super::interrupt::{GRACE, Interrupt};
use super::lanes::Turn;
use super::manager::Common;
use super::options::Reset;
use super::transaction::TxState;
use super::wire::Wire;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Condition, Site, line_of};

pub(super) const SESSION_STATE_REMEDY: &str = "use SET LOCAL in a transaction or ALTER ROLE ... SET, \
     or set pool_proxy=session if the pooler is in session mode";

pub(crate) struct Session {
    pub wire: Wire,
    pub(super) stopper: Stopper,
    pub(super) tx: TxState,
    /// A statement may have changed session state.
    pub(super) dirty: bool,
    /// Something ran since the last reset.
    pub(super) used: bool,
    /// False if `after_connect` set state, which a reset would wipe out.
    resettable: bool,
    /// The borrower's place among the readers or as the writer. It is given up only once the
    /// session is clean, so that the next writer does not meet this one's locks.
    pub(super) turn: Option<Turn>,
    /// Where the present or last borrower acquired it.
    pub(super) site: Option<Site>,
}

/// The means to stop the link's statement. It is apart from the wire so that it can be used while
/// a statement borrows that.
pub(super) struct Stopper {
    canceller: Arc<dyn Canceller>,
    runtime: Handle,
    interrupt: Option<Interrupt>,
    /// What is in flight is a commit, which is never cancelled.
    pub committing: bool,
    /// The raw connection was lent after the interrupt began, so there may be more to stop.
    pub outdated: bool,
    /// A cancel failed, and might still hit a later statement.
    failed: bool,
}

impl Stopper {
    pub fn stop_after(&mut self, pause: Duration) {
        if self.interrupt.is_none() && !self.committing && !self.failed {
            self.outdated = false;
            self.interrupt = Some(Interrupt::start(&self.runtime, self.canceller.clone(), pause));
        }
    }

    #[inline]
    pub fn call_off(&mut self) {
        self.interrupt.iter_mut().for_each(Interrupt::call_off);
    }

    /// Makes way for a new interrupt, unless the last is in the middle of something.
    #[cfg(feature = "postgres")]
    pub fn forget_ended(&mut self) {
        let outcome = self.interrupt.as_mut().map(Interrupt::outcome);
        if let Some(outcome) = outcome.and_then(futures_util::FutureExt::now_or_never) {
            self.failed |= outcome.is_err();
            self.interrupt = None;
        }
    }

    /// Waits until no cancel is under way.
    async fn stand_down(&mut self) {
        if let Some(interrupt) = &mut self.interrupt {
            interrupt.call_off();
            self.failed |= interrupt.outcome().await.is_err();
            self.interrupt = None;
        }
    }
}

impl Session {
    pub(super) fn new(link: Box<dyn Link>, common: Arc<Common>) -> Self {
        let stopper = Stopper {
            canceller: link.canceller(),
            runtime: Handle::current(),
            interrupt: None,
            committing: false,
            outdated: false,
            failed: false,
        };
        Self {
            wire: Wire::new(link, common),
            stopper,
            tx: TxState::default(),
            dirty: false,
            used: false,
            resettable: true,
            turn: None,
            site: None,
        }
    }

    /// The link's status, but busy for as long as a cancel or a rollback may be under way.
    #[inline]
    pub(super) fn status(&mut self) -> Status {
        match self.wire.link.status() {
            _ if self.stopper.failed => Status::Broken,
            Status::Broken => Status::Broken,
            _ if self.stopper.interrupt.is_some() || self.tx.rollback_posted => Status::Busy,
            status => status,
        }
    }

    /// Waits out whatever an earlier call left in flight. The status is then not `Busy`.
    pub(super) async fn settle(&mut self) -> Status {
        match &mut self.stopper.interrupt {
            Some(interrupt) => {
                drop(select(self.wire.link.finish(), pin!(interrupt.failure())).await)
            }
            None => self.wire.link.finish().await,
        }
        self.stopper.stand_down().await;
        self.stopper.committing = false;
        // The cancel that was meant for the statement before it may have hit the rollback.
        let unwinding = self.tx.rollback_posted && !self.stopper.failed;
        if unwinding && self.wire.link.status() == Status::InFailedTransaction {
            self.stopper.failed |= self.wire.link.script("ROLLBACK").await.is_err();
        }
        self.tx.rollback_posted = false;
        match self.status() {
            Status::Busy => Status::Broken,
            status => status,
        }
    }

    /// Stops whatever is in flight, and waits for it.
    async fn stop(&mut self) -> Status {
        self.wire.link.disown_work();
        if self.stopper.outdated || self.stopper.interrupt.as_ref().is_some_and(Interrupt::is_spent)
        {
            self.stopper.stand_down().await;
        }
        if self.wire.link.status() == Status::Busy {
            self.stopper.stop_after(GRACE);
        }
        self.settle().await
    }

    #[inline]
    fn needs_reset(&self) -> bool {
        let always = self.used && self.wire.common.settings.reset == Reset::Always;
        // Behind a pooler, the session that a reset would reach is not the one that was used.
        (self.dirty || always || self.wire.link.state_changed()) && !self.wire.link.behind_pooler()
    }

    pub(super) fn condition(&mut self) -> Condition {
        self.wire.release_uncached();
        match self.status() {
            Status::Broken => Condition::Broken,
            Status::Idle if !self.needs_reset() => {
                self.end_lease();
                Condition::Clean
            }
            _ => Condition::Dirty,
        }
    }

    #[inline]
    fn end_lease(&mut self) {
        self.tx = TxState::default();
        self.stopper.committing = false;
        self.dirty = false;
        self.turn = None;
    }

    /// Undoes all that the borrower left. Gives `false` if only a new connection would do.
    pub(super) async fn clean(&mut self) -> Result<bool> {
        if matches!(self.stop().await, Status::InTransaction | Status::InFailedTransaction) {
            if let Some(site) = self.site.filter(|_| !self.tx.is_ours()) {
                let site = line_of(site);
                tracing::warn!(
                    site,
                    "the connection acquired at {site} came back inside a transaction that begin() did not open; it is rolled back"
                );
            }
            self.wire.link.script("ROLLBACK").await?;
        }
        if self.status() != Status::Broken && self.needs_reset() && !self.reset().await? {
            return Ok(false);
        }
        if self.settle().await != Status::Idle {
            return Err(Error::new(
                ErrorKind::ConnectionLost,
                "the connection did not become idle",
            ));
        }
        self.end_lease();
        Ok(true)
    }

    async fn reset(&mut self) -> Result<bool> {
        self.wire.meter.resets.add(1);
        if !self.resettable {
            return Ok(false);
        }
        match self.wire.link.reset().await? {
            Restored::Impossible => return Ok(false),
            Restored::WithoutStatements => self.wire.forget_statements(),
            Restored::WithStatements => {}
        }
        self.set_up().await.map(|()| true)
    }

    /// Runs `session_setup`, and takes the result as the clean state.
    pub(super) async fn set_up(&mut self) -> Result<()> {
        let link = &mut self.wire.link;
        for sql in &self.wire.common.session_setup {
            if link.behind_pooler() {
                return Err(Error::misuse(format!(
                    "session_setup cannot work behind a transaction pooler: {SESSION_STATE_REMEDY}"
                )));
            }
            link.script(sql).await.map_err(|error| error.context("session_setup failed"))?;
        }
        self.accept_state("session_setup").await
    }

    /// Takes the state that `after_connect` left as the clean one.
    pub(super) async fn keep_hook_state(&mut self) -> Result<()> {
        self.stop().await;
        self.resettable = !(self.dirty || self.wire.link.state_changed());
        self.accept_state("after_connect").await
    }

    async fn accept_state(&mut self, set_by: &str) -> Result<()> {
        match self.settle().await {
            Status::Idle => {}
            Status::InTransaction | Status::InFailedTransaction => {
                return Err(Error::misuse(format!("{set_by} left a transaction open")));
            }
            _ => return Err(Error::new(ErrorKind::ConnectionLost, "the connection was lost")),
        }
        self.wire.link.set_baseline();
        (self.dirty, self.used) = (false, false);
        Ok(())
    }

    /// Closing a socket does not stop a running statement, so that comes first.
    pub(super) async fn close(mut self) {
        if self.status() == Status::Busy {
            self.stop().await;
        }
        self.wire.link.close().await;
    }
}
