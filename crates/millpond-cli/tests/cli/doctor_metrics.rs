//! `doctor --metrics`, on a live pool and on saved scrapes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;
use std::{fs, thread};

use millpond::{Db, Metrics};
use testkit::{FaultProxy, NewConnections, Postgres, Server};

use crate::doctor::doctor;
use crate::{Outcome, utf16};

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

/// What doctor makes of `db` while four callers repeat `work`.
async fn examine(db: &Db, work: impl AsyncFn()) -> Outcome {
    let metrics = Metrics::new();
    metrics.add(db);
    let url = serve("200 OK", move || metrics.text());
    let caller = || async {
        loop {
            work().await;
            tokio::task::yield_now().await;
        }
    };
    let arguments = [url.as_str()];
    tokio::select! {
        outcome = doctor("--json --interval 2s --metrics", &arguments) => outcome,
        _ = async { tokio::join!(caller(), caller(), caller(), caller()) } => unreachable!(),
    }
}

async fn pool_of_one() -> Db {
    Db::builder(Postgres::shared().database().url()).max_size(1).connect().await.unwrap()
}

#[tokio::test]
async fn a_live_pool_at_rest() {
    let calm = examine(&pool_of_one().await, std::future::pending).await.expect_code(0);
    assert_eq!(calm.codes(), [""; 0]);
    assert!(calm.json()["pools"][0]["all_clear"].is_string());
}

#[tokio::test]
async fn a_live_pool_that_is_starved_by_idle_leases() {
    let db = pool_of_one().await;
    let hold = async || {
        let _lease = db.acquire().await.unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    let outcome = examine(&db, hold).await.expect_code(1);
    assert_eq!(outcome.codes(), ["connections-held-idle"]);
    assert!(!outcome.mentions("hunter2"));
}

#[tokio::test]
async fn a_live_pool_that_is_too_small_or_runs_slow_sql() {
    let db = pool_of_one().await;
    for (sql, code) in
        [("SELECT pg_sleep(0.01)", "pool-too-small"), ("SELECT pg_sleep(0.3)", "slow-sql")]
    {
        let outcome = examine(&db, async || _ = db.execute(sql, ()).await.unwrap()).await;
        assert_eq!(outcome.expect_code(1).codes(), [code]);
    }
}

#[tokio::test]
async fn a_live_pool_that_churns() {
    let db = pool_of_one().await;
    let outcome = examine(&db, async || db.acquire().await.unwrap().discard()).await;
    assert!(outcome.expect_code(1).evidence("connection-churn").contains("rejected"));
}

#[tokio::test]
async fn a_live_pool_that_cannot_connect() {
    let database = Postgres::shared().database();
    let proxy = FaultProxy::start(database.port());
    proxy.new_connections(NewConnections::Reset);
    let db = Db::open(database.url_via(proxy.port())).unwrap();
    let outcome = examine(&db, async || drop(db.ping().await)).await;
    assert_eq!(outcome.expect_code(1).codes(), ["cannot-connect"]);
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
    assert!(outcome.mentions("restarted") && outcome.mentions("wrong order"));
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

/// Compares a first scrape, saved as `before`, with a clean one that has 2,000 more waits.
async fn with_before(before: impl AsRef<[u8]>) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["before.txt", "after.txt"].map(|name| folder.path().join(name));
    fs::write(&first, before).unwrap();
    fs::write(&second, go(10, 2500, 0)).unwrap();
    let pair = format!("{},{}", first.display(), second.display());
    doctor("--json --interval 10s --metrics", &[&pair]).await
}

#[tokio::test]
async fn a_scrape_reads_the_same_however_it_was_saved() {
    let clean = go(10, 500, 0);
    for before in [
        utf16(&clean),
        clean.replace('\n', "\r").into(),
        clean.replace("} 500", "} 500 # {trace_id=\"a\"} 1").into(),
        format!("HTTP/1.1 200 OK\nContent-Type: text/plain\n\n{clean}").into(),
    ] {
        assert!(with_before(before).await.evidence("pool-too-small").contains("2000 callers"));
    }
}

#[tokio::test]
async fn a_damaged_first_scrape_is_no_all_clear() {
    let clean = go(10, 500, 0);
    with_before("").await.expect_refusal("before.txt is empty");
    with_before("404 page not found").await.expect_refusal("before.txt has no pool's metrics");
    with_before(&utf16(&clean)[2..]).await.expect_refusal("before.txt: it is not UTF-8");
    with_before(clean.replace("} 500", "}\n500")).await.expect_refusal("before.txt: line 4 ");
    assert!(with_before(clean.replace("east", "west")).await.mentions("no pool with these labels"));
}

#[tokio::test]
async fn a_source_in_the_wrong_form_gets_the_right_one() {
    for (words, remedy) in [
        ("--metrics 127.0.0.1:1/metrics", "starts with http://"),
        ("--metrics http://127.0.0.1:1/a,http://127.0.0.1:1/b", "a --metrics of its own"),
        ("http://127.0.0.1:1/metrics", "put --metrics before each"),
        ("--metrics a.txt --metrics a.txt", "both before and after"),
        ("--metrics Cargo.toml Cargo.toml", "put --metrics before each"),
    ] {
        doctor(words, &[]).await.expect_refusal(remedy);
    }
}
