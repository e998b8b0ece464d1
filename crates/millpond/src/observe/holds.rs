//! Which lines of code are keeping connections.

use std::fmt;
use std::time::Duration;

use super::Brief;

/// What a borrower is doing with its connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
#[repr(u8)]
pub enum Activity {
    /// The pool cannot see: it is not an SQL pool, or the raw connection is being used.
    #[default]
    Held,
    /// Nothing.
    Idle,
    /// Nothing, with a transaction open.
    IdleInTransaction,
    /// Running a statement.
    Running,
    /// Holding a stream with rows unread.
    Streaming,
}

impl Activity {
    /// A name that does not change between releases, as in the metrics' label `activity`.
    pub fn code(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Idle => "idle",
            Self::IdleInTransaction => "idle_in_transaction",
            Self::Running => "running",
            Self::Streaming => "streaming",
        }
    }

    /// The activity that has this [`code`](Self::code).
    pub fn from_code(code: &str) -> Option<Self> {
        let all = [Self::Held, Self::Idle, Self::IdleInTransaction, Self::Running, Self::Streaming];
        all.into_iter().find(|activity| activity.code() == code)
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Held => "held",
            Self::Idle => "running nothing",
            Self::IdleInTransaction => "idle in a transaction",
            Self::Running => "running a statement",
            Self::Streaming => "in a stream with rows unread",
        })
    }
}

/// Present leases that one line of code acquired, and that are doing the same thing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Hold {
    /// The line, as `file:line`.
    pub site: String,
    /// What they are doing.
    pub activity: Activity,
    /// How many they are.
    pub count: usize,
    /// How many of them have gone unused for `leak_threshold`, and are not `long_lived()`.
    pub suspected_leaks: usize,
    /// The age of the oldest.
    pub oldest: Duration,
}

impl Hold {
    /// A report names this many at most.
    pub(crate) const LISTED: usize = 8;
    /// Younger leases stay out of the stats, so that a healthy pool has no series for them.
    pub(crate) const LONG: Duration = Duration::from_millis(100);

    /// A sort key that puts the likeliest culprit first.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        std::cmp::Reverse((self.suspected_leaks, self.count, self.oldest))
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} held at {}, the oldest for {}", self.count, self.site, Brief(self.oldest))?;
        match self.activity {
            Activity::Held => Ok(()),
            activity => write!(f, ", {activity}"),
        }
    }
}
