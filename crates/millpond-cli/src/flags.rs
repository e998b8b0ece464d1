//! Parsers for flag values. clap names the flag and the value, so these say only what is expected.

use std::time::Duration;

use clap::error::ContextValue;

const LONGEST_TIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub fn time(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(time) if time > LONGEST_TIME => Err("expected a time of at most 365 days"),
        Ok(time) if !time.is_zero() => Ok(time),
        _ => Err("expected a time above zero with a unit, such as 50ms or 2s"),
    }
}

pub fn count(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number above zero")
}

pub fn count_up_to<const MOST: usize>(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| format!("expected a whole number from 1 to {MOST}"))
}

pub fn sql(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("expected an SQL statement"),
        word if word.ends_with(".sql") && !word.contains(char::is_whitespace) => {
            Err("expected an SQL statement; --file reads a file")
        }
        _ => Ok(text.to_owned()),
    }
}

/// Hides a misplaced connection string, which clap would quote with its password.
pub fn without_secrets(mut error: clap::Error) -> clap::Error {
    let may_hold_secret =
        |text: &str| text.contains("://") || text.contains('@') || text.contains("password=");
    let quoted: Vec<_> = error
        .context()
        .filter(|(_, value)| may_hold_secret(&value.to_string()))
        .map(|(kind, _)| kind)
        .collect();
    for kind in quoted {
        error.insert(kind, ContextValue::String("<URL>".to_owned()));
    }
    error
}
