//! What the wire says about a connection: bytes in, state out, and no I/O.
//!
//! tokio-postgres hides the transaction status, the requests in flight and the cancel key. They are
//! all in the frames that pass, so [`Protocol`] reads those. A *request* is everything up to a Sync
//! or a Query frame, and the server ends its answer to each with one ReadyForQuery, in order.
//!
//! The bytes pass unchanged, with these exceptions:
//! - Behind a transaction pooler, named statements become unnamed, since the next request may reach
//!   another server session.
//! - Behind one, a borrower's raw statement that sets session state is replaced by one that fails.
//! - A failed `COPY` can draw a second ReadyForQuery, on which tokio-postgres would hang up.
//! - A batch's statements share a Sync, since the server makes a system call to answer each one.
//!   tokio-postgres is given the ReadyForQuery frames that it then misses.
//! - A `BEGIN` may be put in, and its answer taken out: see [`opening`].

mod frames;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzz;
mod inbound;
mod opening;
mod outbound;
mod session;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use self::frames::Scanner;
pub(super) use self::frames::{Frame, put, string};
pub(super) use self::inbound::DRIFTED;
use self::opening::Opening;
pub(super) use self::outbound::Outgoing;
use self::session::Session;
use crate::sql::driver::{Status, Texts};

/// Why the connection cannot go on.
pub(super) type Violation = &'static str;

/// What stands between us and the server session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pooler {
    /// The session is ours for as long as the connection.
    None,
    /// The session may change between transactions.
    Transaction,
    /// The session may change, but prepared statements follow us.
    TracksStatements,
}

/// Counts that only grow. Two readings tell how far a call came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// Requests sent, other than those that only close something.
    pub(super) sent: u64,
    /// BindCompletes received. A prepared statement starts to run only after its own.
    pub(super) bound: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Purpose {
    /// A Sync alone.
    #[default]
    Ping,
    /// It only closes a statement or a portal.
    Close,
    /// The CopyDone or CopyFail that ends a `COPY FROM STDIN`, with its Sync.
    CopyTail,
    /// See [`opening`].
    Begin,
    Work,
}

#[derive(Default)]
struct Request {
    purpose: Purpose,
    commits: bool,
    /// A borrower may still be waiting for it, so a cancel meant for an earlier one passes it by.
    spared: bool,
    /// The server has sent CopyInResponse.
    copying: bool,
    failed: bool,
    /// Its Sync was left out. It ends with its Execute, or is skipped up to the next Sync.
    joined: bool,
    /// The name of the statement that it prepares.
    prepares: Option<Box<[u8]>>,
    /// Set if we put a Parse and a Describe before its Bind: the result types that tokio-postgres
    /// will decode by.
    expects: Option<Arc<[u32]>>,
}

/// A named statement that needs something done when it is bound.
#[derive(Default)]
struct Named {
    commits: bool,
    dirties: bool,
    /// To prepare it again: the SQL, the parameter types as a Parse frame lists them, and the
    /// result types. Kept only behind [`Pooler::Transaction`].
    sql: Vec<u8>,
    parameters: Vec<u8>,
    columns: Arc<[u32]>,
}

/// The state of one connection.
pub(super) struct Protocol {
    texts: Arc<Texts>,
    pub(super) pooler: Pooler,
    /// The frames come from a borrower, so nobody has classed their SQL.
    pub(super) raw: bool,
    pub(super) session: Session,
    /// Something outside the frames has shown that the connection is of no more use.
    pub(super) broken: bool,
    /// A cancel has been decided on, and the server has yet to confirm it.
    pub(super) cancelling: bool,
    /// The frames come from a batch, in a transaction, so its requests may be [`Request::joined`].
    pub(super) batching: bool,
    /// Joined requests that have ended with the frame just received.
    unanswered: usize,
    opening: Opening,
    /// New requests are [`Request::spared`].
    sparing: bool,
    /// The startup packet, which alone has no tag, has passed.
    started: bool,
    /// The request whose Sync has yet to be sent.
    open: Request,
    /// Requests that await their ReadyForQuery, oldest first.
    in_flight: VecDeque<Request>,
    /// A failed `COPY` may or may not draw one more ReadyForQuery.
    stray_possible: bool,
    named: HashMap<Box<[u8]>, Named>,
    scanner: Scanner,
    transaction: Status,
    progress: Progress,
    key: Vec<u8>,
}

impl Protocol {
    pub(super) fn new(texts: Arc<Texts>, statement_cache_capacity: usize) -> Self {
        let login = Request { purpose: Purpose::Work, ..Request::default() };
        Self {
            texts,
            pooler: Pooler::None,
            raw: false,
            session: Session::new(statement_cache_capacity),
            broken: false,
            cancelling: false,
            batching: false,
            unanswered: 0,
            opening: Opening::None,
            sparing: false,
            started: false,
            open: Request::default(),
            in_flight: VecDeque::from([login]),
            stray_possible: false,
            named: HashMap::new(),
            scanner: Scanner::default(),
            transaction: Status::Idle,
            progress: Progress::default(),
            key: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn status(&self) -> Status {
        match self.running() {
            _ if self.broken => Status::Broken,
            Some(_) => Status::Busy,
            None if self.opening != Opening::None => Status::InTransaction,
            None => self.transaction,
        }
    }

    /// Whether something is running that may be stopped.
    pub(super) fn cancellable(&self) -> bool {
        self.running().is_some_and(|request| !request.commits && !request.spared)
    }

    pub(super) fn spare_later_work(&mut self) {
        self.sparing = true;
    }

    /// Whether a request that is to be spared must wait, as a cancel for an earlier one could hit
    /// it. A `COPY` ends only on what is sent to it.
    #[inline]
    pub(super) fn holds_back(&self) -> bool {
        let copying = || self.running().is_some_and(|request| request.copying);
        self.sparing && (self.cancelling || (self.cancellable() && !copying()))
    }

    #[inline]
    pub(super) fn spare_nothing(&mut self) {
        if std::mem::take(&mut self.sparing) {
            self.in_flight.iter_mut().for_each(|request| request.spared = false);
        }
    }

    /// Whether the server is taking the data of a `COPY FROM STDIN`.
    pub(super) fn copying(&self) -> bool {
        self.in_flight.iter().any(|request| request.copying && !request.failed)
    }

    /// Whether a `COPY FROM STDIN` has begun and, failed or not, has yet to be ended.
    pub(super) fn is_in_copy(&self) -> bool {
        self.in_flight.iter().any(|request| request.copying)
    }

    /// Whether no answer is due, and none has come in part.
    pub(super) fn is_quiet(&self) -> bool {
        self.in_flight.is_empty() && self.scanner.is_between_frames()
    }

    #[inline]
    pub(super) fn progress(&self) -> Progress {
        self.progress
    }

    /// The body of BackendKeyData: a process id, then the secret.
    pub(super) fn cancel_key(&self) -> &[u8] {
        &self.key
    }

    /// The process id given at login. A proxy makes one up.
    pub(super) fn process_id(&self) -> Option<i32> {
        self.key.first_chunk().copied().map(i32::from_be_bytes)
    }

    #[inline]
    fn running(&self) -> Option<&Request> {
        let runs = |request: &&Request| !matches!(request.purpose, Purpose::Close | Purpose::Begin);
        // Nearly always there is no request, or the first is the one.
        Some(self.in_flight.front()?).filter(runs).or_else(|| self.in_flight.iter().find(runs))
    }
}
