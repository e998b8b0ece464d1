//! Getting a connection for a call, and trying another on proof that the call did not run.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::driver::{Class, Control, Dialect, Effect, Status};
use super::held::{Held, earlier, from_now};
pub(crate) use super::lanes::Access;
use super::lanes::Lanes;
use super::manager::{Common, SqlManager};
use super::options::TxOptions;
use super::work::{Origin, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::observe::{Activity, Observed, Recorders, Stats, StatsSource};
use crate::pool::{Pool, Settings, Site};

/// How often a call moves to another connection. After the first death the rest are pinged before
/// use, so more are seldom needed.
const RETRIES: u8 = 3;

/// A pool of sessions, and the deadline that this handle puts on calls.
#[derive(Clone)]
pub struct Source {
    core: Arc<Core>,
    limit: Option<Duration>,
    until: Option<Instant>,
}

struct Core {
    pool: Pool<SqlManager>,
    lanes: Option<Lanes>,
}

impl Observed for Core {
    fn stats(&self) -> Stats {
        let mut stats = Stats { runs_sql: true, ..self.pool.stats() };
        self.lanes.iter().for_each(|lanes| lanes.add_waits_to(&mut stats));
        stats
    }

    fn recorders(&self) -> &Recorders {
        self.pool.recorders()
    }
}

impl Source {
    pub(super) fn new(pool: Pool<SqlManager>) -> Self {
        let one_writer = pool.manager().driver.dialect() == Dialect::Sqlite;
        let lanes = one_writer.then(|| Lanes::new(&pool.settings()));
        Self { core: Arc::new(Core { pool, lanes }), limit: None, until: None }
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Pool<SqlManager> {
        &self.core.pool
    }

    #[inline]
    pub(crate) fn common(&self) -> &Common {
        &self.pool().manager().common
    }

    pub(super) fn bounded(&self, limit: Option<Duration>, until: Option<Instant>) -> Self {
        let until = earlier(self.until, until);
        Self { core: self.core.clone(), limit: limit.or(self.limit), until }
    }

    /// The deadline that the user set for something that starts now.
    #[inline]
    fn own_deadline(&self) -> Option<Instant> {
        earlier(self.until, from_now(self.limit))
    }

    /// The deadline of a call that starts now.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.own_deadline().or_else(|| from_now(self.common().settings.query_timeout))
    }

    // An `async fn` would keep two copies of its arguments for as long as the caller waits.
    #[expect(clippy::manual_async_fn)]
    pub(crate) fn hold(
        &self,
        access: Access,
        site: Site,
        deadline: Option<Instant>,
    ) -> impl Future<Output = Result<Held>> + Send {
        async move {
            if self.core.lanes.is_some() || deadline.is_some() {
                // Boxed so that other callers carry no room for a timer or a lane.
                return Box::pin(self.hold_by(access, site, deadline)).await;
            }
            Ok(Held::leased(self.pool().acquire_at(site).await?, None, site))
        }
    }

    async fn hold_by(&self, access: Access, site: Site, deadline: Option<Instant>) -> Result<Held> {
        let (turn, queued) = match &self.core.lanes {
            Some(lanes) => lanes
                .enter(access, site, deadline)
                .await
                .map(|(turn, queued)| (Some(turn), queued))?,
            None => (None, None),
        };
        let lease = self.pool().acquire_by(site, deadline, queued).await?;
        Ok(Held::leased(lease, turn, site))
    }

    /// A connection for the user to keep. This handle's deadline covers all its calls.
    pub(super) async fn acquire(&self, site: Site) -> Result<Held> {
        let deadline = self.own_deadline();
        let mut held = self.hold(Access::Write, site, deadline).await?;
        held.deadline = deadline;
        held.report(Activity::Idle);
        Ok(held)
    }

    pub(crate) async fn try_acquire(&self, site: Site) -> Result<Option<Held>> {
        let turn = match &self.core.lanes {
            None => None,
            Some(lanes) => match lanes.lane(Access::Write).try_acquire_at(site).await? {
                None => return Ok(None),
                turn => turn,
            },
        };
        let Some(lease) = self.pool().try_acquire_at(site).await? else { return Ok(None) };
        let mut held = Held::leased(lease, turn, site);
        held.deadline = self.own_deadline();
        held.report(Activity::Idle);
        Ok(Some(held))
    }

    /// Runs a one-shot call. The connection comes back too, for rows that are yet to be read.
    #[expect(clippy::manual_async_fn, reason = "as for `hold`")]
    pub(crate) fn run<W: Work>(
        &self,
        work: &mut W,
        site: Site,
        deadline: Option<Instant>,
    ) -> impl Future<Output = Result<(W::Output, Held)>> + Send {
        async move {
            let (origin, class) = work.describe();
            admit(origin, class)?;
            let (access, mut retries) = (Access::of(class.read_only), RETRIES);
            loop {
                let mut held = self.hold(access, site, deadline).await?;
                // Boxed so that a caller takes little memory while it waits.
                match Box::pin(held.run(work, deadline)).await {
                    Ok(output) => return ended_cleanly(&mut held).map(|()| (output, held)),
                    Err(error) => retry(&mut held, error, &mut retries)?,
                }
            }
        }
    }

    /// A connection with a transaction open. This handle's deadline covers the whole of it.
    pub(super) async fn begin(&self, options: TxOptions, site: Site) -> Result<Held> {
        let whole = self.own_deadline();
        let deadline = whole.or_else(|| self.deadline());
        let mut retries = RETRIES;
        loop {
            let mut held = self.hold(Access::of(options.read_only), site, deadline).await?;
            held.deadline = whole;
            match Box::pin(held.begin(options, deadline)).await {
                Ok(_) => return Ok(held),
                Err(error) => retry(&mut held, error, &mut retries)?,
            }
        }
    }

    /// The same pool, with its deadline counted from now however many calls follow.
    pub(super) fn pinned(&self) -> Self {
        self.bounded(None, self.own_deadline())
    }

    pub(super) fn stats(&self) -> Stats {
        self.core.stats()
    }

    pub(super) fn stats_source(&self) -> StatsSource {
        StatsSource(Arc::<Core>::downgrade(&self.core))
    }

    pub(super) fn reconfigure(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        self.pool().reconfigure(change)?;
        self.core.lanes.iter().try_for_each(|lanes| lanes.follow(&self.pool().settings()))
    }

    pub(super) async fn close(&self, grace: Duration) -> Result<()> {
        if let Some(lanes) = &self.core.lanes {
            lanes.shut().await;
        }
        self.pool().close(grace).await
    }
}

/// Refuses a lone statement whose effect would be gone before the next call.
#[inline]
fn admit(origin: Origin, class: Class) -> Result<()> {
    if origin != Origin::Statement {
        Ok(())
    } else if class.effect == Effect::SetsState {
        Err(Error::misuse(
            "this statement sets session state, which the next call on the pool would not see: \
             run it on a connection from acquire(), or on every connection with session_setup",
        ))
    } else if matches!(class.control, Control::BeginOrRollback | Control::Commit) {
        Err(Error::misuse(
            "a transaction cannot span calls on the pool, as each may get another connection: use begin()",
        ))
    } else {
        Ok(())
    }
}

#[inline]
fn ended_cleanly(held: &mut Held) -> Result<()> {
    match held.session().wire.link.status() {
        Status::InTransaction | Status::InFailedTransaction => Err(Error::misuse(
            "the call ended inside a transaction, which is rolled back: commit it in the same script, or use begin()",
        )),
        _ => Ok(()),
    }
}

/// Gives the error back unless the call may move to another connection.
fn retry(held: &mut Held, error: Error, retries: &mut u8) -> Result<()> {
    *retries = match error.kind() {
        _ if *retries == 0 || !error.did_not_run() => return Err(error),
        ErrorKind::ConnectionLost => *retries - 1,
        // If the next server is read-only too, there is no primary for now.
        ErrorKind::ReadOnly => 0,
        _ => return Err(error),
    };
    held.session().wire.meter.retries.add(1);
    Ok(())
}
