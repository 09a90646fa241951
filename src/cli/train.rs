//! `trimtab train`: trains a model and writes it as ONNX.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressStyle};

use super::Failure;
use crate::model::QNetwork;
use crate::sim::STEP;
use crate::store::trace::Trace;
use crate::train::curriculum::Curriculum;
use crate::train::dqn::{self, Checkpoint, Hyperparameters};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    model: Model,
}

#[derive(clap::Subcommand)]
enum Model {
    /// Train the Q-network that places pods, by DQN
    Placement(Placement),
}

#[derive(clap::Args)]
struct Placement {
    /// Usage to learn from, beside generated load; may be repeated
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// Where to write the model
    #[arg(long, value_name = "FILE", default_value = "placement.onnx")]
    out: PathBuf,
    #[command(flatten)]
    hyperparameters: Hyperparameters,
}

pub fn run(
    Args {
        model: Model::Placement(args),
    }: Args,
) -> Result<(), Failure> {
    check_writable(&args.out).map_err(Failure::input)?;
    let mut curriculum = Curriculum::generated(args.hyperparameters.seed);
    let mut data = vec!["generated load".to_owned()];
    for path in &args.trace {
        let trace = Trace::read(path, STEP).map_err(Failure::input)?;
        curriculum
            .add(trace)
            .with_context(|| path.display().to_string())
            .map_err(Failure::input)?;
        data.extend(path.file_name().map(|name| name.display().to_string()));
    }

    let steps = args.hyperparameters.steps;
    let best = dqn::train(
        &args.hyperparameters,
        &curriculum,
        |checkpoint: &Checkpoint| {
            eprintln!(
                "step {:>6}/{steps}  loss {:.4}  held-back cost {:.3} of greedy's",
                checkpoint.step, checkpoint.loss, checkpoint.relative_cost
            );
        },
    )?;

    let provenance = serde_json::json!({
        "trainer": concat!("trimtab ", env!("CARGO_PKG_VERSION"), " train placement"),
        "data": data,
        "hyperparameters": args.hyperparameters,
        "checkpoint_step": best.step,
        "held_back_cost_over_greedy": best.relative_cost,
    });
    let onnx = QNetwork::export(
        &best.layers,
        args.hyperparameters.reward(),
        &provenance.to_string(),
    );
    fs::write(&args.out, onnx).with_context(|| args.out.display().to_string())?;
    println!(
        "Wrote {}: step {}, with a held-back cost {:.3} of greedy's.",
        args.out.display(),
        best.step,
        best.relative_cost
    );
    Ok(())
}

/// Drawn on stderr if that is a terminal, and gone once it is dropped.
pub fn progress_bar(length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len}, {eta} left");
    ProgressBar::new(length as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// Fails before the work, not after it.
pub fn check_writable(out: &Path) -> anyhow::Result<()> {
    if out.is_dir() {
        return Err(anyhow!("{} is a folder", out.display()));
    }
    let folder = out.parent().filter(|folder| !folder.as_os_str().is_empty());
    tempfile::tempfile_in(folder.unwrap_or(Path::new(".")))
        .map(drop)
        .with_context(|| format!("cannot write {}", out.display()))
}
