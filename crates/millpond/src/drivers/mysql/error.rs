//! What mysql_async's errors mean.

use mysql_async::{DriverError, ServerError};

use crate::error::{Error, ErrorKind};

/// The error of a request. `atomic` says that its failure means that it did nothing.
pub(super) fn translate(cause: mysql_async::Error, atomic: bool) -> Error {
    let error = match &cause {
        mysql_async::Error::Server(server) => from_server(server, atomic),
        mysql_async::Error::Driver(DriverError::LocalInfile(_)) => {
            Error::misuse("LOAD DATA LOCAL needs an infile handler on the raw connection")
        }
        mysql_async::Error::Io(mysql_async::IoError::Io(io)) => lost(io),
        // mysql_async closes the connection after every error that is not the server's.
        other => lost(other),
    };
    error.with_source(cause)
}

pub(super) fn lost(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("the connection was lost: {why}"))
}

/// Whether the connection is of no more use after this error.
pub(super) fn is_fatal(error: &mysql_async::Error) -> bool {
    match error {
        mysql_async::Error::Server(server) => kind_of(server) == ErrorKind::ConnectionLost,
        _ => true,
    }
}

fn kind_of(error: &ServerError) -> ErrorKind {
    match error.code {
        1022 | 1062 | 1169 | 1586 => ErrorKind::UniqueViolation,
        1216 | 1217 | 1451 | 1452 => ErrorKind::ForeignKeyViolation,
        1048 | 1364 => ErrorKind::NotNullViolation,
        3819 => ErrorKind::CheckViolation,
        // The two servers give different meanings to the numbers from 4000.
        4025 if error.state == "23000" => ErrorKind::CheckViolation,
        4031 if error.message.contains("inactivity") => ErrorKind::ConnectionLost,
        1020 => ErrorKind::SerializationFailure,
        1213 => ErrorKind::Deadlock,
        1205 | 3572 => ErrorKind::LockTimeout,
        1243 | 1615 => ErrorKind::StalePlan,
        // It stands for any option that forbids a statement, and names the option.
        1290 if error.message.contains("read-only") => ErrorKind::ReadOnly,
        1792 | 1836 => ErrorKind::ReadOnly,
        1317 | 1969 | 3024 => ErrorKind::Cancelled,
        1053 | 1152..=1161 | 1927 => ErrorKind::ConnectionLost,
        _ => ErrorKind::Database,
    }
}

fn from_server(server: &ServerError, atomic: bool) -> Error {
    let (kind, code) = (kind_of(server), server.code);
    let mut error =
        Error::new(kind, format!("{} (error {code})", server.message)).with_code(code.to_string());
    if let Some(name) = constraint(kind, &server.message) {
        error = error.with_constraint(name);
    }
    if atomic && matches!(kind, ErrorKind::ReadOnly | ErrorKind::StalePlan) {
        error = error.with_proof_not_run();
    }
    error
}

/// The server names a constraint only in its message.
fn constraint(kind: ErrorKind, message: &str) -> Option<&str> {
    let after = |opening, closing| Some(message.split_once(opening)?.1.split_once(closing)?.0);
    match kind {
        // The duplicate value comes first and may hold anything. MySQL 8 writes `table.key`.
        ErrorKind::UniqueViolation => {
            let key = message.rsplit_once(" for key '")?.1.strip_suffix('\'')?;
            Some(key.split_once('.').map_or(key, |(_, key)| key))
        }
        ErrorKind::ForeignKeyViolation => after("CONSTRAINT `", '`'),
        ErrorKind::CheckViolation => after("CONSTRAINT `", '`').or(after("constraint '", '\'')),
        _ => None,
    }
}
