//! A running program, with its output kept in a file.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;
use testkit::eventually;

pub struct Program {
    child: Child,
    output: NamedTempFile,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::Builder::new().append(true).tempfile().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(file()).stderr(file()).spawn().unwrap();
        Self { child, output }
    }

    /// Both stdout and stderr, up to the last whole line.
    pub fn output(&self) -> String {
        let bytes = fs::read(self.output.path()).unwrap();
        let end = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        String::from_utf8_lossy(&bytes[..end]).into_owned()
    }

    /// Waits for `text`, and gives all that follows its first appearance.
    pub async fn says(&mut self, text: &str) -> String {
        let what = format!("the program says {text:?}");
        eventually(&what, async || self.has_ended() || self.output().contains(text)).await;
        self.output().split_once(text).expect(&what).1.to_owned()
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("kill").args(["-s", name, &self.child.id().to_string()]).status();
        assert!(sent.unwrap().success());
    }

    pub async fn ends(&mut self) -> ExitStatus {
        eventually("the program ends", async || self.has_ended()).await;
        self.child.wait().unwrap()
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            let start = output.floor_char_boundary(output.len().saturating_sub(3000));
            eprintln!("The program's output ended:\n{}", &output[start..]);
        }
    }
}
