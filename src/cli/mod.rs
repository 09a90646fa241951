//! The command line: one file a subcommand, holding its flags, wiring and printing.

mod simulate;
mod train;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compare placement policies on a usage trace or on generated load
    Simulate(simulate::Args),
    /// Train a model in the simulator
    Train(train::Args),
}

/// Why a subcommand gave up, which decides the exit status.
enum Failure {
    /// The user's flags or files are at fault.
    Input(anyhow::Error),
    Other(anyhow::Error),
}

impl Failure {
    fn input(error: impl Into<anyhow::Error>) -> Self {
        Self::Input(error.into())
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

/// Runs the `trimtab` program with the process's arguments.
pub fn run() -> ExitCode {
    let outcome: Result<(), Failure> = match Cli::parse().command {
        Command::Simulate(args) => simulate::run(args),
        Command::Train(args) => train::run(args),
    };
    let (error, status) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Input(error)) => (error, 2),
        Err(Failure::Other(error)) => (error, 1),
    };
    eprintln!("error: {error:#}");
    ExitCode::from(status)
}
