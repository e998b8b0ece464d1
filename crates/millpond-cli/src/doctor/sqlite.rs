//! Reads an SQLite file's journal mode and the size of its log.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Result, bail};
use millpond::Db;

use super::record::query;
use super::report::Report;
use super::{QUERY_TIMEOUT, in_time};

/// Sixteen times the size at which SQLite starts the log again by default.
const LARGE_LOG: u64 = 64 << 20;

pub async fn examine(url: &str, report: &mut Report) -> Result<()> {
    let (location, parameters) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
    if location.ends_with(":memory:") || parameters.contains("mode=memory") {
        bail!("a database in memory can be seen only by the process that has it");
    }
    // The application's pragmas are left out, as some of them write.
    let mut kept = vec!["mode=ro", "busy_timeout=2s"];
    kept.extend(parameters.split('&').filter(|pair| pair.starts_with("immutable=")));
    let db = Db::builder(format!("{location}?{}", kept.join("&")))
        .create_if_missing(false)
        .min_size(0)
        .min_idle(0)
        .acquire_timeout(QUERY_TIMEOUT)
        .open()?;
    let conn = &mut in_time("opening the file", db.acquire()).await??;

    let modes = query(conn, "PRAGMA journal_mode").await?;
    let mode = modes.first().map_or("", |row| row.text("journal_mode"));
    report.facts.insert("journal_mode", mode.into());
    if mode != "wal" {
        report.advise(
            "journal-not-wal",
            format!("the journal mode is {mode}, in which readers and the writer block each other"),
            "add journal_mode=wal to the application's URL, unless the file is on a network drive",
        );
        return Ok(());
    }

    // SQLite's name for the file has its links resolved, and the log lies beside that.
    let sql = "SELECT file FROM pragma_database_list WHERE name = 'main'";
    let file: String = in_time("a query", conn.query_one_as(sql, ())).await??;
    let bytes = match fs::metadata(format!("{file}-wal")) {
        Ok(log) => log.len(),
        Err(error) if error.kind() == ErrorKind::NotFound => 0,
        Err(error) => {
            report.not_seen.push(format!("the size of the log: {error}"));
            return Ok(());
        }
    };
    report.facts.insert("wal_bytes", bytes.into());
    // The file does not shrink by itself, so its size may tell of the past.
    if bytes > LARGE_LOG {
        report.advise(
            "wal-too-large",
            format!("the write-ahead log takes {} MiB", bytes >> 20),
            "look for a long read that holds checkpoints back; then run PRAGMA wal_checkpoint(TRUNCATE), and set journal_size_limit",
        );
    }
    Ok(())
}
