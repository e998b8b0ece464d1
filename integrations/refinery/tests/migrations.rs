//! Migrations on each database.

use std::time::Duration;

use millpond::{Db, Dialect};
use millpond_refinery::Migrator;
use refinery::{Migration, Runner};
use testkit::{MySql, Postgres, Server, eventually};

const CREATE: &str = "CREATE TABLE boats (id INTEGER PRIMARY KEY); INSERT INTO boats VALUES (1);";
const ADD: &str = "-- One more.\nINSERT INTO boats VALUES (2)";
const CLASH: &str = "INSERT INTO boats VALUES (2); INSERT INTO boats VALUES (1)";

/// With one connection, every later call sees what the migrations left on it.
fn open(url: &str, max_size: usize) -> Db {
    let patience = Duration::from_secs(60);
    let builder = Db::builder(url).acquire_timeout(patience).cleanup_timeout(patience);
    builder.max_size(max_size).open().unwrap()
}

fn runner(scripts: &[&str]) -> Runner {
    let migration = |(sql, n): (&&str, u32)| Migration::unapplied(&format!("V{n}__step"), sql);
    Runner::new(&scripts.iter().zip(1..).map(migration).collect::<Result<Vec<_>, _>>().unwrap())
}

async fn migrator(db: &Db) -> Migrator {
    Migrator::new(db.acquire().await.unwrap())
}

/// Gives how many were applied, or the error's text.
async fn run(db: &Db, runner: Runner) -> Result<usize, String> {
    let report = runner.run_async(&mut migrator(db).await).await;
    report.map(|report| report.applied_migrations().len()).map_err(|error| error.to_string())
}

async fn count(db: &Db, table: &str) -> Option<i64> {
    db.query_scalar(format!("SELECT count(*) FROM {table}"), ()).await.ok()
}

async fn a_second_run_applies_only_what_is_new(db: Db) {
    assert_eq!(run(&db, runner(&[CREATE])).await, Ok(1));
    assert_eq!(run(&db, runner(&[CREATE])).await, Ok(0));
    assert_eq!(run(&db, runner(&[CREATE, ADD])).await, Ok(1));
    assert_eq!(count(&db, "boats").await, Some(2));
    let last = runner(&[]).get_last_applied_migration_async(&mut migrator(&db).await).await;
    assert_eq!(last.unwrap().unwrap().version(), 2);
    let edited = run(&db, runner(&[CREATE, CLASH])).await.unwrap_err();
    assert!(edited.contains("is different"), "{edited}");
}

async fn a_failed_migration_is_rolled_back_and_can_be_mended(db: Db) {
    let mut migrator = migrator(&db).await;
    let error = runner(&[CREATE, CLASH]).run_async(&mut migrator).await.unwrap_err();
    assert!(error.to_string().contains("V2__step"), "{error}");
    assert_eq!(count(&db, "boats").await, Some(1));
    assert_eq!(count(&db, "refinery_schema_history").await, Some(1));
    let error = runner(&[CREATE, ADD]).run_async(&mut migrator).await.unwrap_err();
    assert!(error.to_string().contains("make a new one"), "{error}");
    assert_eq!(run(&db, runner(&[CREATE, ADD])).await, Ok(1));
    assert_eq!(db.stats().connects, 1);
}

async fn failed_ddl_is_rolled_back_where_the_database_can(db: Db) {
    run(&db, runner(&[&format!("{CREATE} {CLASH}")])).await.unwrap_err();
    assert_eq!(count(&db, "boats").await.is_some(), db.dialect() == Dialect::MySql);
    assert_eq!(count(&db, "refinery_schema_history").await, Some(0));
}

async fn a_group_fails_as_one(db: Db) {
    assert_eq!(run(&db, runner(&[CREATE])).await, Ok(1));
    run(&db, runner(&[CREATE, ADD, CLASH]).set_grouped(true)).await.unwrap_err();
    assert_eq!(count(&db, "boats").await, Some(1));
    assert_eq!(count(&db, "refinery_schema_history").await, Some(1));
}

