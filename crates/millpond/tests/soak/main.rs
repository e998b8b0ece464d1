//! Transfers between accounts on all three databases at once, while everything that can break does.
//!
//! `MILLPOND_SOAK=10m` sets the length. The run is cut into rounds, and the process is measured at
//! rest after each.

mod bank;
mod faults;
mod footprint;
mod journal;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use testkit::{MySql, Postgres, eventually};
use tokio::runtime::Runtime;

use bank::Bank;
use faults::Site;
use footprint::Footprint;

const TASKS: usize = 200;
const SHORT_RUN: Duration = Duration::from_secs(8);
const ROUND: Duration = Duration::from_secs(30);
/// Room for the allocator, which keeps what the busiest moment needed.
const MEMORY_SLACK_KIB: u64 = 8 * 1024;

#[test]
fn money_adds_up_through_drops_cuts_and_crashes() {
    let length = std::env::var("MILLPOND_SOAK").map_or(SHORT_RUN, |text| {
        humantime::parse_duration(&text).expect("MILLPOND_SOAK is a time, such as 10m")
    });
    let rounds = (length.div_duration_f64(ROUND) as u32).max(2);
    let runtime = Runtime::new().unwrap();
    let sites = [Site::server(Postgres::start()), Site::server(MySql::start()), Site::file()];
    let banks = sites.each_ref().map(|site| Arc::new(runtime.block_on(Bank::open(&site.url()))));

    let start = Instant::now();
    let mut first = None;
    for round in 1..=rounds {
        let end = start + length * round / rounds;
        thread::scope(|scope| {
            for (site, bank) in sites.iter().zip(&banks) {
                let runtime = &runtime;
                scope.spawn(move || run_round(runtime, site, bank, end));
            }
        });
        let at_rest = runtime.block_on(come_to_rest(first));
        println!("round {round} at {:.0?}: {at_rest:?}", start.elapsed());
        let first = first.get_or_insert(at_rest);
        assert!(at_rest.resident_kib <= first.resident_kib + MEMORY_SLACK_KIB, "memory grows");
    }

    for bank in &banks {
        runtime.block_on(bank.audit());
        runtime.block_on(bank.db.close(Duration::from_secs(60))).unwrap();
    }
}

/// Ends with no connection open, so that rounds can be compared.
fn run_round(runtime: &Runtime, site: &Site, bank: &Arc<Bank>, end: Instant) {
    let stop = Arc::new(AtomicBool::new(false));
    let tasks: Vec<_> =
        (0..TASKS).map(|_| runtime.spawn(bank.clone().work(stop.clone()))).collect();
    let faults = site.make_trouble(runtime, bank, end);
    stop.store(true, Ordering::Relaxed);

    runtime.block_on(async {
        eventually("every task ends", async || tasks.iter().all(|task| task.is_finished())).await;
        for task in tasks {
            task.await.unwrap();
        }
        eventually("nothing is in use", async || {
            let stats = bank.db.stats();
            stats.in_use + stats.cleaning + stats.connecting + stats.waiting == 0
        })
        .await;
        assert!(bank.db.holders().is_empty());
        bank.db.reset();
        eventually("every connection is closed", async || {
            bank.db.stats().open == 0 && site.sockets() == 0
        })
        .await;
    });
    bank.journal().faults += faults;
}

/// Waits until the process has no more tasks and descriptors than after the `first` round.
async fn come_to_rest(first: Option<Footprint>) -> Footprint {
    if let Some(first) = first {
        eventually(&format!("the process is back to {first:?}"), async || {
            footprint::tasks() <= first.tasks && footprint::descriptors() <= first.descriptors
        })
        .await;
    }
    Footprint::now()
}
