//! The judgements that PostgreSQL and MySQL share.

use std::collections::BTreeMap;
use std::time::Duration;

use humantime::format_duration;
use millpond::Settings;

use super::record::Record;
use super::report::{Connections, Report, Sessions};

const IDLE_IN_TRANSACTION_SECONDS: f64 = 10.0;
/// A busy, healthy server has shorter lock waits all the time.
const LOCK_WAIT_SECONDS: f64 = 1.0;
/// How many cases a finding spells out.
const EXAMPLES: usize = 5;

/// `used` leaves out the connection that is looking.
pub fn judge_limit(limit: u64, reserved: u64, used: u64, report: &mut Report) {
    let usable = limit.saturating_sub(reserved);
    let left = usable.saturating_sub(used);
    if left <= (usable / 10).max(1) {
        report.problem(
            "connections-nearly-exhausted",
            format!("{used} of {usable} usable connections are taken, which leaves {left}"),
            "shrink the pools of the applications that hold the most, or put a pooler in front",
        );
    }
    report.connections = Some(Connections { limit, usable, used, left });
}

/// Each session has an `id`, an `application`, a `state`, the `seconds` in it, and a `query`.
pub fn judge_sessions(sessions: &[Record], report: &mut Report) {
    let mut groups = BTreeMap::<_, (u64, f64)>::new();
    for session in sessions {
        let group = groups.entry((session.text("application"), session.text("state"))).or_default();
        *group = (group.0 + 1, group.1.max(session.number("seconds")));
    }
    for ((application, state), (count, longest_seconds)) in groups {
        let (application, state) = (application.to_owned(), state.to_owned());
        report.sessions.push(Sessions { application, state, count, longest_seconds });
    }
    report.sessions.sort_by_key(|group| std::cmp::Reverse(group.count));

    let idle = sessions.iter().filter(|session| {
        session.text("state").starts_with("idle in transaction")
            && session.number("seconds") >= IDLE_IN_TRANSACTION_SECONDS
    });
    if let Some(evidence) = longest_first(idle, describe) {
        report.problem(
            "idle-in-transaction",
            evidence,
            "commit or roll back before waiting on anything else, as an open transaction keeps its locks and old rows; a server timeout on idle transactions is the backstop. If the application uses millpond, --metrics names the line",
        );
    }
}

/// Each wait has the waiter's `id`, its `seconds`, and the `blocker` if that is known.
pub fn judge_locks(waits: &[Record], sessions: &[Record], report: &mut Report) {
    let name = |id: &str| match sessions.iter().find(|session| session.text("id") == id) {
        Some(session) => describe(session),
        None if id.is_empty() => "a holder that the server does not name".to_owned(),
        None => format!("session {id}"),
    };
    let long = waits.iter().filter(|wait| wait.number("seconds") >= LOCK_WAIT_SECONDS);
    let explain = |wait: &Record| {
        let (waiter, blocker) = (name(wait.text("id")), name(wait.text("blocker")));
        format!(
            "{waiter} has waited {:.0} s for a lock, blocked by {blocker}",
            wait.number("seconds")
        )
    };
    if let Some(evidence) = longest_first(long, explain) {
        report.problem(
            "lock-wait",
            evidence,
            "end or shorten the blocker's transaction; a larger pool would only add waiters",
        );
    }
}

/// `timeout` is how long the server lets a connection idle, where zero is for ever.
pub fn judge_timeout(setting: &str, timeout: Duration, pool: &Settings, report: &mut Report) {
    let limits = [("lifetime", pool.max_lifetime), ("idle time", pool.idle_timeout)];
    let mut longer: Vec<_> = (limits.iter())
        .filter_map(|&(name, limit)| Some((name, limit.filter(|&limit| limit > timeout)?)))
        .map(|(name, limit)| format!("{name} of {}", format_duration(limit)))
        .collect();
    if limits.iter().all(|(_, limit)| limit.is_none()) {
        longer.push("unlimited lifetime".to_owned());
    }
    if !timeout.is_zero() && !longer.is_empty() {
        let (timeout, longer) = (format_duration(timeout), longer.join(" and "));
        report.advise(
            "server-timeout-too-short",
            format!("the server's {setting} is {timeout}, shorter than the pool's {longer}"),
            "set pool_max_conn_lifetime and pool_max_conn_idle_time below it, so that the pool closes a connection before the server does",
        );
    }
}

fn describe(session: &Record) -> String {
    let [id, application, state] = ["id", "application", "state"].map(|name| session.text(name));
    let seconds = session.number("seconds");
    match session.text("query") {
        _ if session.text("seconds").is_empty() => format!("session {id} ({application})"),
        "" => format!("session {id} ({application}, {state} for {seconds:.0} s)"),
        sql => format!("session {id} ({application}, {state} for {seconds:.0} s, SQL: {sql})"),
    }
}

fn longest_first<'a>(
    cases: impl Iterator<Item = &'a Record>,
    explain: impl Fn(&Record) -> String,
) -> Option<String> {
    let mut cases: Vec<_> = cases.collect();
    cases.sort_by(|a, b| b.number("seconds").total_cmp(&a.number("seconds")));
    let mut parts: Vec<_> = cases.iter().take(EXAMPLES).map(|case| explain(case)).collect();
    if cases.len() > EXAMPLES {
        parts.push(format!("and {} more", cases.len() - EXAMPLES));
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}
