//! Compares millpond with other pools, and prints the results as Markdown.

mod clients;
mod harness;
mod job;
mod table;
mod workloads;

use std::process::ExitCode;

use clap::Parser;

use harness::Effort;

/// Compares millpond with other pools. Only ratios within one run mean anything.
#[derive(Parser)]
struct Arguments {
    /// Runs only the workloads whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
    #[command(flatten)]
    effort: Effort,
}

fn main() -> ExitCode {
    let Arguments { filter, effort } = Arguments::parse();
    let chosen: Vec<_> = workloads::ALL.iter().filter(|(name, _)| name.contains(&filter)).collect();
    if chosen.is_empty() {
        let names: Vec<_> = workloads::ALL.iter().map(|(name, _)| *name).collect();
        eprintln!("no workload matches {filter:?}; the workloads are: {}", names.join(", "));
        return ExitCode::from(2);
    }
    for (name, run) in chosen {
        println!("## {name}\n");
        if let Err(error) = run(effort) {
            eprintln!("{name} failed: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
