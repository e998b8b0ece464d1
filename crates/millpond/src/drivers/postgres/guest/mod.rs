//! A second client on a link's socket, for a library that must own its client.
//!
//! The link keeps its own client for cleaning up. The two take [`turns`] on the one tap, which so
//! sees all that either sends. The guest's end is a [`port`], whose [`ledger`] puts into errors
//! what the link would have said of its own calls.

mod ledger;
mod port;
#[cfg(test)]
mod tests;
mod turns;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;

use futures_util::FutureExt;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls};

use self::ledger::Ledger;
use self::port::Port;
use super::error::from_login;
use super::native::{PgConn, Postgres};
use super::pump::Traffic;
use super::tap::{Negotiated, Tap};
use super::{PgDriver, PgLink};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::sql::driver::{BoxFuture, Texts};
use crate::sql::handles::SqlBuilder;
use crate::sql::wire::native;

/// A library that must own a `tokio_postgres::Client`, where [`PgConn::client_mut`] only lends one.
///
/// A pool built with [`SqlBuilder::guest`] gives it a client on each connection, which shares the
/// session with the pool's own calls and is cleaned up after as `client_mut` is. The client gets
/// three errors that no server sent:
///
/// | SQLSTATE | when |
/// |---|---|
/// | `08007` | the connection was lost, and the write or `COMMIT` may have happened |
/// | `08006` | the connection was lost, and the statement wrote nothing that lasts |
/// | `25P02` | a `COMMIT` rolled back, as its transaction had failed |
///
/// The rows of a write outside a transaction, up to 16 MiB, reach it only once that has committed.
pub trait Guest: 'static {
    /// What the library makes of a client.
    type Connection: Send + 'static;

    /// SQL that sets what [`open`](Self::open) set in the session. It runs after each reset, before
    /// `session_setup`.
    const RESTORE: &str = "";

    /// Takes the client of a new connection, before `session_setup` runs. Its SQL is trusted, even
    /// behind a transaction pooler.
    fn open(client: Client) -> impl Future<Output = Result<Self::Connection, BoxError>> + Send;

    /// Drops the prepared statements that the library keeps. It is called once one has proved stale
    /// anywhere in the pool, or the connection has over twice `statement_cache_capacity`.
    fn forget_statements(connection: &mut Self::Connection);
}

impl SqlBuilder<Postgres> {
    /// Gives `G` a client of its own on each connection. A pool has one guest at most.
    pub fn guest<G: Guest>(mut self) -> Self {
        let driver = self.driver.as_deref_mut().ok();
        if let Some(driver) = driver.and_then(|it| (it as &mut dyn Any).downcast_mut::<PgDriver>())
        {
            driver.invitation = Some(Invitation {
                open: |client| async { Ok(Box::new(G::open(client).await?) as Erased) }.boxed(),
                restore: G::RESTORE,
                stale: Arc::default(),
            });
        }
        self
    }
}

impl PgConn {
    /// Lends the connection of the pool's [`Guest`], or gives `None` if that is not `G`. A
    /// statement that the guest was waiting for when it was last lent counts as dropped, and is
    /// stopped.
    pub fn guest_mut<G: Guest>(&mut self) -> Option<&mut G::Connection> {
        let held = &mut self.inner.held;
        if native::<PgLink>(&mut *held.session().wire.link).give_up_guest_work() {
            held.stop_again();
        }
        let link = native::<PgLink>(held.raw());
        let crowded = link.is_crowded();
        let visit = link.guest.as_mut()?;
        let connection = visit.connection.downcast_mut()?;
        let stale = visit.invitation.stale.load(Relaxed);
        if std::mem::replace(&mut visit.stale, stale) != stale || crowded {
            G::forget_statements(connection);
        }
        Some(connection)
    }

    /// What [`guest_mut`](Self::guest_mut) has lent, until the pool's next call on the connection.
    pub fn guest<G: Guest>(&self) -> Option<&G::Connection> {
        let link: &PgLink = (self.inner.held.link() as &dyn Any).downcast_ref()?;
        link.guest.as_ref().filter(|_| link.is_lent())?.connection.downcast_ref()
    }
}

type Erased = Box<dyn Any + Send>;

/// What a pool knows of its guest.
#[derive(Clone)]
pub(super) struct Invitation {
    open: fn(Client) -> BoxFuture<'static, Result<Erased, BoxError>>,
    restore: &'static str,
    /// How often one of the guest's statements has been found stale.
    stale: Arc<AtomicU64>,
}

/// The guest's client, before the library has it.
pub(super) struct Arrival {
    client: Client,
    invitation: Invitation,
    ledger: ledger::Shared,
}

/// The guest on one link.
pub(super) struct Visit {
    connection: Erased,
    invitation: Invitation,
    ledger: ledger::Shared,
    /// The pool's count of stale statements when this guest last forgot its own.
    stale: u64,
}

impl Invitation {
    /// Logs the link's own client in, and makes the guest's beside it.
    pub(super) async fn log_in(
        self,
        tap: Tap,
        login: &Config,
        texts: Arc<Texts>,
    ) -> Result<(Client, Traffic, Arrival)> {
        let (ours, theirs) = turns::share(tap);
        let (own, mut first) = login.connect_raw(ours, Negotiated).await.map_err(from_login)?;

        let ledger = Ledger::shared(texts, self.stale.clone());
        let mut pretence = Config::new();
        pretence.user("guest").ssl_mode(SslMode::Disable);
        let port = Port::new(theirs, ledger.clone());
        let (client, mut second) = pretence.connect_raw(port, NoTls).await.map_err(from_login)?;

        // When either ends, so does the link.
        let traffic: Traffic = Box::new(move |cx| match first.poll_message(cx) {
            Poll::Pending => second.poll_message(cx),
            ready => ready,
        });
        Ok((own, traffic, Arrival { client, invitation: self, ledger }))
    }
}

impl Arrival {
    pub(super) async fn open(self) -> Result<Visit> {
        let Self { client, invitation, ledger } = self;
        let stale = invitation.stale.load(Relaxed);
        let connection = (invitation.open)(client).await.map_err(|cause| {
            let message = format!("the connection could not be set up: {cause}");
            Error::new(ErrorKind::Connect, message).with_source(cause)
        })?;
        Ok(Visit { connection, invitation, ledger, stale })
    }
}

impl Visit {
    pub(super) fn restore(&self) -> &'static str {
        self.invitation.restore
    }

    /// See [`Ledger::interrupted`].
    pub(super) fn interrupted(&self) {
        self.ledger.lock().interrupted();
    }

    /// Whether a statement is in flight that cannot have become a stream of rows yet.
    pub(super) fn awaits_answer(&self) -> bool {
        self.ledger.lock().awaits_answer()
    }
}
