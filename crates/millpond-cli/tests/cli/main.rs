//! Runs the built program as a user would.

mod doctor;
mod doctor_metrics;
mod flags;
mod load;
mod load_html;
mod load_limits;
mod load_postgres;
mod load_script;
mod load_sqlite;
mod size;

use std::process::Command;

use serde_json::Value;

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn expect_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn expect_refusal(self, cause: &str) -> Self {
        assert!(self.stderr.contains(cause), "no {cause:?} in {}", self.stderr);
        assert_eq!(self.stdout, "");
        self.expect_code(2)
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect("stdout holds JSON and nothing else")
    }

    /// One field of every run.
    fn column(&self, field: &str) -> Vec<f64> {
        let number = |run: &Value| run[field].as_f64().expect(field);
        self.json()["runs"].as_array().unwrap().iter().map(number).collect()
    }

    fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

/// `words` are split at spaces; each of `whole` is one argument.
fn millpond(words: &str, whole: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_millpond"));
    command.args(words.split_whitespace()).args(whole);
    command
}

/// As Windows PowerShell's `>` saves text.
fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn run(words: &str, whole: &[&str]) -> Outcome {
    finish(&mut millpond(words, whole))
}
