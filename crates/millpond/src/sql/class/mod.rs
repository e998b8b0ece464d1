//! What an SQL text may do to the session and the data, judged from its tokens.

/// Which SQL a database speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

/// What a text may do to the session, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Nothing that outlasts its transaction.
    Clean,
    /// It runs code that cannot be seen from here.
    Unknown,
    /// It is known to set session state.
    SetsState,
}

/// What a text does to the transaction around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Nothing, or only savepoints.
    None,
    /// It begins or rolls back a transaction, and commits none.
    BeginOrRollback,
    /// It says `COMMIT`, or a synonym.
    Commit,
    /// It commits without saying so, as DDL does on MySQL.
    ImplicitCommit,
}

/// The verdict on one SQL text. For several statements, each field is the worst among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    /// What it may do to the session.
    pub effect: Effect,
    /// What it does to the transaction.
    pub control: Control,
    /// It is known to write nothing and to notify nobody.
    pub read_only: bool,
    /// It takes row, table or advisory locks by name, as `FOR UPDATE` does.
    pub locks: bool,
    /// It is one statement that cannot commit part of its work, so failure means it did nothing.
    pub atomic: bool,
    /// It is a `COPY` from or to the client.
    pub copies: bool,
}

impl Class {
    /// The class of a text about which nothing is known.
    pub const UNKNOWN: Self = Self {
        effect: Effect::Unknown,
        control: Control::None,
        read_only: false,
        locks: true,
        atomic: false,
        copies: false,
    };
}

/// Classes `sql`. `trusted` names functions, in lower case and with or without a schema, that set
/// no session state; they may still write.
pub(crate) fn classify(_sql: &str, _dialect: Dialect, _trusted: &[String]) -> Class {
    Class::UNKNOWN
}
