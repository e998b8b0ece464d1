//! The examples that are one file each.

use std::fs;
use std::process::Command;

use testkit::{Database, MySql, Postgres, Server, eventually};

use crate::program::Program;
use crate::service::{Store, serve};

fn start(program: &str, database: &Database) -> Program {
    Program::start(Command::new(program).env("DATABASE_URL", database.url()))
}

#[tokio::test]
async fn the_manager_shares_a_few_connections() {
    let store = Store::sqlite();
    let (_service, client) = serve(&store.url).await;
    let start = |path: &str| {
        Program::start(Command::new(env!("CARGO_BIN_EXE_manager")).args([&client.address, path]))
    };
    let mut manager = start("/metrics");
    let rest = manager.says("100 responses over ").await;
    assert!((1..=4).any(|count| rest == format!("{count} connections\n")), "{rest}");
    assert!(manager.ends().await.success());

    let mut manager = start("/nowhere");
    manager.says("/nowhere answered 404").await;
    assert_eq!(manager.ends().await.code(), Some(1));
}

#[tokio::test]
async fn copy_brings_back_what_it_put_in() {
    let mut copy = start(env!("CARGO_BIN_EXE_copy"), &Postgres::shared().database());
    assert!(copy.ends().await.success());
    let rows: String = (1..=10_000).map(|id| format!("{id},\"oar, size {id}\"\n")).collect();
    assert!(copy.output() == format!("copied 10000 rows in\nid,name\n{rows}"));
}

#[tokio::test]
async fn a_batch_is_all_or_none() {
    let mut batch = start(env!("CARGO_BIN_EXE_batch"), &Postgres::shared().database());
    assert!(batch.ends().await.success());
    let rest = batch.says("101 statements ran, and the stock is 500\nrefused: ").await;
    assert!(rest.contains("stock_pkey") && rest.ends_with("the stock is still 500\n"), "{rest}");
}

#[tokio::test]
async fn the_listener_misses_no_job_over_a_lost_connection() {
    let database = Postgres::shared().database();
    let mut worker = start(env!("CARGO_BIN_EXE_listen"), &database);
    worker.says("listening").await;
    for task in ["first", "second"] {
        let insert = format!("INSERT INTO example_jobs (task) VALUES ('{task}')");
        database.sql(&format!("{insert}; NOTIFY example_jobs"));
        worker.says(&format!("doing {task:?}")).await;
    }
    let emptied = async || database.sql("SELECT count(*) FROM example_jobs") == "0";
    eventually("the jobs are gone", emptied).await;

    database.sql(
        "INSERT INTO example_jobs (task) VALUES ('unannounced');
         SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE datname = current_database() AND pid <> pg_backend_pid()",
    );
    worker.says("may have been missed").await;
    worker.says("doing \"unannounced\"").await;
    eventually("the jobs are gone", emptied).await;
}

#[tokio::test]
async fn rotation_on_postgres() {
    let server = Postgres::shared();
    server.sql("CREATE ROLE rotating LOGIN");
    rotate(server, |password| format!("ALTER ROLE rotating PASSWORD '{password}'")).await;
}

#[tokio::test]
async fn rotation_on_mysql() {
    let server = MySql::shared();
    server.sql("CREATE USER rotating; GRANT SELECT ON *.* TO rotating");
    rotate(server, |password| format!("ALTER USER rotating IDENTIFIED BY '{password}'")).await;
}

async fn rotate(server: &dyn Server, set_password: impl Fn(&str) -> String) {
    let login = format!("{}:{}@", server.user(), server.password());
    let url = server.database().url().replace(&login, "rotating@") + "&pool_max_conn_lifetime=2s";
    let file = tempfile::NamedTempFile::new().unwrap();
    server.sql(&set_password("old-s3cret"));
    fs::write(&file, "old-s3cret\n").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rotation"));
    let mut program = Program::start(command.arg(file.path()).env("DATABASE_URL", url));
    program.says("served as rotating").await;

    // Once a login has been rejected, no connection from the old password is left.
    server.sql(&set_password("new-s3cret"));
    program.says("ConnectRejected").await;
    fs::write(&file, "new-s3cret\n").unwrap();
    let served = async || program.says("ConnectRejected").await.contains("served as rotating");
    eventually("the new password is used", served).await;
    assert!(!program.output().contains("s3cret"));
}
