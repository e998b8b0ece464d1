//! What the process holds.

use std::process::{self, Command};

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub resident_kib: u64,
    pub tasks: usize,
    pub descriptors: usize,
}

impl Footprint {
    pub fn now() -> Self {
        Self { resident_kib: resident_kib(), tasks: tasks(), descriptors: descriptors() }
    }
}

pub fn tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

pub fn descriptors() -> usize {
    std::fs::read_dir("/dev/fd").unwrap().count()
}

fn resident_kib() -> u64 {
    let ps = Command::new("ps").args(["-o", "rss=", "-p", &process::id().to_string()]).output();
    String::from_utf8(ps.unwrap().stdout).unwrap().trim().parse().unwrap()
}
