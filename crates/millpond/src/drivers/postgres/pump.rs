//! The task that moves a connection's bytes.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::sleep;
use tokio_postgres::{AsyncMessage, Notification};

use super::tap::Seen;
use crate::sql::driver::Status;

/// Rows that stay untaken for this long are behind a stream that nobody reads.
const CLOGGED_AFTER: Duration = Duration::from_millis(200);

/// Takes a connection's notifications. It runs on the connection's task and must not block.
pub(crate) type NotificationSink = Box<dyn FnMut(Notification) + Send>;

/// Polls tokio-postgres's connection, or two of them where there is a guest.
pub(super) type Traffic = Box<dyn FnMut(&mut Context<'_>) -> Poll<Option<Message>> + Send>;
type Message = Result<AsyncMessage, tokio_postgres::Error>;

/// Owns the task. Dropping it cuts the connection.
pub(super) struct Pump {
    shared: Arc<Mutex<Shared>>,
    seen: Arc<Seen>,
    task: AbortHandle,
}

struct Shared {
    /// `None` once it has ended.
    connection: Option<Traffic>,
    /// Why it ended. Callers are told only that it is closed.
    cause: Option<Arc<tokio_postgres::Error>>,
    task: Waker,
    /// Woken after the task's next turn.
    watcher: Option<Waker>,
    notifications: Option<NotificationSink>,
}

impl Shared {
    /// Polls the connection for the task, whoever calls.
    #[inline]
    fn turn(&mut self) {
        let mut cx = Context::from_waker(&self.task);
        while let Some(connection) = &mut self.connection {
            match connection(&mut cx) {
                Poll::Pending => break,
                Poll::Ready(Some(Ok(AsyncMessage::Notice(notice)))) => {
                    let (severity, code) = (notice.severity(), notice.code().code());
                    tracing::debug!(severity, code, "PostgreSQL says: {}", notice.message());
                }
                Poll::Ready(Some(Ok(AsyncMessage::Notification(notification)))) => {
                    if let Some(sink) = &mut self.notifications {
                        sink(notification);
                    }
                }
                Poll::Ready(Some(Ok(_))) => {}
                Poll::Ready(end) => {
                    self.cause = end.and_then(Result::err).map(Arc::new);
                    self.connection = None;
                    self.task.wake_by_ref();
                }
            }
        }
    }
}

#[inline]
fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The task's hold on the connection, which ends with the task, also if its runtime ends first.
struct Task(Arc<Mutex<Shared>>);

impl Task {
    fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = lock(&self.0);
        shared.task.clone_from(cx.waker());
        shared.turn();
        let (ended, watcher) = (shared.connection.is_none(), shared.watcher.take());
        drop(shared);
        watcher.into_iter().for_each(Waker::wake);
        if ended { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let mut shared = lock(&self.0);
        let ended = (shared.connection.take(), shared.notifications.take());
        let watcher = shared.watcher.take();
        drop((shared, ended));
        watcher.into_iter().for_each(Waker::wake);
    }
}

impl Pump {
    pub(super) fn spawn(connection: Traffic, seen: Arc<Seen>) -> Self {
        let shared = Arc::new(Mutex::new(Shared {
            connection: Some(connection),
            cause: None,
            task: Waker::noop().clone(),
            watcher: None,
            notifications: None,
        }));
        let task = Task(shared.clone());
        let task = tokio::spawn(poll_fn(move |cx| task.poll(cx))).abort_handle();
        Self { shared, seen, task }
    }

    /// The status, counting requests that the task has yet to pick up. `watcher` is woken when a
    /// `Busy` may have changed.
    pub(super) fn exact_status(&self, watcher: Option<&Waker>) -> Status {
        let mut shared = lock(&self.shared);
        // A busy connection is left to its task: a turn could read rows for a long time.
        if self.seen.status() != Status::Busy {
            shared.turn();
        }
        let status = match self.seen.status() {
            _ if shared.connection.is_none() => Status::Broken,
            Status::Broken => Status::Broken,
            _ if self.seen.has_unread() || self.seen.has_unsent() => Status::Busy,
            status => status,
        };
        if status == Status::Busy && watcher.is_some() {
            shared.watcher = watcher.cloned();
        }
        status
    }

    /// Has the task take a turn.
    pub(super) fn wake(&self) {
        lock(&self.shared).task.wake_by_ref();
    }

    /// Ready when more than `sent` requests have gone out and the connection is stuck on rows that
    /// nobody takes.
    pub(super) fn poll_stuck(&self, sent: u64, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = lock(&self.shared);
        let stuck = shared.connection.is_some() && self.seen.has_unread();
        if stuck && self.seen.protocol().progress().sent > sent {
            return Poll::Ready(());
        }
        shared.watcher = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Ready when the server takes no more of a `COPY FROM STDIN`.
    pub(super) fn poll_copy_refused(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = lock(&self.shared);
        if shared.connection.is_none() || !self.seen.protocol().copying() {
            return Poll::Ready(());
        }
        shared.watcher = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Cuts the connection once it is stuck on rows that nobody takes.
    pub(super) async fn cut_when_clogged(&self) {
        let mut stuck_at = None;
        loop {
            sleep(CLOGGED_AFTER).await;
            let mut shared = lock(&self.shared);
            let now = self.seen.has_unread().then(|| self.seen.reads());
            if now.is_some() && now == stuck_at {
                let connection = shared.connection.take();
                shared.task.wake_by_ref();
                return drop((shared, connection));
            }
            stuck_at = now;
        }
    }

    pub(super) fn poll_ended(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = lock(&self.shared);
        if shared.connection.is_none() {
            return Poll::Ready(());
        }
        shared.watcher = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn cause(&self) -> Option<Arc<tokio_postgres::Error>> {
        lock(&self.shared).cause.clone()
    }

    pub(super) fn send_notifications_to(&self, sink: NotificationSink) {
        lock(&self.shared).notifications = Some(sink);
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        let connection = lock(&self.shared).connection.take();
        drop(connection);
        self.task.abort();
    }
}
