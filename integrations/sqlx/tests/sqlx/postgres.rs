use sqlx::postgres::PgConnectOptions;
use testkit::{Database, FaultProxy, PgBouncer, PoolMode, Postgres, Server, eventually};

type Db = sqlx::Postgres;

const MANY_ROWS: &str = "SELECT generate_series(1, 100000)";
const SLOW: &str = "SELECT pg_sleep(200)";
const SETUP: (&str, &str, &str, &str) =
    ("SET app.tenant = 'mill'", "SET app.tenant = 'other'", "SHOW app.tenant", "mill");
const STATE: &[(&str, &str)] = &[
    ("SET TIME ZONE 'Asia/Tokyo'", "SHOW TimeZone"),
    ("SET DateStyle = 'German'", "SHOW DateStyle"),
    ("SET extra_float_digits = 0", "SHOW extra_float_digits"),
    ("SELECT set_config('search_path', 'other', false)", "SHOW search_path"),
    ("SET ROLE pg_monitor", "SELECT current_user"),
    ("SET SESSION AUTHORIZATION pg_monitor", "SELECT session_user"),
    ("CREATE TEMP TABLE scratch AS SELECT 1", "SELECT * FROM scratch"),
    ("PREPARE mine AS SELECT 1", "EXECUTE mine"),
    ("LISTEN news", "SELECT pg_listening_channels()"),
    ("DECLARE held CURSOR WITH HOLD FOR SELECT 1", "SELECT name FROM pg_cursors"),
    (
        "SELECT pg_advisory_lock(1)",
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
    ),
];

fn database() -> Database {
    Postgres::shared().database()
}

fn running(database: &Database) -> String {
    database.sql(&format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query = '{SLOW}'"
    ))
}

common_tests!();
server_tests!();

#[tokio::test]
async fn a_reset_is_one_round_trip_and_keeps_the_statement_cache() {
    let database = database();
    let proxy = FaultProxy::start(database.port());
    let url = format!("{}&pool_reset=always", database.url_via(proxy.port()));
    let pool = single::<Db>(&url).ping_after_idle(LONG).open().unwrap();
    let run = async || {
        sqlx::query("SELECT $1").bind(1).fetch_one(&pool).await.unwrap();
        at_rest(&pool).await;
    };
    run().await;
    let before = proxy.round_trips();
    run().await;
    assert_eq!(proxy.round_trips() - before, 2);
    drop(pool.acquire().await.unwrap());
    at_rest(&pool).await;
    assert_eq!(proxy.round_trips() - before, 2, "an unused connection was reset");
}

#[tokio::test]
async fn only_a_plain_read_that_ends_well_goes_without_a_reset() {
    let database = database();
    let proxy = FaultProxy::start(database.port());
    let pool = single::<Db>(&database.url_via(proxy.port())).ping_after_idle(LONG).open().unwrap();
    pool.execute("CREATE TABLE notes (id int)").await.unwrap();
    for (sql, expected) in [
        ("SELECT count(*) FROM notes", 1),
        ("INSERT INTO notes VALUES (1) RETURNING id", 2),
        ("SELECT set_config('app.tenant', '7', false)", 2),
        ("SELECT 1 / (id - 1) FROM notes", 2),
    ] {
        let _ = sqlx::query(sql).fetch_all(&pool).await;
        at_rest(&pool).await;
        let before = proxy.round_trips();
        let _ = sqlx::query(sql).fetch_all(&pool).await;
        let _ = sqlx::query(sql).fetch_one(&pool).await;
        at_rest(&pool).await;
        assert_eq!(proxy.round_trips() - before, 2 * expected, "{sql}");
    }
}

#[tokio::test]
async fn a_borrowers_discard_does_not_spoil_the_next_transaction() {
    let pool = single::<Db>(&database().url()).open().unwrap();
    for change in ["DISCARD ALL", "DEALLOCATE ALL", "PREPARE mine AS SELECT 1", "SELECT 1"] {
        let mut tx = pool.begin().await.unwrap();
        sqlx::query("SELECT $1").bind(1).fetch_one(&mut *tx).await.unwrap();
        tx.commit().await.unwrap();
        pool.execute(change).await.unwrap();
    }
    assert_eq!(pool.stats().connects, 1);
}

