//! One request and all of its answer, run by a future that owns the connection.
//!
//! mysql_async stays one answer behind for good if a future of its own is dropped, so none is.

use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Params, Row, Statement};

use super::cancel::MySqlCanceller;
use super::error::{is_fatal, lost, translate};
use super::session::{self, Scope, Variables, Zone};
use super::statement::MySqlStatement;
use crate::error::Result;
use crate::sql::driver::Done;
use crate::value::Collector;

pub(super) enum Request {
    Prepare(Vec<u8>),
    Run(Statement, Params, Wanted),
    Script(String),
    /// A script whose failure nobody hears of.
    Rollback(String),
    Ping,
    Reset,
}

/// What becomes of a statement's rows.
pub(super) enum Wanted {
    None,
    All,
    /// All, each converted while it is still in the processor's cache.
    Portable(Arc<MySqlStatement>),
    OneByOne,
}

pub(super) struct Job {
    pub request: Request,
    pub stoppable: bool,
    /// If it fails, it did nothing.
    pub atomic: bool,
    pub may_set_variables: bool,
}

impl From<Request> for Job {
    fn from(request: Request) -> Self {
        Self { request, stoppable: false, atomic: false, may_set_variables: false }
    }
}

/// The parts of an answer. Each request fills its own.
#[derive(Default)]
pub(super) struct Answer {
    pub rows: Vec<Row>,
    pub portable: Collector,
    pub done: Done,
    pub prepared: Option<Statement>,
    pub restored: bool,
}

/// How a link and its running job reach each other.
#[derive(Default)]
pub(super) struct Hatch {
    row: Mutex<Option<Row>>,
    /// Nobody waits for the rows any more.
    pub discard: AtomicBool,
    pub zone: AtomicCell<Zone>,
}

impl Hatch {
    pub fn row(&self) -> MutexGuard<'_, Option<Row>> {
        self.row.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Needs no waker: whoever takes the row or sets `discard` polls the job afterwards.
    async fn pass(&self, row: Row) {
        *self.row() = Some(row);
        let taken = || self.discard.load(Relaxed) || self.row().is_none();
        poll_fn(|_| if taken() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

/// A connection, and what is known of it between jobs.
pub(super) struct Line {
    pub conn: Conn,
    pub canceller: Arc<MySqlCanceller>,
    pub hatch: Arc<Hatch>,
    pub scope: Scope,
    pub wait_timeout: Duration,
    pub answered_at: Instant,
    pub in_transaction: bool,
    pub broken: bool,
    /// Statements to close before the next request.
    pub released: Vec<Statement>,
    /// The last job's, until it is taken.
    pub answer: Option<Result<Answer>>,
}

impl Line {
    /// Forgets an answer that nobody took. Says whether that leaves a statement to close.
    pub fn drop_answer(&mut self) -> bool {
        let orphan = self.answer.take().and_then(|answer| answer.ok()?.prepared);
        orphan.map(|statement| self.released.push(statement)).is_some()
    }

    pub async fn work(mut self: Box<Self>, job: Job) -> Option<Box<Self>> {
        self.drop_answer();
        let answer = match self.clear_the_way().await {
            Ok(()) => self.answer(job).await,
            Err(error) => {
                self.broken = true;
                Err(error.with_proof_not_run())
            }
        };
        (self.answer, self.answered_at) = (Some(answer), Instant::now());
        Some(self)
    }

    async fn clear_the_way(&mut self) -> Result<()> {
        if self.broken {
            return Err(lost("the statement was not sent"));
        }
        if self.canceller.has_fired() {
            Box::pin(self.canceller.absorb(&mut self.conn)).await.map_err(lost)?;
        }
        while let Some(statement) = self.released.pop() {
            self.conn.close(statement).await.map_err(lost)?;
        }
        Ok(())
    }

    async fn answer(&mut self, job: Job) -> Result<Answer> {
        let is_rollback = matches!(job.request, Request::Rollback(_));
        self.canceller.set_running(job.stoppable);
        let result = self.exchange(job.request).await;
        self.canceller.set_running(false);
        match &result {
            // mysql_async takes the answer to a prepare for an OK packet, with nonsense for flags.
            Ok(Answer { prepared: Some(_), .. }) => {}
            Ok(_) => self.read_status(),
            Err(error) if is_fatal(error) => self.broken = true,
            // An error carries no status, and a deadlock has ended the transaction.
            Err(_) => {
                self.broken = self.conn.ping().await.is_err();
                self.read_status();
                self.broken |= is_rollback && self.in_transaction;
            }
        }
        if job.may_set_variables && !self.broken {
            match Box::pin(Variables::read(&mut self.conn)).await {
                Ok(variables) => self.follow(variables),
                Err(_) => self.broken = true,
            }
        }
        result.map_err(|error| translate(error, job.atomic))
    }

    fn done(&self) -> Done {
        let last_insert_id = self.conn.last_insert_id().and_then(|id| id.try_into().ok());
        Done { rows_affected: self.conn.affected_rows(), last_insert_id }
    }

    fn read_status(&mut self) {
        match self.conn.last_ok_packet() {
            Some(ok) => {
                self.in_transaction =
                    ok.status_flags().contains(StatusFlags::SERVER_STATUS_IN_TRANS);
            }
            None => self.broken = true,
        }
    }

    fn follow(&mut self, variables: Variables) {
        self.wait_timeout = variables.wait_timeout;
        self.hatch.zone.store(variables.zone);
    }

    async fn exchange(&mut self, request: Request) -> mysql_async::Result<Answer> {
        let mut answer = Answer::default();
        match request {
            Request::Run(statement, params, wanted) => {
                let zone = self.hatch.zone.load();
                let mut result = self.conn.exec_iter(statement, params).await?;
                // A procedure gives any number of results.
                while !result.is_empty() {
                    let Some(row) = result.next().await? else { continue };
                    match &wanted {
                        _ if self.hatch.discard.load(Relaxed) => {}
                        Wanted::None => answer.done.rows_affected += 1,
                        Wanted::All => answer.rows.push(row),
                        Wanted::Portable(of) => of.layout().decode(row, zone, &mut answer.portable),
                        Wanted::OneByOne => self.hatch.pass(row).await,
                    }
                }
                // An error after the first result shows only here.
                result.drop_result().await?;
                // `RETURNING` gives rows in place of a count.
                let returned = answer.done.rows_affected;
                answer.done = self.done();
                answer.done.rows_affected = answer.done.rows_affected.max(returned);
            }
            Request::Prepare(sql) => answer.prepared = Some(self.conn.prep(sql).await?),
            Request::Script(sql) | Request::Rollback(sql) => {
                self.conn.query_drop(sql).await?;
                answer.done = self.done();
            }
            Request::Ping => self.conn.ping().await?,
            Request::Reset => {
                let setup = self.canceller.endpoint.session_setup();
                let reset = Box::pin(session::reset(&mut self.conn, setup, &self.scope)).await?;
                answer.restored = reset.inspect(|&variables| self.follow(variables)).is_some();
            }
        }
        Ok(answer)
    }
}
