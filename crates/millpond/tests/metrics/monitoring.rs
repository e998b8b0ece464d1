use millpond::Metrics;
use serde_json::{Value, json};
use testkit::eventually;

use crate::{promtool, sqlite};

const ALERTS: &str = include_str!("../../../../monitoring/alerts.yml");
const ALERT_TESTS: &str = include_str!("../../../../monitoring/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../../../monitoring/dashboard.json");
const GUIDE: &str = include_str!("../../../../docs/metrics.md");

#[tokio::main(flavor = "current_thread")]
async fn exported() -> String {
    let (db, _folder) = sqlite("orders");
    let _held = db.acquire().await.unwrap();
    eventually("the lease is a long one", async || !db.stats().long_holds.is_empty()).await;
    Metrics::new().add(&db).text()
}

fn alert_fields(key: &str) -> impl Iterator<Item = &str> {
    ALERTS.lines().filter_map(move |line| line.trim().strip_prefix(key))
}

/// The queries of the panels and the variables, as Grafana sends them.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let mut queries: Vec<_> = targets.map(|t| t["expr"].as_str().unwrap().to_owned()).collect();
    for variable in list(&dashboard["templating"]["list"]).iter().filter(|v| v["type"] == "query") {
        let call = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        queries.push(call.rsplit_once(',').unwrap().0.to_owned());
    }
    queries.iter().map(|query| query.replace("$__rate_interval", "5m")).collect()
}

/// The words of a query that are not labels, ranges, functions, operators or numbers.
fn metric_names(query: &str) -> Vec<String> {
    let mut bare = query.to_owned();
    for (open, close) in [("{", '}'), ("[", ']'), (" by (", ')'), (" ignoring (", ')')] {
        while let Some(start) = bare.find(open) {
            let end = start + bare[start..].find(close).unwrap();
            bare.replace_range(start..=end, " ");
        }
    }
    bare.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_' && c != ':')
        .filter(|word| word.starts_with(char::is_alphabetic) && !word.ends_with('('))
        .map(|word| word.trim_end_matches([' ', ')', ',']).to_owned())
        .filter(|word| !["and", "or", "sum", "max"].contains(&word.as_str()))
        .collect()
}

#[test]
fn every_query_names_only_exported_metrics() {
    assert_eq!(metric_names("sum by (a) (rate(b{c=\"d\"}[5m])) / up > 1"), ["b", "up"]);
    let exported = exported();
    for query in dashboard_queries().iter().map(String::as_str).chain(alert_fields("expr: ")) {
        let names = metric_names(query);
        assert!(!names.is_empty(), "no metric in {query}");
        for name in names {
            assert!(exported.contains(&format!("\n{name}{{")), "{name} in {query}");
        }
    }
}

#[test]
fn every_dashboard_query_parses() {
    let rule = |query| json!({ "record": "panel", "expr": query });
    let rules: Vec<_> = dashboard_queries().into_iter().map(rule).collect();
    let file = json!({ "groups": [{ "name": "dashboard", "rules": rules }] });
    promtool(&["check", "rules", "--lint=none", "/dev/stdin"], &file.to_string());
}

#[test]
fn each_alert_fires_on_its_fault_and_not_on_a_healthy_pool() {
    promtool(&["test", "rules", "alerts.test.yml"], "");
    for alert in alert_fields("- alert: ") {
        assert!(ALERT_TESTS.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test");
    }
}

#[test]
fn the_guide_lists_every_metric_and_alert() {
    let exported = exported();
    let types = exported.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    for name in types.map(|line| line.split_once(' ').unwrap().0).chain(alert_fields("- alert: ")) {
        assert!(GUIDE.contains(&format!("`{name}`")), "{name}");
    }
}
