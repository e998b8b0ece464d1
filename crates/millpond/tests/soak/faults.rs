//! Where a database lives, and what goes wrong there.

use std::thread::sleep;
use std::time::{Duration, Instant};

use millpond::rusqlite::Connection;
use tempfile::TempDir;
use testkit::{FaultProxy, Server, eventually};
use tokio::runtime::Runtime;

use crate::bank::{Bank, up_to};

const LONGEST_CALM: Duration = Duration::from_millis(600);
const LONGEST_FAULT: Duration = Duration::from_millis(500);
const FILE: &str = "bank.db";

pub enum Site {
    Server { proxy: FaultProxy, server: Box<dyn Server> },
    File(TempDir),
}

impl Site {
    pub fn server(server: impl Server + 'static) -> Self {
        let proxy = FaultProxy::start(server.port());
        // Keeps statements in flight long enough for faults and drops to meet them.
        proxy.delay(Duration::from_millis(1));
        Self::Server { proxy, server: Box::new(server) }
    }

    pub fn file() -> Self {
        Self::File(tempfile::tempdir().unwrap())
    }

    /// The URL of an empty database.
    pub fn url(&self) -> String {
        match self {
            Self::Server { proxy, server } => server.database().url_via(proxy.port()),
            Self::File(folder) => format!("sqlite:{}", folder.path().join(FILE).display()),
        }
    }

    pub fn sockets(&self) -> usize {
        match self {
            Self::Server { proxy, .. } => proxy.open(),
            Self::File(_) => 0,
        }
    }

    /// Causes one outage, then lesser faults until `end`. Gives their number.
    pub fn make_trouble(&self, runtime: &Runtime, bank: &Bank, end: Instant) -> u64 {
        let wait_for_service = || {
            let before = bank.journal().acknowledged;
            let served = async || bank.journal().acknowledged >= before + 5;
            runtime.block_on(eventually("the pool serves again", served));
            sleep(up_to(LONGEST_CALM));
        };
        wait_for_service();
        self.outage();
        let mut faults = 1;
        // However slow the machine, some lesser faults follow.
        while faults < 4 || Instant::now() < end {
            wait_for_service();
            self.lesser_fault(bank);
            faults += 1;
        }
        wait_for_service();
        faults
    }

    fn outage(&self) {
        match self {
            Self::Server { server, .. } => {
                server.kill();
                server.restart();
            }
            Self::File(folder) => hold_lock(folder, Duration::from_secs(1)),
        }
    }

    fn lesser_fault(&self, bank: &Bank) {
        match self {
            Self::Server { proxy, .. } => match fastrand::u8(..5) {
                0 => proxy.cut(),
                1 => proxy.reset(),
                2 => proxy.reset_on_next_use(),
                3 => proxy.cut_after_forwarding("COMMIT"),
                _ => {
                    proxy.silence();
                    sleep(up_to(LONGEST_FAULT));
                    proxy.reset();
                }
            },
            Self::File(_) if fastrand::bool() => bank.db.reset(),
            Self::File(folder) => hold_lock(folder, up_to(LONGEST_FAULT)),
        }
    }
}

/// Takes the write lock on a connection that the pool knows nothing of.
fn hold_lock(folder: &TempDir, time: Duration) {
    let rival = Connection::open(folder.path().join(FILE)).unwrap();
    rival.busy_timeout(Duration::from_secs(90)).unwrap();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    sleep(time);
    rival.execute_batch("ROLLBACK").unwrap();
}
