//! Results go to stdout and all else to stderr. Unlike `println!`, neither panics on a closed pipe.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Result, bail};

pub fn result(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            bail!("cannot write the results: {error}")
        }
        _ => Ok(()),
    }
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Escapes control characters, so that a server's message cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        c if c.is_control() && c != '\n' => c.escape_default().to_string(),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Escapes line ends too, so that a name cannot pass for a line of the report.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}
