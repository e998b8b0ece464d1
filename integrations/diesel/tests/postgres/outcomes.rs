//! A statement runs at most once, and what diesel reports of a write is true.

use diesel::prelude::{ExpressionMethods, QueryResult};
use diesel::result::{DatabaseErrorKind, Error};
use diesel_async::RunQueryDsl;
use futures_util::FutureExt;
use millpond_diesel::PgConn;
use testkit::{Database, FaultProxy, eventually};

use crate::{
    ENDLESS, add, both_ways, database, drop_asleep, ids, pool, state, text, until_sleeping, users,
};

/// Has each commit of an insert run `statement`.
fn at_commit(db: &Database, statement: &str) {
    db.sql(&format!(
        "CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NULL; END $$; \
         CREATE CONSTRAINT TRIGGER late AFTER INSERT ON users INITIALLY DEFERRED \
         FOR EACH ROW EXECUTE FUNCTION late()"
    ));
}

/// Sleeps until the table `gate` has a row.
fn gate_commits(db: &Database) {
    db.sql("CREATE TABLE gate ()");
    at_commit(db, "WHILE NOT EXISTS (TABLE gate) LOOP PERFORM pg_sleep(0.05); END LOOP");
}

#[tokio::test]
async fn a_lost_reply_says_whether_a_write_may_have_happened() {
    let db = database();
    let proxy = FaultProxy::start(db.port());
    let pool = pool(db.url_via(proxy.port()), 1);
    let insert =
        |id| diesel::insert_into(users::table).values((users::id.eq(id), users::name.eq("marked")));

    let mut conn = pool.acquire().await.unwrap();
    proxy.cut_after_forwarding("COMMIT");
    let result = conn.transaction(async |conn| add(conn, 1).await).await;
    assert!(result.as_ref().is_err_and(|error| error.to_string().contains("outcome is unknown")));
    assert_eq!(state(result), "08007");
    drop(conn);

    let mut conn = pool.acquire().await.unwrap();
    proxy.cut_after_forwarding("marked");
    assert_eq!(state(insert(2).execute(&mut conn).await), "08007");
    drop(conn);

    let mut conn = pool.acquire().await.unwrap();
    proxy.cut_after_forwarding("marked");
    let result = conn.transaction(async |conn| {
        assert_eq!(state(insert(3).execute(conn).await), "08006");
        QueryResult::Ok(())
    });
    assert_ne!(state(result.await), "08007");
    drop(conn);

    let mut conn = pool.acquire().await.unwrap();
    proxy.cut_after_forwarding("marked");
    let read = diesel::select(diesel::IntoSql::into_sql::<diesel::sql_types::Text>("marked"));
    let read = read.get_result::<String>(&mut conn).await;
    assert!(matches!(read, Err(Error::DatabaseError(DatabaseErrorKind::ClosedConnection, _))));
    assert_eq!(ids(&db), "1,2");
}

#[tokio::test]
async fn a_session_ended_during_commit_is_an_unknown_outcome() {
    both_ways(async |db, pool| {
        gate_commits(db);
        let mut conn = pool.acquire().await.unwrap();
        let end = async {
            until_sleeping(db, 1).await;
            db.sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                WHERE datname = current_database() AND query = 'COMMIT'",
            );
        };
        let (result, ()) = tokio::join!(conn.transaction(async |conn| add(conn, 1).await), end);
        assert_eq!(state(result), "08007");
        drop(conn);
        assert_eq!(text(&mut pool.acquire().await.unwrap(), "'next'").await.unwrap(), "next");
    })
    .await;
}

#[tokio::test]
async fn a_dropped_commit_is_never_cancelled() {
    both_ways(async |db, pool| {
        gate_commits(db);
        let mut conn = pool.acquire().await.unwrap();
        drop_asleep(db, conn.transaction(async |conn| add(conn, 1).await)).await;
        drop_asleep(db, text(&mut conn, "'behind it'")).await;
        drop(conn);
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        db.sql("INSERT INTO gate DEFAULT VALUES");
        let mut conn = pool.acquire().await.unwrap();
        conn.transaction(async |conn| add(conn, 2).await).await.unwrap();
        assert_eq!((ids(db).as_str(), pool.stats().connects), ("1,2", 1));
    })
    .await;
}

#[tokio::test]
async fn a_commit_that_rolls_back_fails() {
    both_ways(async |db, pool| {
        let mut conn = pool.acquire().await.unwrap();
        let swallowing = conn.transaction(async |conn| {
            add(conn, 1).await?;
            add(conn, 1).await.or(Ok(0))
        });
        assert_eq!(state(swallowing.await), "25P02");
        conn.transaction(async |conn| add(conn, 2).await).await.unwrap();
        assert_eq!(ids(db), "2");
    })
    .await;
}

#[tokio::test]
async fn a_returned_row_means_that_the_write_is_committed() {
    both_ways(async |db, pool| {
        at_commit(db, "PERFORM 1 / NEW.id, pg_sleep(0.3)");
        // The row is too long for the server to keep until it has committed.
        let long = "x".repeat(100_000);
        let insert = async |id| {
            let user = (users::id.eq(id), users::name.eq(&long));
            let insert = diesel::insert_into(users::table)
                .values(vec![user, (users::id.eq(id + 10), user.1)]);
            insert
                .get_result::<(i32, String)>(&mut pool.acquire().await.unwrap())
                .await
                .map(|row| row.0)
        };
        assert_eq!(state(insert(0).await), "22012");
        assert_eq!(insert(1).await, Ok(1));
        assert_eq!(ids(db), "1,11");
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_died_while_idle_is_not_lent() {
    let db = database();
    let proxy = FaultProxy::start(db.port());
    let url = db.url_via(proxy.port())
        + "&pool_max_conns=1&pool_ping_after_idle=0s&pool_acquire_timeout=1m";
    let pool = millpond_diesel::PgPool::open(url).unwrap();
    add(&mut pool.acquire().await.unwrap(), 1).await.unwrap();
    proxy.cut();
    eventually("the cut", async || proxy.open() == 0).await;
    add(&mut pool.acquire().await.unwrap(), 2).await.unwrap();
    assert_eq!(ids(&db), "1,2");
}

#[tokio::test]
async fn a_dropped_transaction_does_not_swallow_later_writes() {
    both_ways(async |db, pool| {
        let endless = async |conn: &mut PgConn| {
            add(conn, 100).await?;
            text(conn, ENDLESS).await
        };
        let mut conn = pool.acquire().await.unwrap();
        drop_asleep(db, conn.transaction(endless)).await;
        add(&mut conn, 1).await.unwrap();
        assert!(conn.transaction(endless).now_or_never().is_none());
        conn.transaction(async |conn| add(conn, 2).await).await.unwrap();

        let outer = conn.transaction(async |conn| {
            add(conn, 101).await?;
            drop_asleep(db, conn.transaction(endless)).await;
            QueryResult::Ok(())
        });
        assert!(matches!(outer.await, Err(Error::BrokenTransactionManager)));
        add(&mut conn, 3).await.unwrap();
        assert_eq!(ids(db), "1,2,3");
    })
    .await;
}
