//! How soon millpond recovers from faults, and how much it serves under overload.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use millpond::Db;
use testkit::{Database, FaultProxy, MySql, NewConnections, Postgres, Server};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{interval, sleep, timeout};

use crate::harness::{Effort, Result, median};

const SECOND: Duration = Duration::from_secs(1);
const SIZE: usize = 10;
const WRITE: &str = "INSERT INTO items VALUES (1)";

/// What differs between the servers.
struct Kind {
    name: &'static str,
    start: fn() -> Box<dyn Server>,
    sleep: &'static str,
    other_sessions: &'static str,
    plain_user: &'static str,
    turn_read_only: &'static [&'static str],
}

const KINDS: [Kind; 2] = [
    Kind {
        name: "PostgreSQL",
        start: || Box::new(Postgres::start()),
        sleep: "SELECT 1 FROM pg_sleep",
        other_sessions: "SELECT count(*) FROM pg_stat_activity \
                         WHERE datname = current_database() AND pid <> pg_backend_pid()",
        plain_user: "CREATE USER plain PASSWORD 'plain'; GRANT ALL ON items TO plain",
        turn_read_only: &[
            "ALTER SYSTEM SET default_transaction_read_only = on",
            "SELECT pg_reload_conf()",
            "SELECT pg_sleep(0.2)",
        ],
    },
    Kind {
        name: "MariaDB",
        start: || Box::new(MySql::start()),
        sleep: "SELECT SLEEP",
        other_sessions: "SELECT count(*) FROM information_schema.processlist \
                         WHERE db = DATABASE() AND id <> CONNECTION_ID()",
        plain_user: "CREATE USER plain IDENTIFIED BY 'plain'; GRANT ALL ON items TO plain",
        turn_read_only: &["SET GLOBAL read_only = ON"],
    },
];

pub fn run(_: Effort) -> Result {
    tokio::runtime::Runtime::new()?.block_on(async {
        for kind in &KINDS {
            let server = (kind.start)();
            println!("{}:\n", kind.name);
            silence(&server.database()).await?;
            outage(&server.database(), NewConnections::Refuse).await?;
            outage(&server.database(), NewConnections::Reset).await?;
            giving_up(kind, &server.database()).await?;
            overload(kind, &server.database()).await?;
            read_only(kind, &*server).await?;
            println!();
        }
        println!("PostgreSQL with a streaming replica:\n");
        promotion("any").await?;
        promotion("read-write").await?;
        println!();
        Ok(())
    })
}

async fn full_pool(url: &str, size: usize) -> Result<Db> {
    let db = Db::builder(url).max_size(size).open()?;
    for lease in join_all((0..size).map(|_| db.acquire())).await {
        lease?;
    }
    Ok(db)
}

async fn time_of(db: &Db, sql: &str) -> Result<Duration> {
    let start = Instant::now();
    db.execute(sql, ()).await?;
    Ok(start.elapsed())
}

/// Has `callers` run `sql` over and over for `span`, each giving up after `patience`.
async fn press(db: &Db, sql: &str, callers: usize, patience: Duration, span: Duration) {
    let caller = || async {
        loop {
            let _ = timeout(patience, db.execute(sql, ())).await;
            tokio::task::yield_now().await;
        }
    };
    let _ = timeout(span, join_all((0..callers).map(|_| caller()))).await;
}

fn with_second_host(url: &str, first: u16, second: u16) -> String {
    url.replace(&format!(":{first}/"), &format!(":{first},127.0.0.1:{second}/"))
}

async fn silence(database: &Database) -> Result {
    let proxy = FaultProxy::start(database.port());
    let db = full_pool(&database.url_via(proxy.port()), SIZE).await?;
    db.reconfigure(|settings| settings.acquire_timeout = SECOND)?;
    proxy.silence();
    sleep(db.settings().ping_after_idle).await;
    let took = time_of(&db, "SELECT 1").await?;
    println!("- every idle connection goes silent: first success after {took:.0?}");
    Ok(())
}

async fn outage(database: &Database, how: NewConnections) -> Result {
    let proxy = FaultProxy::start(database.port());
    let db = full_pool(&database.url_via(proxy.port()), SIZE).await?;
    proxy.new_connections(how);
    proxy.cut();
    press(&db, "SELECT 1", 100, SECOND / 2, 3 * SECOND).await;
    let attempts = db.stats().connect_failures;
    proxy.new_connections(NewConnections::Pass);
    let took = time_of(&db, "SELECT 1").await?;
    println!("- 3 s outage ({how:?}), 100 callers: {attempts} attempts, back after {took:.0?}");
    Ok(())
}

