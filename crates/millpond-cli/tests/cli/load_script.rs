use testkit::{MySql, Postgres, Server};

use crate::{Outcome, run, utf16};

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
    let texts = [
        clean.to_owned(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("-- it's; $3\n{clean}/* the; end */"),
        format!("begin;\n{clean}COMMIT;"),
        clean.trim_end_matches([';', '\n']).to_owned(),
        format!("BEGIN IMMEDIATE;\n{clean}COMMIT TRANSACTION;"),
        format!("{clean}\u{feff}SELECT '\u{a0}' AS \"\u{a0}\" -- \u{a0}"),
        format!("{clean}SAVEPOINT a; DELETE FROM log; ROLLBACK TO a"),
    ];
    for sql in texts.map(String::into_bytes).into_iter().chain([utf16(clean)]) {
        let words = "load --requests 1 --pool-size 1 --param 1..1 --param 40..40";
        run_file(words, &sql, &[&url]).expect_code(0);
        let take = "DELETE FROM log RETURNING n || note";
        let row: String = connection.query_row(take, (), |row| row.get(0)).unwrap();
        assert_eq!(row, "41é;\nb", "{}", sql.escape_ascii());
    }
}

#[test]
fn a_bad_script_is_refused_with_the_cause() {
    let cases: [(&[u8], &str); 12] = [
        (b"SELECT 1;\nROLLBACK", "line 2: each request commits"),
        (b"SELECT 1\nFROM\xc2\xa0orders", "line 2: U+00A0"),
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
    run("load --sql checkout.sql", &[]).expect_refusal("--file reads a file");
    run("load --file absent.sql", &[]).expect_refusal("cannot read --file absent.sql");
}

#[test]
fn sql_from_elsewhere_is_refused_in_the_terms_of_the_database() {
    let servers: [(&dyn Server, _, _); 2] =
        [(Postgres::shared(), "SELECT ?", "write $1"), (MySql::shared(), "SELECT $1", "write ?")];
    for (server, sql, remedy) in servers {
        let url = server.database().url();
        run("load --param 1..2 --sql", &[sql, &url]).expect_refusal(remedy);
        run("load --sql", &["SELECT\u{a0}1", &url]).expect_refusal("U+00A0");
    }
}
