use std::path::Path;

use millpond::{Db, ErrorKind};

use super::{COUNT, INSERT, TABLE, outsider, pool};
use crate::support::{Fixture, PATIENCE, fails};

fn url(path: &Path) -> String {
    format!("sqlite:{}", path.display())
}

async fn journal_mode(db: &Db) -> String {
    db.query_scalar("PRAGMA journal_mode", ()).await.unwrap()
}

#[tokio::test]
async fn a_missing_file_is_created_on_first_use_in_wal_mode_and_durable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("données d'été #1.db");
    let db = Db::open(url(&path)).unwrap();
    assert!(!path.exists());
    assert_eq!(journal_mode(&db).await, "wal");
    assert!(path.exists());
    assert_eq!(db.query_scalar::<i64>("PRAGMA synchronous", ()).await.unwrap(), 2);
}

#[tokio::test]
async fn an_existing_file_keeps_its_journal_mode_unless_the_url_sets_one() {
    let file = Fixture::sqlite();
    outsider(&file).execute_batch(TABLE).unwrap();
    for (query, mode) in [("", "delete"), ("?journal_mode=wal", "wal"), ("", "wal")] {
        let db = Db::open(format!("{}{query}", file.url)).unwrap();
        db.execute(INSERT, ()).await.unwrap();
        assert_eq!(journal_mode(&db).await, mode);
        db.close(PATIENCE).await.unwrap();
    }
}

#[tokio::test]
async fn foreign_keys_are_on() {
    let (pool, _file) = pool(2).await;
    pool.script("CREATE TABLE parts (item REFERENCES items)").await.unwrap();
    let orphan = pool.execute("INSERT INTO parts VALUES (7)", ()).await;
    fails(orphan, ErrorKind::ForeignKeyViolation, &[]);
}

#[tokio::test]
async fn a_read_only_file_is_read_and_not_written() {
    let file = Fixture::sqlite();
    outsider(&file).execute_batch(&format!("{TABLE}; {INSERT}")).unwrap();
    let path = file.url.trim_start_matches("sqlite:");
    let mut permissions = std::fs::metadata(path).unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(path, permissions).unwrap();
    // Permissions do not bind root.
    let enforced = std::fs::OpenOptions::new().write(true).open(path).is_err();
    for query in ["?mode=ro", "?immutable=1"].into_iter().chain(enforced.then_some("")) {
        let db = Db::open(format!("{}{query}", file.url)).unwrap();
        assert_eq!(db.query_scalar::<i64>(COUNT, ()).await.unwrap(), 1);
        fails(db.execute(INSERT, ()).await, ErrorKind::ReadOnly, &[]);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_opened_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    std::fs::write(path("notes.txt"), "no database ".repeat(100)).unwrap();
    for (name, create, why) in [
        ("nowhere/app.db", true, "folder does not exist"),
        ("notes.txt", true, "not an SQLite database"),
        ("absent.db", false, "file does not exist"),
    ] {
        let db = Db::builder(url(&path(name))).create_if_missing(create).open().unwrap();
        fails(db.query("SELECT 1", ()).await, ErrorKind::ConnectRejected, &[name, why]);
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
