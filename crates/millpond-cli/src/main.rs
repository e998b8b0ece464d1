//! The `millpond` program.

mod doctor;
mod flags;
mod input;
mod load;
mod output;
mod size;

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::{CommandFactory, Parser, Subcommand};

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
    /// Work out a pool's size from its traffic, and check the fleet against the server's limit
    Size(size::Args),
    /// Look for connection trouble in a database, a PgBouncer or a service's metrics
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(millpond completions bash)")]
    Completions { shell: clap_complete::Shell },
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
    // `load` catches Ctrl-C itself, to print what it has.
    let catches_ctrl_c = matches!(command, Command::Load(_));
    let work = async {
        match command {
            Command::Load(args) => load::run(args).await,
            Command::Size(args) => size::run(&args),
            Command::Completions { shell } => completions(shell),
            Command::Doctor(args) => doctor::run(args).await,
        }
    };
    // Catching Ctrl-C lets destructors remove temporary files.
    let verdict = runtime.block_on(async {
        tokio::select! {
            biased;
            Ok(()) = tokio::signal::ctrl_c(), if !catches_ctrl_c => bail!("interrupted"),
            verdict = work => verdict,
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    verdict
}

fn completions(shell: clap_complete::Shell) -> Result<Verdict> {
    // Not straight to stdout, where clap_complete would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "millpond", &mut script);
    output::result(String::from_utf8(script)?).map(|()| Verdict::AllWell)
}
