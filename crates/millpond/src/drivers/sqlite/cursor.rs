//! Rows on their way from a thread to a stream, in chunks over a bounded channel.

use std::ops::ControlFlow;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use crate::value::{Collector, Row};

const CHUNKS_AHEAD: usize = 4;
/// Rows that come slowly are not held back to fill a chunk.
const CHUNK_TIME: Duration = Duration::from_millis(1);

/// The reading end. Dropping it tells the thread that no more rows are wanted.
pub(super) struct Cursor {
    chunks: mpsc::Receiver<Vec<Row>>,
    rows: std::vec::IntoIter<Row>,
    /// The statement can be stopped half way with no harm.
    pub read_only: bool,
}

/// The thread's end.
pub(super) struct Feed {
    chunks: mpsc::Sender<Vec<Row>>,
    pub rows: Collector,
    sent_at: Option<Instant>,
}

pub(super) fn channel(read_only: bool) -> (Feed, Cursor) {
    let (sender, receiver) = mpsc::channel(CHUNKS_AHEAD);
    let feed = Feed { chunks: sender, rows: Collector::default(), sent_at: None };
    (feed, Cursor { chunks: receiver, rows: Vec::new().into_iter(), read_only })
}

impl Cursor {
    /// Whether there is another row.
    pub(super) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        while self.rows.len() == 0 {
            let Some(chunk) = ready!(self.chunks.poll_recv(cx)) else { break };
            self.rows = chunk.into_iter();
        }
        Poll::Ready(self.rows.len() > 0)
    }

    pub(super) fn take_row(&mut self) -> Option<Row> {
        self.rows.next()
    }
}

impl Feed {
    /// Blocks while the reader is behind, and breaks once it has gone.
    pub(super) fn pass_on(&mut self, page_is_full: bool) -> ControlFlow<()> {
        if !page_is_full && self.sent_at.is_some_and(|at| at.elapsed() < CHUNK_TIME) {
            return ControlFlow::Continue(());
        }
        let sent = self.chunks.blocking_send(self.rows.take());
        self.sent_at = Some(Instant::now());
        if sent.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    /// Sends the last rows.
    pub(super) fn end(mut self) {
        _ = self.chunks.blocking_send(self.rows.take());
    }
}