async fn session_state_lasts_for_the_run_and_no_longer(db: Db) {
    let scripts = ["CREATE TEMPORARY TABLE notes (n INTEGER)", "INSERT INTO notes VALUES (1)"];
    assert_eq!(run(&db, runner(&scripts)).await, Ok(2));
    db.assert_no_leases();
    assert_eq!(count(&db, "notes").await, None);
    assert_eq!(count(&db, "refinery_schema_history").await, Some(2));
}

async fn a_damaged_history_is_an_error(db: Db) {
    assert_eq!(run(&db, runner(&[CREATE])).await, Ok(1));
    for column in ["checksum", "applied_on"] {
        db.script(format!("UPDATE refinery_schema_history SET {column} = 'x'")).await.unwrap();
        let error = run(&db, runner(&[CREATE])).await.unwrap_err();
        assert!(error.contains(&format!("migration 1 has an invalid {column}")), "{error}");
    }
}

macro_rules! on_every_database {
    ($($test:ident),+) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn postgres() {
                $test(open(&Postgres::shared().database().url(), 1)).await;
            }

            #[tokio::test]
            async fn mysql() {
                $test(open(&MySql::shared().database().url(), 1)).await;
            }

            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                $test(open(&format!("sqlite:{}/shop.db", folder.path().display()), 1)).await;
            }
        }
    )+};
}

on_every_database!(
    a_second_run_applies_only_what_is_new,
    a_failed_migration_is_rolled_back_and_can_be_mended,
    failed_ddl_is_rolled_back_where_the_database_can,
    a_group_fails_as_one,
    session_state_lasts_for_the_run_and_no_longer,
    a_damaged_history_is_an_error
);

#[tokio::test]
async fn a_dropped_migration_is_stopped_and_rolled_back() {
    let database = Postgres::shared().database();
    let db = open(&database.url(), 1);
    let slow = runner(&[CREATE, &format!("{ADD}; SELECT pg_sleep(600)")]);
    let sleeping = "SELECT count(*) FROM pg_stat_activity \
        WHERE datname = current_database() AND wait_event = 'PgSleep'";
    let mut migrator = migrator(&db).await;
    tokio::select! {
        outcome = slow.run_async(&mut migrator) => panic!("it ended: {outcome:?}"),
        () = eventually("it sleeps", async || database.sql(sleeping) == "1") => {}
    }
    assert_eq!(count(&db, "boats").await, Some(1));
    assert_eq!(database.sql(sleeping), "0");
}

#[tokio::test]
async fn a_lock_on_the_connection_makes_runs_take_turns() {
    for (database, lock) in [
        (Postgres::shared().database(), "SELECT pg_advisory_lock(1)"),
        (MySql::shared().database(), "SELECT GET_LOCK('migrate', 600)"),
    ] {
        let db = open(&database.url(), 4);
        let mut runs = tokio::task::JoinSet::new();
        for db in vec![db.clone(); 4] {
            runs.spawn(async move {
                let mut conn = db.acquire().await.unwrap();
                conn.script(lock).await.unwrap();
                let report = runner(&[CREATE, ADD]).run_async(&mut Migrator::new(conn)).await;
                report.unwrap().applied_migrations().len()
            });
        }
        assert_eq!(runs.join_all().await.iter().sum::<usize>(), 2);
    }
}

#[tokio::test]
async fn foreign_keys_can_be_off_for_the_run_alone() {
    let db = open("sqlite::memory:", 2);
    let oars = "CREATE TABLE oars (boat REFERENCES boats ON DELETE CASCADE); \
        INSERT INTO oars VALUES (1)";
    let mut conn = db.acquire().await.unwrap();
    conn.script("PRAGMA foreign_keys = OFF").await.unwrap();
    let rebuild = runner(&[CREATE, oars, &format!("DROP TABLE boats; {CREATE}")]);
    rebuild.run_async(&mut Migrator::new(conn)).await.unwrap();
    assert_eq!(count(&db, "oars").await, Some(1));
    db.execute("DELETE FROM boats", ()).await.unwrap();
    assert_eq!(count(&db, "oars").await, Some(0));
}
