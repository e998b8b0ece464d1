//! millpond's errors, carried inside sqlx's.

use std::io;

use millpond::ErrorKind;

/// The pool's own error, if that is what `error` carries. Its [`kind`](millpond::Error::kind) tells
/// a timeout from overload, a closed pool or a refused login.
pub fn pool_error(error: &sqlx::Error) -> Option<&millpond::Error> {
    match error {
        sqlx::Error::Io(error) => error.get_ref()?.downcast_ref(),
        sqlx::Error::Configuration(error) => error.downcast_ref(),
        _ => None,
    }
}

/// sqlx's `PoolTimedOut` and `PoolClosed` have no room for the diagnosis.
pub(crate) fn wrap(error: millpond::Error) -> sqlx::Error {
    match error.kind() {
        ErrorKind::Config => sqlx::Error::Configuration(error.into()),
        ErrorKind::AcquireTimeout | ErrorKind::DeadlineExceeded => {
            io::Error::new(io::ErrorKind::TimedOut, error).into()
        }
        _ => io::Error::other(error).into(),
    }
}
