//! What the client is told when a request fails, and what only the log is told.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use millpond::ErrorKind;

pub enum Failure {
    /// The request breaks one of the service's rules.
    Refused(&'static str),
    Database(millpond::Error),
}

impl From<millpond::Error> for Failure {
    fn from(error: millpond::Error) -> Self {
        Self::Database(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let error = match self {
            Self::Refused(why) => return (StatusCode::UNPROCESSABLE_ENTITY, why).into_response(),
            Self::Database(error) => error,
        };
        let (status, message) = answer(error.kind());
        // The error names source lines, hosts and tables, so the client gets fixed words instead.
        if status.is_server_error() {
            tracing::error!(kind = ?error.kind(), "{error}");
        }
        let again = matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT);
        (status, again.then_some([(header::RETRY_AFTER, "1")]), message).into_response()
    }
}

fn answer(kind: ErrorKind) -> (StatusCode, &'static str) {
    match kind {
        ErrorKind::NoRows => (StatusCode::NOT_FOUND, "not found"),
        ErrorKind::UniqueViolation => (StatusCode::CONFLICT, "this id is already recorded"),
        // After each of these it is certain that nothing was written.
        ErrorKind::Overloaded
        | ErrorKind::AcquireTimeout
        | ErrorKind::DeadlineExceeded
        | ErrorKind::LockTimeout
        | ErrorKind::Deadlock
        | ErrorKind::SerializationFailure
        | ErrorKind::Connect
        | ErrorKind::ConnectionLost
        | ErrorKind::ReadOnly
        | ErrorKind::Closed => (StatusCode::SERVICE_UNAVAILABLE, "nothing was done: try again"),
        // A write was sent and never answered. To call it a failure could make a client pay twice.
        ErrorKind::OutcomeUnknown => (
            StatusCode::GATEWAY_TIMEOUT,
            "this may or may not have happened: send it again with the same id",
        ),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal error"),
    }
}
