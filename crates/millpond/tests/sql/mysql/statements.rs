use futures_util::StreamExt;
use millpond::{ErrorKind, Isolation, TxOptions};

use crate::support::{Fixture, fails, ids, on};

on!([mysql] {
    a_deadlock_ends_the_transaction,
    a_failed_statement_leaves_the_transaction_open,
    an_implicit_commit_is_refused_in_a_transaction,
    an_error_after_the_first_result_is_reported,
    sql_is_sent_as_written_or_refused,
    a_write_reports_its_key_and_its_constraint,
    statements_are_closed_on_the_server,
});

async fn a_deadlock_ends_the_transaction(on: Fixture) {
    let db = on.db(2).await;
    db.script("INSERT INTO items VALUES (1, ''), (2, '')").await.unwrap();
    let update = "UPDATE items SET name = 'taken' WHERE id = ?";
    let (mut a, mut b) = (db.begin().await.unwrap(), db.begin().await.unwrap());
    a.execute(update, (1,)).await.unwrap();
    b.execute(update, (2,)).await.unwrap();
    let (of_a, of_b) = tokio::join!(a.execute(update, (2,)), b.execute(update, (1,)));
    let (mut loser, lost, winner) = if of_a.is_err() { (a, of_a, b) } else { (b, of_b, a) };
    fails(lost, ErrorKind::Deadlock, &[]);
    let after = loser.execute(on.insert(), (3, "alone")).await;
    fails(after, ErrorKind::TransactionAborted, &["Deadlock"]);
    fails(loser.commit().await, ErrorKind::TransactionAborted, &[]);
    winner.commit().await.unwrap();
    assert_eq!(ids(&db).await, [1, 2]);
}

async fn a_failed_statement_leaves_the_transaction_open(on: Fixture) {
    let db = on.db(1).await;
    let mut tx = db.begin_with(TxOptions::new().isolation(Isolation::Serializable)).await.unwrap();
    tx.execute(on.insert(), (1, "one")).await.unwrap();
    fails(tx.execute(on.insert(), (1, "again")).await, ErrorKind::UniqueViolation, &[]);
    tx.prepare("SELECT 1").await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(ids(&db).await, [1]);
}

async fn an_implicit_commit_is_refused_in_a_transaction(on: Fixture) {
    let db = on.db(1).await;
    let mut tx = db.begin().await.unwrap();
    tx.execute(on.insert(), (1, "one")).await.unwrap();
    for sql in ["CREATE TABLE t (n INT)", "TRUNCATE items", "LOCK TABLES items WRITE"] {
        fails(tx.execute(sql, ()).await, ErrorKind::Misuse, &["commit"]);
    }
    tx.rollback().await.unwrap();
    assert_eq!(ids(&db).await, [0; 0]);
}

async fn an_error_after_the_first_result_is_reported(on: Fixture) {
    let db = on.db(1).await;
    fails(
        db.script("SELECT 1; DO 2; SELECT * FROM absent").await,
        ErrorKind::Database,
        &["absent"],
    );
    let procedure = "CREATE PROCEDURE p(fail BOOL) BEGIN SELECT 1 AS a; SELECT 'two' AS b; \
        IF fail THEN SELECT * FROM absent; END IF; END";
    db.script(procedure).await.unwrap();
    let rows = db.query("CALL p(?)", (false,)).await.unwrap();
    assert_eq!(format!("{rows:?}"), r#"[{"a": Int(1)}, {"b": Text("two")}]"#);
    fails(db.query("CALL p(?)", (true,)).await, ErrorKind::Database, &["absent"]);
    fails(db.execute("CALL p(?)", (true,)).await, ErrorKind::Database, &["absent"]);
    let items: Vec<_> = db.stream("CALL p(?)", (true,)).await.unwrap().collect().await;
    assert_eq!(items.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, false]);
    assert_eq!((ids(&db).await, db.stats().connects), (vec![], 1));
}

async fn sql_is_sent_as_written_or_refused(on: Fixture) {
    let db = on.db(1).await;
    let mut conn = db.acquire().await.unwrap();
    let sql = "SELECT @n:=?, ':text' AS `:name` /* :comment */";
    assert_eq!(conn.query_one_as::<(i64, String)>(sql, (7,)).await.unwrap(), (7, ":text".into()));
    fails(conn.query("SELECT :name", (1,)).await, ErrorKind::Misuse, &[":name"]);
    // mysql_async misses a quote straight after a minus sign.
    fails(conn.query("SELECT 1-'1', ':text'", ()).await, ErrorKind::Misuse, &["space"]);
    fails(conn.query("SELECT ?", (1, 2)).await, ErrorKind::Misuse, &["1 parameter", "2"]);
    conn.ping().await.unwrap();
}

async fn a_write_reports_its_key_and_its_constraint(on: Fixture) {
    let db = on.db(1).await;
    let table = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, item INT, n INT, \
        CONSTRAINT one_n UNIQUE (n), CONSTRAINT positive CHECK (n > 0), \
        CONSTRAINT known_item FOREIGN KEY (item) REFERENCES items (id)) AUTO_INCREMENT = 41";
    db.script(table).await.unwrap();
    let insert = "INSERT INTO t (item, n) VALUES (?, ?)";
    let done = db.insert(insert, (None::<i32>, 1)).await.unwrap();
    assert_eq!((done.rows_affected, done.last_insert_id), (1, Some(41)));
    let done = db.insert("UPDATE t SET n = 1", ()).await.unwrap();
    assert_eq!((done.rows_affected, done.last_insert_id), (1, None));
    for (params, kind, name) in [
        ((None, 1), ErrorKind::UniqueViolation, "one_n"),
        ((None, 0), ErrorKind::CheckViolation, "positive"),
        ((Some(9), 2), ErrorKind::ForeignKeyViolation, "known_item"),
    ] {
        assert_eq!(fails(db.execute(insert, params).await, kind, &[]).constraint(), Some(name));
    }
}

async fn statements_are_closed_on_the_server(on: Fixture) {
    use futures_util::FutureExt;

    let db = on.builder().statement_cache_capacity(2).open().unwrap();
    let mut conn = db.acquire().await.unwrap();
    for n in 0..20 {
        conn.query(format!("SELECT {n}"), ()).await.unwrap();
        conn.query(format!("SELECT 'dropped', {n}"), ()).now_or_never();
    }
    let counts =
        "SHOW SESSION STATUS WHERE variable_name IN ('Com_stmt_close', 'Com_stmt_prepare')";
    let rows: Vec<(String, String)> = conn.query_as(counts, ()).await.unwrap();
    let [closed, prepared] = [0, 1].map(|row| rows[row].1.parse::<u32>().unwrap());
    assert!(prepared > 20 && prepared - closed <= 2, "{rows:?}");
}
