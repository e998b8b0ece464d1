use testkit::{FaultProxy, NewConnections, Postgres, Server};

use crate::run;

#[test]
fn by_default_it_creates_nothing() {
    let server = Postgres::shared();
    let database = server.database();
    let objects = || database.sql("SELECT count(*) FROM pg_class");
    let before = objects();
    let outcome = run("load --requests 40 --pool-size 1,2 --json", &[&database.url()]);
    assert!(!outcome.mentions(server.password()));
    assert_eq!(outcome.expect_code(0).column("requests"), [40.0, 40.0]);
    assert_eq!(objects(), before);
}

#[test]
fn the_pool_is_full_at_the_size_of_the_flag_before_the_first_request() {
    let database = Postgres::shared().database();
    database.sql("CREATE TABLE seen (sessions bigint)");
    let url = format!("{}&pool_max_conns=2&pool_max_idle_conns=1", database.url());
    let sql = "INSERT INTO seen SELECT count(*) FROM pg_stat_activity
               WHERE datname = current_database() AND usename = current_user";
    run("load --concurrency 1 --requests 30 --pool-size 6 --sql", &[sql, &url]).expect_code(0);
    assert_eq!(database.sql("SELECT count(*), min(sessions) FROM seen"), "30\t6");
}

#[test]
fn sleep_holds_real_connections() {
    let database = Postgres::shared().database();
    let words = "load --sleep 20ms --requests 6 --pool-size 2 --json";
    let outcome = run(words, &[&database.url()]).expect_code(0);
    assert!(outcome.column("seconds")[0] >= 0.06);
}

#[test]
fn only_the_requests_that_fail_are_errors() {
    let database = Postgres::shared().database();
    database.sql("CREATE TABLE once (id int PRIMARY KEY)");
    let words = "load --requests 10 --pool-size 2 --json --sql";
    let outcome = run(words, &["INSERT INTO once VALUES (1)", &database.url()]).expect_code(1);
    assert_eq!(outcome.column("errors"), [9.0]);
    assert!(outcome.json()["runs"][0]["first_error"].as_str().unwrap().contains("duplicate key"));
}

#[test]
fn a_wrong_password_is_reported_and_not_printed() {
    let server = Postgres::shared();
    let url = server.database().url().replace(server.password(), "hunter2");
    let outcome = run("load", &[&url]).expect_refusal("password authentication failed");
    assert!(!outcome.mentions("hunter2"));
}

#[test]
fn an_unreachable_server_is_reported_with_the_cause() {
    let server = Postgres::shared();
    let proxy = FaultProxy::start(server.port());
    proxy.new_connections(NewConnections::Refuse);
    let outcome = run("load", &[&server.database().url_via(proxy.port())]);
    assert!(!outcome.expect_refusal("refused").mentions(server.password()));
}

#[test]
fn a_silent_server_is_given_up() {
    let server = Postgres::shared();
    let proxy = FaultProxy::start(server.port());
    proxy.new_connections(NewConnections::Silent);
    run("load", &[&server.database().url_via(proxy.port())]).expect_refusal("no answer within 4s");
}

#[test]
fn a_size_that_cannot_be_filled_keeps_the_results_before_it() {
    let server = Postgres::shared();
    server
        .sql(&format!("CREATE ROLE few LOGIN PASSWORD '{}' CONNECTION LIMIT 3", server.password()));
    let url = server.database().url().replacen(server.user(), "few", 1);
    let outcome = run("load --requests 5 --pool-size 2,5 --json", &[&url]).expect_code(2);
    assert_eq!(outcome.column("pool_size"), [2.0]);
    assert!(outcome.stderr.contains("too many connections"), "{}", outcome.stderr);
}
