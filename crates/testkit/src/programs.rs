//! Finds and runs the servers' programs.

use std::env;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The first of `names` that is installed.
pub(crate) fn find(names: &[&str]) -> PathBuf {
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.push("/usr/sbin".into());
    folders.extend(newest_debian_postgres());
    names
        .iter()
        .flat_map(|name| folders.iter().map(move |folder| folder.join(name)))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{} is not installed; run scripts/test", names[0]))
}

/// Takes every PostgreSQL program from beside `initdb`, so that their versions agree.
pub(crate) fn postgres(name: &str) -> PathBuf {
    find(&["initdb"]).canonicalize().expect("resolve initdb").with_file_name(name)
}

fn newest_debian_postgres() -> Option<PathBuf> {
    let version = |folder: &PathBuf| folder.file_name()?.to_str()?.parse::<u32>().ok();
    let folders = fs::read_dir("/usr/lib/postgresql").ok()?.flatten().map(|entry| entry.path());
    Some(folders.filter(|f| f.join("bin/initdb").is_file()).max_by_key(version)?.join("bin"))
}

/// A command that variables such as `PGHOST` cannot point at another server.
pub(crate) fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default()).env("LC_ALL", "C");
    command
}

/// Runs `command` on `input`. Gives its output without the last line break, or else its complaint.
pub(crate) fn run(command: &mut Command, input: &str) -> Result<String, String> {
    // A pipe would deadlock once input and output both outgrow their buffers.
    let mut stdin = tempfile::tempfile().expect("create an input file");
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).expect("write the input");
    let output = command.stdin(stdin).output().map_err(|error| format!("{command:?}: {error}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.strip_suffix('\n').unwrap_or(&stdout).to_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(format!("{:?}: {}\n{stderr}{stdout}", command.get_program(), output.status))
}

#[track_caller]
pub(crate) fn must_run(command: &mut Command) -> String {
    or_panic(run(command, ""))
}

#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T, String>) -> T {
    match result {
        Ok(value) => value,
        Err(complaint) => panic!("{complaint}"),
    }
}
