use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use testkit::{MySql, Postgres, Server};

use crate::{millpond, run};

#[test]
fn at_a_rate_latency_includes_the_backlog() {
    let words = "load --sleep 20ms --rate 10000 --requests 20 --deadline 1m --pool-size 1 --json";
    let outcome = run(words, &[]).expect_code(0);
    assert_eq!(outcome.column("requests"), [20.0]);
    assert_eq!(outcome.json()["rate"], 10_000.0);
    assert!(outcome.column("p99_ms")[0] >= 390.0);
}

#[test]
fn a_request_past_its_deadline_fails() {
    for pace in ["--rate 1000", "--concurrency 2"] {
        let words = format!("load --sleep 1m {pace} --requests 4 --deadline 20ms --pool-size 1");
        let outcome = run(&words, &["--json"]).expect_code(1);
        assert_eq!(outcome.column("errors"), [4.0]);
        assert!(outcome.mentions("--deadline of 20ms"));
    }
}

#[test]
fn overload_is_shed() {
    let words = "load --sleep 1m --rate 1000000 --requests 10100 --deadline 5s --pool-size 1";
    let outcome = run(words, &["--json"]).expect_code(1);
    assert_eq!(outcome.column("errors"), [10_100.0]);
    assert!(outcome.mentions("10000 requests were under way"), "{}", outcome.stdout);
}

fn the_last_connections_are_left(server: &dyn Server, limit: &str) {
    let url = server.database().url();
    let nearly_all = server.sql(limit).parse::<usize>().unwrap() - 5;
    let words = format!("load --requests 5 --pool-size 2,{nearly_all} --json");
    let outcome = run(&words, &[&url]).expect_code(0);
    assert_eq!(outcome.column("pool_size"), [2.0]);
    assert_eq!(outcome.json()["skipped"][0]["pool_size"], nearly_all);
    assert!(outcome.stderr.contains(&format!("Stopped short of pool size {nearly_all}")));
    run(&format!("load --pool-size {nearly_all}"), &[&url]).expect_refusal("room for none");
}

#[test]
fn postgres_keeps_its_last_connections() {
    the_last_connections_are_left(Postgres::shared(), "SHOW max_connections");
}

#[test]
fn mysql_keeps_its_last_connections() {
    the_last_connections_are_left(MySql::shared(), "SELECT @@max_connections");
}

#[test]
fn ctrl_c_prints_the_size_under_way() {
    let database = Postgres::shared().database();
    database.sql("CREATE TABLE hits (n int)");
    let words = "load --duration 2m --concurrency 1 --pool-size 1,2 --json --sql";
    let mut command = millpond(words, &["INSERT INTO hits VALUES (1)", &database.url()]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let start = Instant::now();
    while database.sql("SELECT count(*) > 1 FROM hits") != "t" && start.elapsed().as_secs() < 60 {
        std::thread::sleep(Duration::from_millis(20));
    }
    Command::new("sh").args(["-c", &format!("kill -s INT {}", child.id())]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["runs"][0]["partial"], true);
    assert!(report["runs"][0]["requests"].as_u64().unwrap() > 0);
}