fn through(bouncer: &PgBouncer, database: &Database) -> Pool<Db> {
    let options: PgConnectOptions = database.url_via(bouncer.port()).parse().unwrap();
    let options = options.extra_float_digits(None).application_name("mill");
    patient(Pool::builder_with(options)).max_size(1).open().unwrap()
}

#[tokio::test]
async fn in_session_mode_pgbouncer_keeps_what_sqlx_set() {
    let database = database();
    database.sql(&format!("ALTER DATABASE {} SET TimeZone = 'Europe/Oslo'", database.name()));
    let bouncer = PgBouncer::start(Postgres::shared(), PoolMode::Session, 1);
    let pool = through(&bouncer, &database);
    pool.execute("SET TIME ZONE 'Asia/Tokyo'; SET search_path = other").await.unwrap();
    assert_eq!(read(&pool, "SHOW TimeZone").await, r#"Some("UTC")"#);
    assert_eq!(read(&pool, "SHOW application_name").await, r#"Some("mill")"#);
    assert!(read(&pool, "SHOW search_path").await.contains("public"));
    assert_eq!(pool.stats().connects, 1);
}

#[tokio::test]
async fn in_transaction_mode_pgbouncer_gets_no_transaction_back() {
    let database = database();
    drop(stocked(&database.url()).await);
    let bouncer = PgBouncer::start(Postgres::shared(), PoolMode::Transaction, 1);
    let (one, other) = (through(&bouncer, &database), through(&bouncer, &database));
    one.execute("BEGIN; INSERT INTO stock VALUES (1, 'a')").await.unwrap();
    other.execute(insert(2)).await.unwrap();
    one.execute(insert(3)).await.unwrap();
    assert_eq!(ids(&database.url()).await, [2, 3]);
}

#[tokio::test]
async fn behind_pgbouncer_no_backend_is_terminated() {
    let database = database();
    let bouncer = PgBouncer::start(Postgres::shared(), PoolMode::Transaction, 3);
    let pool = through(&bouncer, &database);
    let first = read(&pool, "SELECT pg_backend_pid()").await;
    at_rest(&pool).await;
    // Another client now has the backend that the pool saw as it connected.
    let mut bystander = through(&bouncer, &database).begin().await.unwrap();
    assert_eq!(read(&mut *bystander, "SELECT pg_backend_pid()").await, first);

    abandon(pool.execute(SLOW), async || running(&database) == "1").await;
    pool.execute("SELECT 1").await.unwrap();
    assert_eq!(pool.stats().connects, 2);
    bystander.commit().await.unwrap();
}

#[tokio::test]
async fn the_servers_own_check_stops_a_statement_abandoned_behind_pgbouncer() {
    let database = database();
    let name = database.name();
    database.sql(&format!("ALTER DATABASE {name} SET client_connection_check_interval = '100ms'"));
    let bouncer = PgBouncer::start(Postgres::shared(), PoolMode::Transaction, 1);
    let pool = through(&bouncer, &database);
    abandon(pool.execute(SLOW), async || running(&database) == "1").await;
    eventually("it has stopped", async || running(&database) == "0").await;
}

#[tokio::test]
async fn pgbouncers_refusals_are_permanent() {
    let database = database();
    let bouncer = PgBouncer::start(Postgres::shared(), PoolMode::Session, 1);
    let options: PgConnectOptions = database.url_via(bouncer.port()).parse().unwrap();
    for options in [options.clone(), options.extra_float_digits(None).password("wrong")] {
        let error = patient(Pool::<Db>::builder_with(options)).connect().await.unwrap_err();
        let kind = millpond_sqlx::pool_error(&error).unwrap().kind();
        assert_eq!(kind, millpond::ErrorKind::ConnectRejected, "{error}");
    }
}
