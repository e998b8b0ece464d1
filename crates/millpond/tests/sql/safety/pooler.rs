//! PgBouncer in its stock configuration.

use millpond::{Db, ErrorKind, PgPool};
use testkit::{PgBouncer, PoolMode, Postgres};
use tokio::task::JoinSet;

use crate::support::{Fixture, fails, on};

on!([pgbouncer] {
    concurrent_queries_from_two_pools_get_their_own_answers,
    a_large_result_with_an_enum_is_read,
    session_setup_is_refused_with_the_remedy,
});
on!([postgres] { session_mode_allows_state_and_resets_it });

async fn concurrent_queries_from_two_pools_get_their_own_answers(on: Fixture) {
    ask_many(&on.url, 1).await;
}

/// The driver numbers its statements from zero in each process, so their names collide.
#[tokio::test]
async fn concurrent_queries_from_two_processes_get_their_own_answers() {
    const CHILD: &str = "MILLPOND_TEST_CHILD";
    if let Ok(job) = std::env::var(CHILD) {
        let (factor, url) = job.split_once(' ').unwrap();
        return ask_many(url, factor.parse().unwrap()).await;
    }
    let on = Fixture::pgbouncer();
    let children = [10, 100].map(|factor| {
        tokio::process::Command::new(std::env::current_exe().unwrap())
            .arg("concurrent_queries_from_two_processes")
            .env(CHILD, format!("{factor} {}", on.url))
            .output()
    });
    for output in futures_util::future::join_all(children).await {
        let report = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "{report}");
    }
}

async fn ask_many(url: &str, factor: i64) {
    let (db, pg) = (Db::open(url).unwrap(), PgPool::open(url).unwrap());
    let mut tasks = JoinSet::new();
    for n in 0..2000_i64 {
        let (db, pg, sql) =
            (db.clone(), pg.clone(), format!("SELECT $1::int8 * {}", n % 7 * factor));
        tasks.spawn(async move {
            let answer: i64 = match n % 2 {
                0 => db.query_scalar(sql, (n,)).await.unwrap(),
                _ => pg.query_one(sql, &[&n]).await.unwrap().get(0),
            };
            assert_eq!(answer, n * (n % 7) * factor);
        });
    }
    tasks.join_all().await;
}

async fn a_large_result_with_an_enum_is_read(on: Fixture) {
    on.database().sql("CREATE TYPE mood AS ENUM ('calm')");
    let sql = "SELECT 'calm'::mood, repeat('x', 100) FROM generate_series(1, $1::int)";
    let (db, pg) = (Db::open(&on.url).unwrap(), PgPool::open(&on.url).unwrap());
    let rows = db.query(sql, (50_000,)).await.unwrap();
    assert_eq!((rows.len(), rows[49_999].get::<String>(0).unwrap().as_str()), (50_000, "calm"));
    assert_eq!(pg.query(sql, &[&50_000]).await.unwrap().len(), 50_000);
}

async fn session_setup_is_refused_with_the_remedy(on: Fixture) {
    let opened = on.builder().session_setup("SET app.tenant = 1").connect().await;
    let error = opened.unwrap_err();
    assert!(error.to_string().contains("ALTER ROLE ... SET"), "{error}");
}

async fn session_mode_allows_state_and_resets_it(on: Fixture) {
    let bouncer = PgBouncer::start(Postgres::shared(), PoolMode::Session, 5);
    let url = on.database().url_via(bouncer.port());
    let set = "SET app.tenant = 2";
    fails(Db::open(&url).unwrap().script(set).await, ErrorKind::Misuse, &["pool_proxy=session"]);

    let builder = Db::builder(format!("{url}&pool_proxy=session")).max_size(1);
    let db = builder.session_setup("SET app.tenant = 1").open().unwrap();
    let tenant = "SELECT current_setting('app.tenant')";
    let mut conn = db.acquire().await.unwrap();
    conn.script(set).await.unwrap();
    assert_eq!(conn.query_scalar::<String>(tenant, ()).await.unwrap(), "2");
    drop(conn);
    assert_eq!(db.query_scalar::<String>(tenant, ()).await.unwrap(), "1");
    assert_eq!(db.stats().connects, 1);
}
