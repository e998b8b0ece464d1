//! Stopping a statement that nobody wants any more.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::driver::Canceller;
use crate::error::{Error, ErrorKind, Result};

/// A cancel costs a connect, so an abandoned statement gets this long to finish by itself.
pub(super) const GRACE: Duration = Duration::from_millis(20);
/// A cancel can come too early, or find more statements queued, so it is repeated with the pause
/// doubling up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(1280);
/// One that takes this long has failed.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// A background task that cancels a link's statement until it is called off.
pub(super) struct Interrupt {
    /// Dropped to call it off.
    wanted: Option<oneshot::Sender<()>>,
    task: JoinHandle<Result<()>>,
    outcome: Option<Result<()>>,
}

impl Interrupt {
    pub fn start(runtime: &Handle, canceller: Arc<dyn Canceller>, mut pause: Duration) -> Self {
        let (wanted, mut called_off) = oneshot::channel();
        let task = runtime.spawn(async move {
            while pause <= LONGEST_PAUSE && timeout(pause, &mut called_off).await.is_err() {
                let cancelled = timeout(CANCEL_TIMEOUT, canceller.cancel()).await;
                cancelled.unwrap_or_else(|_| Err(lost("a cancel went unanswered")))?;
                pause = GRACE.max(pause * 2);
            }
            Ok(())
        });
        Self { wanted: Some(wanted), task, outcome: None }
    }

    /// No further cancel starts. One under way goes on.
    pub fn call_off(&mut self) {
        self.wanted = None;
    }

    /// Whether it will send no more cancels.
    pub fn is_spent(&self) -> bool {
        self.wanted.is_none() || self.task.is_finished()
    }

    /// Resolves once no cancel is under way. After an error, one may yet hit a later statement.
    pub async fn outcome(&mut self) -> Result<()> {
        if let Some(outcome) = &self.outcome {
            return outcome.clone();
        }
        let joined = (&mut self.task).await;
        self.outcome.insert(joined.unwrap_or_else(|_| Err(lost("a cancel was cut short")))).clone()
    }

    /// Resolves only if a cancel fails.
    pub async fn failure(&mut self) {
        if self.outcome().await.is_ok() {
            pending().await
        }
    }
}

fn lost(why: &str) -> Error {
    Error::new(ErrorKind::ConnectionLost, why)
}
