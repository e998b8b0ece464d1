use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDateTime, Utc};
use millpond::{Date, Db, ErrorKind, Executor, Value};

use crate::support::{Fixture, fails, on};

on!([mysql] {
    edge_values_are_read_exactly_or_refused,
    a_parameter_that_mysql_lacks_is_refused,
    an_instant_is_stored_as_that_instant,
    away_from_utc_instants_are_refused_and_naive_times_work,
    the_time_zone_is_followed_however_it_is_set,
});

async fn edge_values_are_read_exactly_or_refused(on: Fixture) {
    let db = on.db(1).await;
    db.script(
        "CREATE TABLE t (big BIGINT UNSIGNED, small INT UNSIGNED, exact DECIMAL(65, 30), bits BIT(64),
             flag BIT(1), raw VARBINARY(9), sorted VARCHAR(9) COLLATE utf8mb4_bin, single FLOAT,
             choice ENUM('a'), born YEAR, zero DATE, partial DATETIME, long_time TIME, negative TIME);
         SET sql_mode = '';
         INSERT INTO t VALUES (0, 7, 0, 0xFFFFFFFFFFFFFFFE, 1, 'abc', 'é🦆', 1.5, 'a', 1999,
             '0000-00-00', '2020-00-01 10:00:00', '838:59:59', '-00:00:01')",
    )
    .await
    .unwrap();
    let exact = Value::Decimal(format!("{}.{}", "9".repeat(35), "1".repeat(30)));
    db.execute("UPDATE t SET big = ?, exact = ?", (u64::MAX, &exact)).await.unwrap();
    let row = db.query_one("SELECT * FROM t WHERE big = ?", (u64::MAX,)).await.unwrap();
    for (column, value) in [
        ("big", Value::UInt(u64::MAX)),
        ("small", Value::Int(7)),
        ("exact", exact),
        ("bits", Value::UInt(u64::MAX - 1)),
        ("raw", Value::Bytes(b"abc".into())),
        ("sorted", "é🦆".into()),
        ("single", Value::Float(1.5)),
        ("choice", "a".into()),
        ("born", Value::Int(1999)),
    ] {
        assert_eq!(row.get::<Value>(column).unwrap(), value, "{column}");
    }
    assert!(row.get::<bool>("flag").unwrap());
    fails(row.get::<i64>("big"), ErrorKind::Conversion, &["BIGINT UNSIGNED"]);
    fails(row.get::<Option<Date>>("zero"), ErrorKind::Conversion, &["0000-00-00"]);
    fails(row.get::<Value>("partial"), ErrorKind::Conversion, &["2020-00-01"]);
    for column in ["long_time", "negative"] {
        fails(row.get::<Value>(column), ErrorKind::Conversion, &["TIME_TO_SEC"]);
    }
}

async fn a_parameter_that_mysql_lacks_is_refused(on: Fixture) {
    let db = on.db(1).await;
    let far = Date::new(10_000, 1, 1).unwrap().into();
    for (value, why) in [(Value::Array(vec![]), "arrays"), (f64::NAN.into(), "NaN"), (far, "9999")]
    {
        fails(db.query("SELECT ?", (value,)).await, ErrorKind::Conversion, &["parameter 1", why]);
    }
}

async fn an_instant_is_stored_as_that_instant(on: Fixture) {
    let db = on.db(1).await;
    db.script("CREATE TABLE t (at TIMESTAMP NULL)").await.unwrap();
    let instant = jiff::Timestamp::from_second(1_700_000_000).unwrap();
    db.execute("INSERT INTO t VALUES (?)", (instant,)).await.unwrap();
    let read: (jiff::Timestamp, i64) =
        db.query_one_as("SELECT at, UNIX_TIMESTAMP(at) FROM t", ()).await.unwrap();
    assert_eq!(read, (instant, 1_700_000_000));
}

fn in_zone(on: &Fixture, zone: &str) -> Db {
    let joint = if on.url.contains('?') { '&' } else { '?' };
    Db::builder(format!("{}{joint}time_zone={zone}", on.url)).max_size(1).open().unwrap()
}

async fn away_from_utc_instants_are_refused_and_naive_times_work(on: Fixture) {
    let db = in_zone(&on, "%2B02:00");
    db.script("CREATE TABLE t (at TIMESTAMP NULL, wall DATETIME)").await.unwrap();
    let instant = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let sent = db.execute("INSERT INTO t (at) VALUES (?)", (instant,)).await;
    fails(sent, ErrorKind::Conversion, &["parameter 1", "time_zone"]);

    let wall: NaiveDateTime = "2023-11-15T00:13:20".parse().unwrap();
    db.execute("INSERT INTO t VALUES (?, ?)", (wall, wall)).await.unwrap();
    let select = "SELECT at, wall, NOW(), UNIX_TIMESTAMP(at) FROM t";
    let streamed = futures_util::StreamExt::next(&mut db.stream(select, ()).await.unwrap()).await;
    for row in [db.query_one(select, ()).await.unwrap(), streamed.unwrap().unwrap()] {
        assert_eq!((row.get(0).unwrap(), row.get(1).unwrap()), (wall, wall));
        assert_eq!(row.get::<String>(0).unwrap(), "2023-11-15 00:13:20");
        assert_eq!(row.get::<i64>(3).unwrap(), 1_700_000_000);
        for column in 0..3 {
            let why = &["time_zone"];
            fails(row.get::<Option<SystemTime>>(column), ErrorKind::Conversion, why);
            fails(row.get::<DateTime<Utc>>(column), ErrorKind::Conversion, why);
            fails(row.get::<jiff::Timestamp>(column), ErrorKind::Conversion, why);
            fails(row.get::<time::OffsetDateTime>(column), ErrorKind::Conversion, why);
        }
        let again = [row.get::<Value>(0).unwrap()];
        assert_eq!(db.query("SELECT 1 FROM t WHERE at = ?", again).await.unwrap().len(), 1);
    }
}

async fn the_time_zone_is_followed_however_it_is_set(on: Fixture) {
    async fn takes_instants(mut ex: impl Executor) -> bool {
        let sent = ex.query("SELECT ?", (SystemTime::now(),)).await;
        let read = ex.query_scalar::<SystemTime>("SELECT NOW()", ()).await;
        assert_eq!(sent.is_ok(), read.is_ok(), "{sent:?}, {read:?}");
        read.is_ok()
    }

    assert!(takes_instants(&in_zone(&on, "%2B0:00")).await);
    let set_up = on.builder().session_setup("SET time_zone = '-05:00'").open().unwrap();
    assert!(!takes_instants(&set_up).await);

    for (usual, other, usual_is_utc) in [("%2B00:00", "+09:00", true), ("-05:00", "+00:00", false)]
    {
        let db = in_zone(&on, usual);
        let mut conn = db.acquire().await.unwrap();
        assert_eq!(takes_instants(&mut conn).await, usual_is_utc);
        conn.execute(format!("SET @@session.TIME_ZONE = '{other}'"), ()).await.unwrap();
        assert_eq!(takes_instants(&mut conn).await, !usual_is_utc);
        drop(conn);
        assert_eq!(takes_instants(&db).await, usual_is_utc);
        assert_eq!(db.stats().connects, 1);
    }
}
