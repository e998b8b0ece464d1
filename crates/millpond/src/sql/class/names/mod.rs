//! The fixed lists of built-in functions, and of keywords that a parenthesis may follow.
//!
//! A function that runs SQL given as text, such as `query_to_xml` or `ts_stat`, is on no list.

use std::collections::HashSet;
use std::sync::LazyLock;

use super::tokens::unquoted;
use super::{Class, Dialect};

type Names = LazyLock<HashSet<&'static str>>;

static POSTGRES_SYNTAX: Names = Names::new(|| words(include_str!("postgres_syntax.txt")));
static POSTGRES_FUNCTIONS: Names = Names::new(|| words(include_str!("postgres_functions.txt")));
static MYSQL: Names = Names::new(|| words(include_str!("mysql.txt")));

fn words(list: &'static str) -> HashSet<&'static str> {
    list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect()
}

/// What a call does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Function {
    Is(Class),
    /// It depends on the last argument.
    SetConfig,
}

/// What a name does before a parenthesis, if it is the database's own.
pub(super) fn built_in(name: &[&str], dialect: Dialect) -> Option<Function> {
    match (dialect, name) {
        (Dialect::Postgres, [word]) if POSTGRES_SYNTAX.contains(word) => {
            Some(Function::Is(Class::READ))
        }
        (Dialect::Postgres, [name] | ["pg_catalog" | "\"pg_catalog", ".", name]) => {
            postgres(unquoted(name))
        }
        (Dialect::MySql, [name]) => mysql(name).map(Function::Is),
        _ => None,
    }
}

fn postgres(name: &str) -> Option<Function> {
    Some(Function::Is(match name.strip_suffix("_shared").unwrap_or(name) {
        "pg_advisory_lock" | "pg_try_advisory_lock" => Class::SETS_STATE.and(Class::LOCKS),
        "pg_advisory_xact_lock" | "pg_try_advisory_xact_lock" => Class::LOCKS,
        "pg_advisory_unlock" => Class::SETS_STATE,
        _ => match name {
            "set_config" => return Some(Function::SetConfig),
            "pg_advisory_unlock_all" | "setseed" => Class::SETS_STATE,
            "nextval"
            | "setval"
            | "pg_notify"
            | "pg_cancel_backend"
            | "pg_terminate_backend"
            | "pg_reload_conf"
            | "txid_current"
            | "pg_current_xact_id"
            | "lo_create"
            | "lo_from_bytea"
            | "lo_put"
            | "lo_unlink" => Class::WRITE,
            _ if POSTGRES_FUNCTIONS.contains(name) => Class::READ,
            _ => return None,
        },
    }))
}

fn mysql(name: &str) -> Option<Class> {
    match unquoted(name) {
        "get_lock" => Some(Class::SETS_STATE.and(Class::LOCKS)),
        "release_lock" | "release_all_locks" => Some(Class::SETS_STATE),
        // In quotes, many a built-in's name means a stored function instead.
        _ if matches!(name, "nextval" | "setval") => Some(Class::WRITE),
        _ => MYSQL.contains(name).then_some(Class::READ),
    }
}
