use testkit::{MySql, Postgres, Server};

use crate::{Outcome, run};

fn run_file(words: &str, content: impl AsRef<[u8]>, whole: &[&str]) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    run(words, &[whole, &["--file", file.path().to_str().unwrap()]].concat())
}

fn statements_share_parameters_and_a_transaction(server: &dyn Server, [a, b]: [&str; 2]) {
    let database = server.database();
    database.sql("CREATE TABLE one (n int); CREATE TABLE two (n int)");
    let sql = format!(
        "INSERT INTO one VALUES ({a}); INSERT INTO two VALUES ({b}); INSERT INTO one VALUES (0 - {a})"
    );
    let words = "load --requests 60 --pool-size 4 --param 1..2 --param -7..-7 --hold 5ms --json";
    let outcome = run_file(words, sql, &[&database.url()]).expect_code(0);
    assert!(outcome.column("p50_ms")[0] >= 10.0);
    assert!(!outcome.mentions("warning"), "{}", outcome.stderr);
    let figures = "SELECT count(*), count(DISTINCT n), max(n), sum(n) FROM";
    assert_eq!(database.sql(&format!("{figures} one")), "120\t4\t2\t0");
    assert_eq!(database.sql(&format!("{figures} two")), "60\t1\t-7\t-420");

    let failing = "DELETE FROM two; SELECT * FROM absent";
    run("load --requests 2 --pool-size 1 --sql", &[failing, &database.url()]).expect_code(1);
    assert_eq!(database.sql("SELECT count(*) FROM two"), "60");
}

#[test]
fn a_script_runs_on_postgres() {
    statements_share_parameters_and_a_transaction(Postgres::shared(), ["$1", "$2"]);
}

#[test]
fn a_script_runs_on_mysql() {
    statements_share_parameters_and_a_transaction(MySql::shared(), ["?", "?"]);
}

#[test]
fn a_script_runs_on_sqlite_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.db");
    let connection = rusqlite::Connection::open(&path).unwrap();
    connection.execute_batch("CREATE TABLE log (n, note)").unwrap();
    let url = format!("sqlite://{}", path.display());
    let clean = "INSERT INTO log VALUES ($2, 'é;\nb');\nUPDATE log SET n = n + $1;\n";
    for sql in [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("-- it's; $3\n{clean}/* the; end */"),
        format!("begin;\n{clean}COMMIT;"),
        clean.trim_end_matches([';', '\n']).to_owned(),
    ] {
        let words = "load --requests 1 --pool-size 1 --param 1..1 --param 40..40";
        run_file(words, &sql, &[&url]).expect_code(0);
        let take = "DELETE FROM log RETURNING n || note";
        let row: String = connection.query_row(take, (), |row| row.get(0)).unwrap();
        assert_eq!(row, "41é;\nb", "{sql:?}");
    }
}

#[test]
fn a_bad_script_is_refused_with_the_cause() {
    let cases: [(&[u8], &str); 10] = [
        (b"SELECT '\xe9'", "not UTF-8"),
        (b"S\0E\0L\0", "not UTF-8"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (&vec![b' '; (1 << 20) + 1], "too large"),
        (b"-- nothing\n;", "no statement"),
        (b"SELECT 'open", "Unterminated"),
        (b"SELECT 1;\nSELECT $1", "line 2: $1 has no --param"),
        (b"SELECT $0", "not a placeholder"),
        (b"SELECT 1; COMMIT; SELECT 2", "one transaction"),
        (b"\\set id random(1, 9)\nSELECT :id", "backslash command"),
    ];
    for (content, cause) in cases {
        run_file("load", content, &[]).expect_refusal(cause);
    }
    run_file("load --param 1..2", "SELECT 1", &[]).expect_refusal("has no placeholder");
    run_file("load --hold 1ms", "SELECT 1", &[]).expect_refusal("at least two");
    run("load --file absent.sql", &[]).expect_refusal("cannot read --file absent.sql");
}
