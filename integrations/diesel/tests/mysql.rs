//! diesel on MySQL and MariaDB.

use std::time::Duration;

use diesel::connection::InstrumentationEvent;
use diesel::dsl::sql;
use diesel::prelude::{ExpressionMethods, QueryDsl, QueryResult};
use diesel::sql_types::Text;
use diesel_async::{
    AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, RunQueryDsl,
    SimpleAsyncConnection,
};
use futures_util::{FutureExt, StreamExt};
use millpond::{ErrorKind, Pool};
use millpond_diesel::{MySqlManager, MySqlPool};
use testkit::{Database, FaultProxy, MySql, Server};

diesel::table! {
    users (id) {
        id -> Integer,
    }
}

const PATIENCE: Duration = Duration::from_secs(60);
/// Some megabytes, so that they come in many reads.
const MANY_ROWS: &str = "REPEAT('x', 9000) FROM (SELECT 1 FROM information_schema.collations a, \
    information_schema.collations b LIMIT 2000) n";

fn database() -> Database {
    let db = MySql::shared().database();
    db.sql("CREATE TABLE users (id int PRIMARY KEY)");
    db
}

fn url(db: &Database, port: u16) -> String {
    db.url_via(port).replace("ssl-mode=disabled", "prefer_socket=false")
}

fn pool(url: String) -> MySqlPool {
    let manager = MySqlManager::new(url).session_setup("SET @tenant = 'shop'");
    let builder = Pool::builder(manager).max_size(1).ping_after_idle(PATIENCE);
    builder.acquire_timeout(PATIENCE).cleanup_timeout(PATIENCE).open().unwrap()
}

async fn add(conn: &mut AsyncMysqlConnection, id: i32) -> QueryResult<usize> {
    diesel::insert_into(users::table).values(users::id.eq(id)).execute(conn).await
}

async fn text(conn: &mut AsyncMysqlConnection, expression: &str) -> String {
    diesel::select(sql::<Text>(expression)).get_result(conn).await.unwrap()
}

#[tokio::test]
async fn a_lease_is_a_connection_and_is_used_again() {
    let db = database();
    let proxy = FaultProxy::start(db.port());
    let pool = pool(url(&db, proxy.port()));
    let mut conn = pool.acquire().await.unwrap();
    conn.transaction(async |conn| add(conn, 1).await).await.unwrap();
    assert_eq!(users::table.select(users::id).load(&mut conn).await, Ok(vec![1]));
    drop(conn);

    drop(pool.acquire().await.unwrap());
    let before = proxy.round_trips();
    for id in 2..12 {
        add(&mut pool.acquire().await.unwrap(), id).await.unwrap();
    }
    let _conn = pool.acquire().await.unwrap();
    assert_eq!((proxy.round_trips() - before, pool.stats().connects), (20, 1));
}

#[tokio::test]
async fn the_mariadb_backend_has_a_pool_too() {
    let db = database();
    let manager = MySqlManager::new(url(&db, db.port()).replace("mysql:", "mariadb:"));
    let pool: MySqlPool<AsyncMariadbConnection> = Pool::builder(manager).open().unwrap();
    let mut conn = pool.acquire().await.unwrap();
    assert_eq!(users::table.count().get_result(&mut conn).await, Ok(0_i64));
}

#[tokio::test]
async fn no_open_transaction_is_passed_on() {
    let db = database();
    let pool = pool(url(&db, db.port()));
    for way in 0..4 {
        let mut conn = pool.acquire().await.unwrap();
        match way {
            0 => conn.batch_execute("BEGIN; INSERT INTO users VALUES (100)").await.unwrap(),
            1 => conn.begin_test_transaction().await.unwrap(),
            2 => drop(conn.transaction(async |conn| add(conn, 100).await).now_or_never()),
            _ => {
                let (added, on_added) = tokio::sync::oneshot::channel();
                let never = conn.transaction(async |conn| {
                    added.send(add(conn, 100).await).unwrap();
                    std::future::pending::<QueryResult<()>>().await
                });
                tokio::select! { _ = never => unreachable!(), added = on_added => assert_eq!(added, Ok(Ok(1))) }
            }
        }
        drop(conn);
        let mut conn = pool.acquire().await.unwrap();
        conn.transaction(async |conn| add(conn, way).await).await.unwrap();
    }
    assert_eq!(db.sql("SELECT GROUP_CONCAT(id ORDER BY id) FROM users").trim(), "0,1,2,3");
}

#[tokio::test]
async fn an_open_transaction_draws_a_warning() {
    thread_local!(static WARNINGS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let count = || {
        WARNINGS.set(WARNINGS.get() + 1);
        std::io::sink()
    };
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(count).init();
    let db = database();
    let pool = pool(url(&db, db.port()));
    pool.acquire().await.unwrap().transaction(async |conn| add(conn, 1).await).await.unwrap();
    let mut conn = pool.acquire().await.unwrap();
    assert_eq!(WARNINGS.get(), 0);
    assert!(conn.transaction(async |conn| add(conn, 2).await).now_or_never().is_none());
    drop(conn);
    let _conn = pool.acquire().await.unwrap();
    assert_eq!(WARNINGS.get(), 1);
}

#[tokio::test]
async fn no_unread_reply_is_passed_on() {
    let db = database();
    let pool = pool(url(&db, db.port()));
    for way in 0..3 {
        let mut conn = pool.acquire().await.unwrap();
        if way == 0 {
            let slow = conn.batch_execute("SELECT 'theirs', SLEEP(1)");
            assert!(slow.now_or_never().is_none());
        } else {
            let query = diesel::select(sql::<Text>(MANY_ROWS));
            let mut rows = query.load_stream::<String>(&mut conn).await.unwrap();
            rows.next().await.unwrap().unwrap();
            // Leaves off in the middle of a read.
            while way == 2 && rows.next().now_or_never().flatten().is_some() {}
        }
        drop(conn);
        assert_eq!(text(&mut pool.acquire().await.unwrap(), "'mine'").await, "mine");
    }
}

#[tokio::test]
async fn no_session_state_is_passed_on() {
    let db = database();
    let pool = pool(url(&db, db.port()));
    for way in 0..4 {
        let mut conn = pool.acquire().await.unwrap();
        assert_eq!(text(&mut conn, "CONCAT(@tenant, @@time_zone)").await, "shop+00:00");
        match way {
            0 => conn.batch_execute("SET time_zone = '+09:00'").await.unwrap(),
            1 => assert_eq!(text(&mut conn, "@tenant := 'other'").await, "other"),
            2 => {
                conn.set_instrumentation(|_: InstrumentationEvent<'_>| {});
                conn.batch_execute("SET @tenant = 'unseen'").await.unwrap();
            }
            _ => {}
        }
    }
    assert_eq!(pool.stats().connects, 4);
}

#[tokio::test]
async fn errors_say_why() {
    let (db, password) = (database(), MySql::shared().password());
    let refused = pool(url(&db, db.port()).replace(password, "wr0ng-secret"));
    let error = refused.acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectRejected);
    assert!(error.to_string().contains("Access denied"), "{error}");
    assert!(!format!("{error} {error:?} {refused:?} {:?}", refused.manager()).contains("wr0ng"));

    let pool = pool(url(&db, db.port()));
    let (_conn, line) = (pool.acquire().await.unwrap(), line!());
    let error = pool.acquire_within(Duration::from_millis(50)).await.unwrap_err();
    assert!(error.to_string().contains(&format!("{}:{line}", file!())), "{error}");
}