async fn giving_up(kind: &Kind, database: &Database) -> Result {
    let (db, observer) = (full_pool(&database.url(), 5).await?, Db::connect(database.url()).await?);
    let (slow, span, start) = (format!("{}(2)", kind.sleep), 3 * SECOND, Instant::now());
    let watch = async {
        let mut peak = 0;
        while start.elapsed() < span {
            peak = observer.query_scalar::<i64>(kind.other_sessions, ()).await?.max(peak);
            sleep(SECOND / 200).await;
        }
        Result::Ok(peak)
    };
    let callers = async {
        press(&db, &slow, 200, SECOND / 10, span).await;
        time_of(&db, "SELECT 1").await
    };
    let (peak, took) = futures_util::future::try_join(watch, callers).await?;
    println!(
        "- 200 callers give up on 2 s queries, size 5: at most {peak} sessions, \
         next answer after {took:.0?}"
    );
    Ok(())
}

async fn overload(kind: &Kind, database: &Database) -> Result {
    let db = full_pool(&database.url(), SIZE).await?;
    let query = format!("{}(0.01)", kind.sleep);
    let before = db.stats().acquires;
    press(&db, &query, 2 * SIZE, 10 * SECOND, 2 * SECOND).await;
    let capacity = (db.stats().acquires - before).saturating_sub(SIZE as u64).max(1) as f64 / 2.0;
    time_of(&db, &query).await?;

    let (span, start) = (4 * SECOND, Instant::now());
    let (mut callers, mut clock) = (JoinSet::new(), interval(SECOND.div_f64(2.0 * capacity)));
    while start.elapsed() < span {
        let arrived = clock.tick().await;
        let (db, query) = (db.clone(), query.clone());
        callers.spawn(async move {
            tokio::time::timeout_at(arrived + SECOND / 2, db.execute(&query, ()))
                .await
                .ok()?
                .ok()?;
            // The queue drains after the last arrival, which would flatter the share.
            (start.elapsed() <= span).then(|| arrived.elapsed().as_secs_f64())
        });
    }
    let latencies: Vec<f64> = callers.join_all().await.into_iter().flatten().collect();
    if latencies.is_empty() {
        return Err("no call succeeded under overload".into());
    }
    let share = 100.0 * latencies.len() as f64 / (capacity * span.as_secs_f64());
    println!(
        "- arrivals at twice the capacity of {capacity:.0} /s: goodput {share:.0}%, \
         median success {:.0} ms",
        1e3 * median(latencies)
    );
    Ok(())
}

async fn read_only(kind: &Kind, first: &dyn Server) -> Result {
    let second = (kind.start)();
    for server in [first, &*second] {
        server.sql("CREATE DATABASE shop");
        let shop = server.database_named("shop");
        shop.sql(&format!("CREATE TABLE items (id INTEGER); {}", kind.plain_user));
    }
    let login = format!("{}:{}", first.user(), first.password());
    let url = first.database_named("shop").url().replace(&login, "plain:plain");
    let db = full_pool(&with_second_host(&url, first.port(), second.port()), SIZE).await?;
    for statement in kind.turn_read_only {
        first.sql(statement);
    }
    let took = time_of(&db, WRITE).await?;
    println!("- the first host turns read-only: first write after {took:.0?}");
    Ok(())
}

async fn promotion(wanted: &str) -> Result {
    let primary = Postgres::start();
    let database = primary.database();
    database.sql("CREATE TABLE items (id INTEGER)");
    let replica = primary.replica();
    let url = with_second_host(&database.url(), primary.port(), replica.port());
    let db = full_pool(&format!("{url}&target_session_attrs={wanted}"), SIZE).await?;
    primary.stop();
    let writer = tokio::spawn(timeout(30 * SECOND, async move {
        while db.execute(WRITE, ()).await.is_err() {
            sleep(SECOND / 50).await;
        }
        Instant::now()
    }));
    // Long enough for the pause between connects to reach its longest.
    sleep(2 * SECOND).await;
    let asked = Instant::now();
    block_in_place(|| replica.promote());
    let took = writer.await??.saturating_duration_since(asked);
    println!("- target_session_attrs={wanted}: first write {took:.0?} after the call to promote");
    Ok(())
}
