//! The command line: one file a subcommand, holding its flags, wiring and printing.

mod advise;
mod checkpoint;
mod completions;
mod connection;
#[cfg(all(feature = "sandbox", target_os = "linux"))]
mod demo;
mod doctor;
mod explain;
mod flags;
mod from_hpa;
mod import;
mod invocation;
mod model;
mod output;
mod pause;
mod progress;
mod record;
mod replay;
mod serve;
mod simulate;
mod simulate_scaling;
#[cfg(feature = "train")]
mod train;
mod tune;

use std::path::Path;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::live::checkpoint::{agent, hold};
use crate::live::config::Config;
use crate::live::runtime::error::describe;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    #[cfg(all(feature = "sandbox", target_os = "linux"))]
    Demo(demo::Args),
    /// Halt moves, scaling and scoring on every replica, until `trimtab resume`
    Pause(pause::Args),
    /// Lift a pause, and reset the breaker
    Resume(connection::Installation),
    /// Pause, and bring every move to a safe end, as before uninstalling
    Drain(pause::DrainArgs),
    Explain(explain::Args),
    Doctor(doctor::Args),
    /// Compare placement policies on a usage trace, on generated load, or on a recording of your cluster
    Simulate(simulate::Args),
    SimulateScaling(simulate_scaling::Args),
    /// Find the baselines' best settings for a scenario, by grid search, and print them as JSON
    Tune(tune::Args),
    /// Train a model in the simulator, or fine-tune one on a recording of your cluster
    #[cfg(feature = "train")]
    Train(train::Args),
    Record(record::Args),
    Advise(advise::Args),
    FromHpa(from_hpa::Args),
    Import(import::Args),
    #[command(alias = "models")]
    Model(model::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    CheckpointAgent(agent::Args),
    /// Hold a pod until its container has been restored, or until this many milliseconds since 1970
    #[command(name = hold::COMMAND, hide = true)]
    AwaitRestore {
        until: i64,
    },
    /// Run one model for the trimtab that started this process
    #[command(name = crate::model::WORKER_COMMAND, hide = true)]
    ModelWorker,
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
    let outcome: Result<(), Failure> = match invocation::parse().command {
        Command::Serve(args) => serve::run(args),
        #[cfg(all(feature = "sandbox", target_os = "linux"))]
        Command::Demo(args) => demo::run(args),
        Command::Drain(args) => pause::drain(args),
        Command::Explain(args) => explain::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Pause(args) => pause::pause(args),
        Command::Resume(installation) => pause::resume(installation),
        Command::Simulate(args) => simulate::run(args),
        Command::SimulateScaling(args) => simulate_scaling::run(args),
        Command::Tune(args) => tune::run(args),
        #[cfg(feature = "train")]
        Command::Train(args) => train::run(args),
        Command::Record(args) => record::run(args),
        Command::Advise(args) => advise::run(args),
        Command::FromHpa(args) => from_hpa::run(args),
        Command::Import(args) => import::run(args),
        Command::Model(args) => model::run(args),
        Command::Completions(args) => completions::run(args),
        Command::CheckpointAgent(args) => checkpoint::agent(args),
        Command::AwaitRestore { until } => checkpoint::await_restore(until),
        Command::ModelWorker => crate::model::serve_as_worker().map_err(Failure::Other),
    };
    let (error, status) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Input(error)) => (error, 2),
        Err(Failure::Other(error)) => (error, 1),
    };
    eprintln!("error: {}", describe(&*error));
    ExitCode::from(status)
}

fn load_config(path: Option<&Path>) -> Result<Config, Failure> {
    path.map_or_else(|| Ok(Config::default()), Config::load)
        .map_err(Failure::input)
}

fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    crate::live::runtime::tls::install_crypto();
    // Each thread keeps memory of its own, and two keep up with the largest cluster's watches.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(2)
        .enable_all()
        .build()?
        .block_on(work)
}

/// Resolves on Ctrl-C or SIGTERM. It listens from this call on, not from its first poll.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_of_every_subcommand_fit_together() {
        super::invocation::command().debug_assert();
    }
}
