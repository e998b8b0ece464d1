//! The `millpond` program.

mod flags;
mod load;
mod output;

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::{Parser, Subcommand};

const COULD_NOT_RUN: u8 = 2;

#[derive(Parser)]
#[command(name = "millpond", version, about)]
#[command(after_help = "Exit status: 0 all is well, 1 a problem was found, 2 could not run.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a workload through the pool at several sizes, and recommend one
    Load(load::Args),
}

/// What a command that ran to its end found.
enum Verdict {
    AllWell,
    Problem,
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| flags::without_secrets(error).exit());
    match run(cli.command) {
        Ok(Verdict::AllWell) => ExitCode::SUCCESS,
        Ok(Verdict::Problem) => ExitCode::FAILURE,
        Err(error) => {
            output::note(output::printable(&format!("error: {error}")));
            ExitCode::from(COULD_NOT_RUN)
        }
    }
}

fn run(command: Command) -> Result<Verdict> {
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| anyhow!("cannot start threads: {error}"))?;
    let work = async {
        match command {
            Command::Load(args) => load::run(args).await,
        }
    };
    // Catching Ctrl-C lets destructors remove temporary files.
    let verdict = runtime.block_on(async {
        tokio::select! {
            biased;
            Ok(()) = tokio::signal::ctrl_c() => bail!("interrupted"),
            verdict = work => verdict,
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    verdict
}
