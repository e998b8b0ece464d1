//! What was seen and found, as JSON or as text.

use std::collections::BTreeMap;
use std::env;
use std::io::{IsTerminal, stdout};

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// What could not be checked, and why.
    pub not_seen: Vec<String>,
    pub database: Option<String>,
    pub connections: Option<Connections>,
    pub facts: BTreeMap<&'static str, serde_json::Value>,
    pub sessions: Vec<Sessions>,
    pub proxy_pools: Vec<ProxyPool>,
    pub pools: Vec<Pool>,
}

#[derive(Serialize)]
pub struct Finding {
    code: &'static str,
    pub severity: Severity,
    evidence: String,
    advice: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It is happening now.
    Problem,
    /// The configuration invites trouble.
    Advice,
}

#[derive(Serialize)]
pub struct Connections {
    pub limit: u64,
    /// The limit, less what is reserved for administrators.
    pub usable: u64,
    pub used: u64,
    pub left: u64,
}

/// The sessions of one application in one state.
#[derive(Serialize)]
pub struct Sessions {
    pub application: String,
    pub state: String,
    pub count: u64,
    pub longest_seconds: f64,
}

#[derive(Serialize)]
pub struct ProxyPool {
    pub name: String,
    pub pool_mode: String,
    pub clients_active: u64,
    pub clients_waiting: u64,
    pub servers_active: u64,
}

/// An application's pool, from its metrics.
#[derive(Serialize)]
pub struct Pool {
    pub name: String,
    /// None if it has no limit.
    pub max_size: Option<u64>,
    pub in_use: u64,
    /// The evidence that nothing is wrong with it, if so.
    pub all_clear: Option<String>,
}

impl Report {
    pub fn problem(&mut self, code: &'static str, evidence: String, advice: &'static str) {
        self.findings.push(Finding { code, severity: Severity::Problem, evidence, advice });
    }

    pub fn advise(&mut self, code: &'static str, evidence: String, advice: &'static str) {
        self.findings.push(Finding { code, severity: Severity::Advice, evidence, advice });
    }

    pub fn has_problem(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Problem)
    }

    pub fn text(&self) -> String {
        let mut lines = self.fact_lines();
        lines.extend(self.not_seen.iter().map(|what| format!("Not seen: {what}")));
        for Finding { code, severity, evidence, advice } in &self.findings {
            let label = match severity {
                Severity::Problem => paint("problem", AnsiColor::Red),
                Severity::Advice => paint("advice", AnsiColor::Yellow),
            };
            lines.push(format!("\n{label}: {code}\n  {evidence}\n  What to do: {advice}"));
        }
        if self.findings.is_empty() {
            let scope = if self.not_seen.is_empty() { "" } else { " in what could be seen" };
            lines.push(format!(
                "\n{}: nothing is wrong{scope}.",
                paint("All clear", AnsiColor::Green)
            ));
        }
        lines.join("\n")
    }

    fn fact_lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.database.clone());
        if let Some(Connections { limit, usable, used, left }) = &self.connections {
            let reserved = limit - usable;
            lines.push(format!(
                "connections: {used} of {limit} used, {reserved} reserved, {left} left"
            ));
        }
        for (name, value) in &self.facts {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            lines.push(format!("{}: {value}", name.replace('_', " ")));
        }
        if !self.sessions.is_empty() {
            lines.push(format!("sessions  {:>10}  {:<20}  application", "longest", "state"));
        }
        for Sessions { application, state, count, longest_seconds } in &self.sessions {
            lines.push(format!("{count:>8}  {longest_seconds:>8.1} s  {state:<20}  {application}"));
        }
        lines.extend(self.proxy_pools.iter().map(|pool| {
            format!(
                "{}: {} mode, {} clients active, {} waiting, {} server connections in use",
                pool.name,
                pool.pool_mode,
                pool.clients_active,
                pool.clients_waiting,
                pool.servers_active
            )
        }));
        lines.extend(self.pools.iter().map(|Pool { name, max_size, in_use, all_clear }| {
            match (all_clear, max_size) {
                (_, None) => format!("{name}: {in_use} in use, with no limit"),
                (Some(evidence), _) => format!("{name}: not the pool: {evidence}"),
                (None, Some(max_size)) => format!("{name}: {in_use} of {max_size} in use"),
            }
        }));
        lines
    }
}

fn paint(text: &str, colour: AnsiColor) -> String {
    let wanted = stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    let style = if wanted { colour.on_default().bold() } else { Style::new() };
    format!("{style}{text}{style:#}")
}
