use millpond::{Date, ErrorKind, Value};

use crate::support::{Fixture, fails, on};

on!([mysql] {
    edge_values_are_read_exactly_or_refused,
    a_parameter_that_mysql_lacks_is_refused,
    an_instant_is_stored_as_that_instant,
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
