//! `doctor` against real servers. Those that it must find healthy are the test's own.

use std::time::Duration;

use millpond::{Conn, Db};
use serde_json::Value;
use testkit::{
    Database, FaultProxy, MySql, NewConnections, PgBouncer, PoolMode, Postgres, Server, eventually,
};

use crate::{Outcome, finish, millpond};

pub async fn doctor(words: &str, whole: &[&str]) -> Outcome {
    let mut command = millpond(&format!("doctor {words}"), whole);
    command.env_remove("DATABASE_URL");
    tokio::task::spawn_blocking(move || finish(&mut command)).await.unwrap()
}

impl Outcome {
    pub fn codes(&self) -> Vec<String> {
        let code = |finding: &Value| finding["code"].as_str().unwrap().to_owned();
        self.json()["findings"].as_array().unwrap().iter().map(code).collect()
    }

    pub fn evidence(&self, code: &str) -> String {
        let at = self.codes().iter().position(|found| found == code).expect(code);
        self.json()["findings"][at]["evidence"].as_str().unwrap().to_owned()
    }
}

async fn until_found(code: &str, url: &str) -> Outcome {
    let mut last = None;
    eventually(code, async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let outcome = last.insert(doctor("--json", &[url]).await);
        assert!(outcome.code != Some(2) || outcome.mentions("time"), "{}", outcome.stderr);
        outcome.code != Some(2) && outcome.codes().iter().any(|found| found == code)
    })
    .await;
    last.unwrap()
}

async fn connections(url: &str, count: usize) -> Vec<Conn> {
    let db = Db::builder(url).max_size(count).open().unwrap();
    let mut held = Vec::new();
    for _ in 0..count {
        held.push(db.acquire().await.unwrap().long_lived());
    }
    held
}

async fn healthy_under_load(database: &Database, url: &str) {
    database.sql("CREATE TABLE hits (id int)");
    let db = Db::builder(url).min_size(4).max_size(4).connect().await.unwrap();
    let work = || async {
        loop {
            let mut tx = db.begin().await.unwrap();
            tx.execute("INSERT INTO hits VALUES (1)", ()).await.unwrap();
            tokio::time::sleep(Duration::from_millis(5)).await;
            tx.commit().await.unwrap();
        }
    };
    let examine = async {
        eventually("load", async || db.stats().acquires > 20).await;
        (doctor("--json", &[url]).await, doctor("", &[url]).await)
    };
    let (json, text) = tokio::select! {
        outcomes = examine => outcomes,
        _ = async { tokio::join!(work(), work(), work()) } => unreachable!(),
    };
    let report = json.expect_code(0).json();
    assert_eq!(report["findings"], Value::Array(vec![]));
    assert_eq!(report["not_seen"], Value::Array(vec![]));
    assert!(report["connections"]["used"].as_u64().unwrap() >= 1, "{report}");
    assert!(report["sessions"][0]["count"].as_u64().unwrap() >= 1, "{report}");
    assert!(text.mentions("All clear") && !text.mentions("\u{1b}"), "{}", text.stdout);
}

/// Leaves a transaction idle with a lock that another session waits for.
async fn finds_the_blocker(server: &dyn Server, database: &Database, own_id: &str) {
    database.sql(
        "CREATE TABLE stock (id int PRIMARY KEY, note text); INSERT INTO stock VALUES (1, '')",
    );
    let mut held = connections(&database.url(), 2).await;
    let [holder, waiter] = &mut held[..] else { unreachable!() };
    let id: i64 = holder.query_one_as(own_id, ()).await.unwrap();
    let mut tx = holder.begin().await.unwrap();
    tx.execute("UPDATE stock SET note = 'a' WHERE id = 1", ()).await.unwrap();
    let url = database.url();
    let outcome = tokio::select! {
        outcome = until_found("idle-in-transaction", &url) => outcome.expect_code(1),
        _ = waiter.execute("UPDATE /* \u{1b}[2J */ stock SET note = 'hunter2' WHERE id = 1", ()) => {
            panic!("the lock did not hold")
        }
    };
    assert!(outcome.evidence("idle-in-transaction").starts_with(&format!("session {id} ")));
    let lock = outcome.evidence("lock-wait");
    assert!(lock.contains(&format!("blocked by session {id} ")), "{lock}");
    assert!(lock.contains("\\u{1b}[2J */ stock"), "{lock}");
    assert!(!outcome.mentions("hunter2") && !outcome.mentions(server.password()));
}

async fn says_what_it_cannot_see(server: &dyn Server, database: &Database, privilege: &str) {
    let _others = connections(&database.url(), 1).await;
    let url = database.url().replace(&format!("{}:", server.user()), "guest:");
    let report = doctor("--json", &[&url]).await.expect_code(0).json();
    assert!(report["not_seen"][0].as_str().unwrap().contains(privilege), "{report}");
    assert!(report["connections"]["used"].as_u64().unwrap() >= 1, "{report}");
}

async fn advises_on_the_timeout(database: &Database) {
    let url = |time| {
        format!("{}&pool_max_conn_lifetime={time}&pool_max_conn_idle_time=1m", database.url())
    };
    let outcome = doctor("--json", &[&url("1h")]).await.expect_code(0);
    assert!(
        outcome
            .evidence("server-timeout-too-short")
            .ends_with("10m, shorter than the pool's lifetime of 1h")
    );
    assert_eq!(doctor("--json", &[&url("5m")]).await.codes(), [""; 0]);
}

