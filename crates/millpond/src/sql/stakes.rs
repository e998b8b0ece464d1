//! What an error means for a write: that it did not happen, or that it may have.

use super::driver::{Class, Control};
use crate::error::{Error, ErrorKind};

/// What a statement may have made permanent by the time it fails or goes unanswered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stakes {
    /// It is a read, or its transaction has yet to commit.
    None,
    AllOrNothing,
    Partial,
}

impl Stakes {
    #[inline]
    pub fn of(class: Class, in_transaction: bool) -> Self {
        let commits = matches!(class.control, Control::Commit | Control::ImplicitCommit);
        match commits || !(in_transaction || class.read_only) {
            false => Self::None,
            true if class.atomic => Self::AllOrNothing,
            true => Self::Partial,
        }
    }

    #[cold]
    pub fn explain(self, error: Error) -> Error {
        if self != Self::None && error.kind() == ErrorKind::ConnectionLost && !error.did_not_run() {
            let context = "the outcome is unknown: the write was sent, and may have happened";
            return error.recast(ErrorKind::OutcomeUnknown, context);
        }
        error
    }

    #[cold]
    pub fn after_deadline(self, error: Error) -> Error {
        match (error.kind(), self) {
            (ErrorKind::Cancelled, Self::Partial) if !error.did_not_run() => error.recast(
                ErrorKind::OutcomeUnknown,
                "the outcome is unknown: the deadline passed, and part of the work may have been committed",
            ),
            (ErrorKind::Cancelled, _) => {
                error.recast(ErrorKind::DeadlineExceeded, "the deadline passed, and nothing was written")
            }
            _ => error,
        }
    }

    #[cold]
    pub fn unanswered(self) -> Error {
        if self == Self::None {
            return Error::new(
                ErrorKind::DeadlineExceeded,
                "the deadline passed while the statement ran",
            );
        }
        let message = "the outcome is unknown: the deadline passed after the write was sent, and it may have happened";
        Error::new(ErrorKind::OutcomeUnknown, message)
    }
}
