use rusqlite::Connection;
use tempfile::TempDir;

use crate::run;

fn existing_file() -> (TempDir, String, Connection) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let connection = Connection::open(&path).unwrap();
    connection.execute_batch("CREATE TABLE hits (n INTEGER)").unwrap();
    (folder, format!("sqlite://{}", path.display()), connection)
}

#[test]
fn the_statement_runs_once_for_each_request_and_nothing_is_created() {
    let (_folder, url, connection) = existing_file();
    let words = "load --requests 25 --pool-size 1,4 --sql";
    run(words, &["INSERT INTO hits VALUES (1)", &url]).expect_code(0);
    let count = |sql| connection.query_row(sql, (), |row| row.get::<_, i64>(0)).unwrap();
    assert_eq!(count("SELECT count(*) FROM hits"), 50);
    assert_eq!(count("SELECT count(*) FROM sqlite_schema"), 1);
}

#[test]
fn reads_do_not_queue_for_the_writer() {
    let (_folder, url, _) = existing_file();
    let words = "load --concurrency 4 --requests 200 --pool-size 8 --json --sql";
    let outcome = run(words, &["SELECT count(*) FROM hits", &url]).expect_code(0);
    assert_eq!(outcome.column("wait_count"), [0.0]);
}

#[test]
fn a_missing_file_is_not_created() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/typo.db", folder.path().display());
    run("load --requests 1", &[&url]).expect_refusal("typo.db");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
