//! The forms in which SQL is given to a call.

use std::borrow::Cow;
use std::sync::Arc;

/// SQL for a call: a string, a [`Statement`], or either wrapped in [`Uncached`].
pub trait AsSql {
    /// The text, which goes to the server untouched.
    fn sql(&self) -> &str;

    /// Whether the statement may stay prepared on the connection.
    fn is_cached(&self) -> bool {
        true
    }
}

/// A statement that the server has accepted. It belongs to the pool, and is prepared on each
/// connection when it is first run there.
#[derive(Clone, Debug)]
pub struct Statement(pub(super) Arc<str>);

/// Keeps one-off SQL out of the statement cache: `db.query(Uncached(sql), ())`.
#[derive(Clone, Copy, Debug)]
pub struct Uncached<S>(pub S);

macro_rules! string_as_sql {
    ($($string:ty),+) => {$(
        impl AsSql for $string {
            fn sql(&self) -> &str {
                self
            }
        }
    )+};
}

string_as_sql!(str, String, Box<str>, Arc<str>, Cow<'_, str>);

impl AsSql for Statement {
    fn sql(&self) -> &str {
        &self.0
    }
}

impl<S: AsSql + ?Sized> AsSql for &S {
    fn sql(&self) -> &str {
        S::sql(self)
    }

    fn is_cached(&self) -> bool {
        S::is_cached(self)
    }
}

impl<S: AsSql> AsSql for Uncached<S> {
    fn sql(&self) -> &str {
        self.0.sql()
    }

    fn is_cached(&self) -> bool {
        false
    }
}
