//! What a service's users feel on real nodes, with the stock scheduler and with trimtab.
//!
//! `scripts/bench-nodes` runs this, and docs/reference/benchmarks.md has the method.

#[path = "../../tests/nodes/counter.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod counter;
#[path = "../../tests/nodes/harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
mod harness;
#[path = "../../tests/nodes/install.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod install;
#[path = "../../tests/nodes/migration.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod migration;

mod draw;
mod figures;
mod metrics_api;
mod pause;
mod plot;
mod replay;
mod report;
mod run;
mod scaling;
mod shutdown;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::draw::Draw;
use crate::harness::{Cluster, ClusterSpec, isolate};
use crate::run::{RunId, Scheduler};
use crate::scaling::Autoscaler;

#[derive(Parser)]
#[command(bin_name = "scripts/bench-nodes")]
enum Command {
    /// Runs services beside bursty neighbours under each scheduler in turn, and reports
    Neighbours {
        /// The neighbours' CPU use at 5-minute steps, as a gzipped `timestamp,workload,cpu,memory`
        #[arg(long, value_name = "FILE")]
        trace: PathBuf,
        /// A new folder, for the measurements and the plot
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=100))]
        draws: u64,
    },
    /// Reports again from the measurements of `neighbours`
    Report { out: PathBuf },
    /// Counts the requests that an app which exits at SIGTERM loses in rollouts and in moves
    Shutdown,
    /// Times a move by Checkpoint against the pod's memory, beside a restart with its warm-up
    Pause,
    /// Runs a chain of services under a ramp and a spike, with the HPA controller and trimtab in turns
    Scaling {
        #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=100))]
        seeds: u64,
    },
    /// One run of `scaling`, inside its cluster's namespaces
    #[command(hide = true)]
    Scale { autoscaler: Autoscaler, seed: u64 },
    /// One run of `neighbours`, inside its cluster's namespaces
    #[command(hide = true)]
    Run {
        out: PathBuf,
        seed: u64,
        scheduler: Scheduler,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Neighbours { trace, out, draws } => {
            fs::create_dir(&out).with_context(|| format!("cannot create {}", out.display()))?;
            draw::save_all(&trace, draws, &out)?;
            for seed in 0..draws {
                // Taking turns to go first evens out a machine that drifts.
                let mut schedulers = Scheduler::BOTH;
                schedulers.rotate_left(seed as usize % 2);
                for scheduler in schedulers {
                    eprintln!("draw {seed}, {scheduler}");
                    run_isolated(&out, RunId { seed, scheduler })?;
                }
            }
            report::print(&out)
        }
        Command::Report { out } => report::print(&out),
        Command::Shutdown => isolate(&["shutdown"], async |namespaces| {
            shutdown::compare(&Cluster::start(namespaces, ClusterSpec::default()).await?).await
        }),
        Command::Pause => isolate(&["pause"], async |namespaces| {
            pause::compare(&Cluster::start(namespaces, pause::CLUSTER).await?).await
        }),
        Command::Scaling { seeds } => {
            println!("{}", scaling::HEADER);
            for seed in 0..seeds {
                let mut autoscalers = Autoscaler::value_variants().to_vec();
                autoscalers.rotate_right(seed as usize % Autoscaler::value_variants().len());
                for autoscaler in autoscalers {
                    scale_isolated(autoscaler, seed)?;
                }
            }
            Ok(())
        }
        Command::Scale { autoscaler, seed } => scale_isolated(autoscaler, seed),
        Command::Run {
            out,
            seed,
            scheduler,
        } => run_isolated(&out, RunId { seed, scheduler }),
    }
}

fn run_isolated(out: &Path, id: RunId) -> Result<()> {
    let folder = out.to_str().context("the folder's name is not UTF-8")?;
    let (seed, scheduler) = (id.seed.to_string(), id.scheduler.to_string());
    isolate(
        &["run", "--", folder, &seed, &scheduler],
        async |namespaces| {
            let draw = Draw::read(out, id.seed)?;
            let cluster = Cluster::start(namespaces, run::CLUSTER).await?;
            let outcome = run::measure(&cluster, id, &draw, &id.folder(out)).await;
            if outcome.is_err() {
                eprintln!("{}", cluster.diagnostics().await);
            }
            outcome
        },
    )
}

fn scale_isolated(autoscaler: Autoscaler, seed: u64) -> Result<()> {
    let name = autoscaler.to_possible_value().context("it has no name")?;
    let arguments = ["scale", name.get_name(), &seed.to_string()];
    isolate(&arguments, async |namespaces| {
        let cluster = Cluster::start(namespaces, scaling::CLUSTER).await?;
        let outcome = scaling::measure(&cluster, autoscaler, seed).await;
        if outcome.is_err() {
            eprintln!("{}", cluster.diagnostics().await);
        }
        outcome
    })
}