async fn finds_the_limit_near(database: &Database) {
    let _held = connections(&database.url(), 10).await;
    let outcome = until_found("connections-nearly-exhausted", &database.url()).await;
    assert_eq!(outcome.expect_code(1).json()["connections"]["usable"], 11);
}

#[tokio::test]
async fn postgres_idle_transaction_and_lock_wait() {
    let server = Postgres::start();
    finds_the_blocker(&server, &server.database(), "SELECT pg_backend_pid()").await;
}

#[tokio::test]
async fn mysql_idle_transaction_and_lock_wait() {
    let server = MySql::start();
    finds_the_blocker(&server, &server.database(), "SELECT connection_id()").await;
}

#[tokio::test]
async fn postgres_health_privileges_timeout_and_limit() {
    let server = Postgres::start();
    let database = server.database();
    healthy_under_load(
        &database,
        &database.url().replace("=disable", "=require&channel_binding=require"),
    )
    .await;
    server.sql(&format!("CREATE ROLE guest LOGIN PASSWORD '{}'", server.password()));
    says_what_it_cannot_see(&server, &database, "pg_read_all_stats").await;
    server.sql(&format!("ALTER DATABASE {} SET idle_session_timeout = '10min'", database.name()));
    advises_on_the_timeout(&database).await;
    server.sql("ALTER SYSTEM SET max_connections = 14");
    server.restart();
    finds_the_limit_near(&database).await;
}

#[tokio::test]
async fn mysql_health_privileges_timeout_and_limit() {
    let server = MySql::start();
    let database = server.database();
    healthy_under_load(&database, &database.url()).await;
    let (password, name) = (server.password(), database.name());
    server.sql(&format!(
        "CREATE USER guest IDENTIFIED BY '{password}'; GRANT SELECT ON {name}.* TO guest"
    ));
    says_what_it_cannot_see(&server, &database, "PROCESS").await;
    server.sql("SET GLOBAL wait_timeout = 600");
    advises_on_the_timeout(&database).await;
    server.restart();
    server.sql("SET GLOBAL max_connections = 11");
    finds_the_limit_near(&database).await;
}

#[tokio::test]
async fn through_pgbouncer_and_at_its_console() {
    let server = Postgres::start();
    let database = server.database();
    let bouncer = PgBouncer::start(&server, PoolMode::Transaction, 1);
    let url = database.url_via(bouncer.port());
    assert_eq!(doctor("--json", &[&url]).await.expect_code(0).json()["connections"]["limit"], 300);
    let calm = doctor("--json", &[&bouncer.admin_url()]).await.expect_code(0);
    assert_eq!(calm.json()["facts"]["pool_mode"], "transaction");
    assert_eq!(calm.codes(), [""; 0]);

    let mut held = connections(&url, 2).await;
    let [holder, waiter] = &mut held[..] else { unreachable!() };
    let mut tx = holder.begin().await.unwrap();
    let timeout: String = tx.query_one_as("SHOW statement_timeout", ()).await.unwrap();
    assert_eq!(timeout, "0", "doctor's timeout stayed on the shared connection");
    let console = bouncer.admin_url();
    tokio::select! {
        outcome = until_found("pgbouncer-clients-waiting", &console) => {
            assert_eq!(outcome.expect_code(1).json()["proxy_pools"][0]["clients_waiting"], 1);
        }
        _ = waiter.query("SELECT 1", ()) => panic!("PgBouncer had a connection to spare"),
    }
}

#[tokio::test]
async fn it_makes_one_connection_and_reads_database_url() {
    let database = Postgres::shared().database();
    let proxy = FaultProxy::start(database.port());
    let outcome =
        finish(millpond("doctor --json", &[]).env("DATABASE_URL", database.url_via(proxy.port())));
    assert_eq!(outcome.json()["connections"]["limit"], 300);
    assert_eq!(proxy.attempted(), 1);
}

#[tokio::test]
async fn it_says_why_it_cannot_run() {
    doctor("", &[]).await.expect_refusal("DATABASE_URL");
    let server = Postgres::shared();
    let database = server.database();
    let wrong = database.url().replace(server.password(), "hunter2");
    assert!(
        !doctor("", &[&wrong]).await.expect_refusal("authentication failed").mentions("hunter2")
    );
    let proxy = FaultProxy::start(database.port());
    proxy.new_connections(NewConnections::Silent);
    doctor("", &[&database.url_via(proxy.port())]).await.expect_refusal("timed out");
}

#[tokio::test]
async fn sqlite_is_read_and_never_changed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let url = format!("sqlite:{}?mode=rwc&journal_mode=wal", path.display());
    doctor("", &[&url]).await.expect_refusal("does not exist");
    assert!(!path.exists());

    let file = rusqlite::Connection::open(&path).unwrap();
    file.execute_batch("CREATE TABLE blobs (data)").unwrap();
    let before = std::fs::read(&path).unwrap();
    assert_eq!(doctor("--json", &[&url]).await.expect_code(0).codes(), ["journal-not-wal"]);
    assert_eq!(std::fs::read(&path).unwrap(), before);

    file.execute_batch(
        "PRAGMA journal_mode = wal; PRAGMA synchronous = off; PRAGMA wal_autocheckpoint = 0",
    )
    .unwrap();
    assert_eq!(doctor("--json", &[&url]).await.expect_code(0).codes(), [""; 0]);
    file.execute_batch("INSERT INTO blobs VALUES (zeroblob(70000000))").unwrap();
    assert_eq!(doctor("--json", &[&url]).await.expect_code(0).codes(), ["wal-too-large"]);
}
