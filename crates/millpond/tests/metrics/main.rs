//! The Prometheus collector, and the dashboard and alerts that read it.

mod collector;
mod holds;
mod monitoring;

use std::convert::Infallible;
use std::io::{Seek, Write};
use std::process::Command;

use millpond::{Db, Manager, Pool};
use tempfile::TempDir;

struct Tokens;

impl Manager for Tokens {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> Result<(), Infallible> {
        Ok(())
    }
}

fn plain(name: &str) -> Pool<Tokens> {
    Pool::builder(Tokens).name(name).max_size(1).open().unwrap()
}

fn sqlite(name: &str) -> (Db, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/test.db?mode=rwc", folder.path().display());
    (Db::builder(url).name(name).max_size(4).open().unwrap(), folder)
}

/// Runs promtool in `monitoring/`, and fails unless it succeeds.
fn promtool(arguments: &[&str], input: &str) {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let output = Command::new("promtool")
        .args(arguments)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../monitoring"))
        .stdin(stdin)
        .output()
        .expect("promtool, from the package prometheus, should be on PATH");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}
