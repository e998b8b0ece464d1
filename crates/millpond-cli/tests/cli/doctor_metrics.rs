//! `doctor --metrics`, on a live pool and on saved scrapes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;
use std::{fs, thread};

use millpond::{Db, Metrics};
use testkit::{Postgres, Server, eventually};

use crate::Outcome;
use crate::doctor::doctor;

/// Answers two requests on loopback.
fn serve(status: &'static str, page: impl Fn() -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://me:hunter2@{}/metrics?key=hunter2", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut socket in listener.incoming().take(2).map(Result::unwrap) {
            BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
            let page = page();
            write!(socket, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{page}", page.len())
                .unwrap();
        }
    });
    url
}

/// Each source is one scrape or a pair. They are saved as Windows would save them.
async fn saved(words: &str, sources: &[&[String]]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let mut arguments = Vec::new();
    for (replica, scrapes) in sources.iter().enumerate() {
        let save = |(index, text): (usize, &String)| {
            let path = folder.path().join(format!("{replica}-{index}.txt"));
            fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
            path.display().to_string()
        };
        let paths: Vec<_> = scrapes.iter().enumerate().map(save).collect();
        arguments.push(format!("--metrics={}", paths.join(",")));
    }
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    doctor(&format!("--json --interval 10s {words}"), &arguments).await
}

fn go(max_open: u32, waits: u32, idle_closed: u32) -> String {
    let figures = [
        ("max_open_connections", max_open),
        ("open_connections", 10),
        ("in_use_connections", 10),
        ("wait_count_total", waits),
        ("wait_duration_seconds_total", waits / 10),
        ("max_idle_closed_total", idle_closed),
    ];
    figures
        .map(|(name, value)| format!("go_sql_{name}{{db_name=\"shop, east\"}} {value}\n"))
        .concat()
}

#[tokio::test]
async fn a_live_pool_that_is_starved_by_idle_leases() {
    let db = Db::builder(Postgres::shared().database().url()).max_size(1).connect().await.unwrap();
    let metrics = Metrics::new();
    metrics.add(&db);
    let serve_metrics = || {
        let metrics = metrics.clone();
        serve("200 OK", move || metrics.text())
    };
    let calm =
        doctor("--json --interval 200ms --metrics", &[&serve_metrics()]).await.expect_code(0);
    assert_eq!(calm.codes(), [""; 0]);
    assert!(calm.json()["pools"][0]["all_clear"].is_string());

    let work = || async {
        loop {
            let _lease = db.acquire().await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let examine = async {
        eventually("waiters", async || db.stats().wait_count > 0).await;
        doctor("--json --interval 1s --metrics", &[&serve_metrics()]).await
    };
    let outcome = tokio::select! {
        outcome = examine => outcome.expect_code(1),
        _ = async { tokio::join!(work(), work(), work()) } => unreachable!(),
    };
    assert_eq!(outcome.codes(), ["connections-held-idle"]);
    assert!(!outcome.mentions("hunter2"));
}

#[tokio::test]
async fn two_files_are_before_and_after() {
    let starved = saved("", &[&[go(10, 500, 0)], &[go(10, 2500, 0)]]).await.expect_code(1);
    assert!(starved.evidence("pool-too-small").contains("2000 callers"));
    let calm = saved("", &[&[go(10, 2500, 90)], &[go(10, 2501, 90)]]).await.expect_code(0);
    assert_eq!(calm.codes(), [""; 0]);
    assert_eq!(saved("", &[&[go(10, 0, 0), go(10, 0, 90)]]).await.codes(), ["connection-churn"]);
}

#[tokio::test]
async fn restarted_counters_count_from_zero() {
    let outcome = saved("", &[&[go(10, 90_000, 0), go(10, 700, 0)]]).await;
    assert!(outcome.evidence("pool-too-small").contains("700 callers"));
    assert!(outcome.mentions("restarted"));
}

#[tokio::test]
async fn one_go_scrape_supports_no_verdict_but_shows_a_missing_limit() {
    let outcome = saved("", &[&[go(0, 90_000, 900)]]).await.expect_code(0);
    assert_eq!(outcome.codes(), ["pool-unlimited"]);
    assert!(outcome.mentions("two scrapes"));
}

#[tokio::test]
async fn replicas_add_up_against_the_limit() {
    let replicas: [&[String]; 2] = [&[go(200, 0, 0)], &[go(150, 0, 0)]];
    assert_eq!(saved("--separate --max-connections 350", &replicas).await.codes(), [""; 0]);
    let url = Postgres::shared().database().url();
    let evidence =
        saved(&format!("--separate {url}"), &replicas).await.evidence("fleet-over-limit");
    assert!(evidence.contains("350") && evidence.contains("297"), "{evidence}");
}

#[tokio::test]
async fn pgx_waits_count_only_when_the_pool_is_full() {
    let pgx = |total: u32, waits: u32| {
        format!(
            "pgxpool_max_conns 4\npgxpool_total_conns {total}\npgxpool_acquired_conns {total}\n\
             pgxpool_empty_acquire {waits}\npgxpool_acquire_duration_ns {waits}e+08\n"
        )
    };
    assert_eq!(saved("", &[&[pgx(4, 1), pgx(4, 900)]]).await.codes(), ["pool-too-small"]);
    assert_eq!(saved("", &[&[pgx(2, 1), pgx(2, 900)]]).await.codes(), [""; 0]);
}

#[tokio::test]
async fn a_source_without_pool_metrics_is_refused() {
    saved("", &[&["<html>up 1</html>".to_owned()]]).await.expect_refusal("no pool's metrics");
    doctor("--metrics missing.txt", &[]).await.expect_refusal("cannot read missing.txt");
    let outcome = doctor("--metrics", &[&serve("404 Not Found", String::new)]).await;
    assert!(!outcome.expect_refusal("404").mentions("hunter2"));
}
