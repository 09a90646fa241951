//! `trimtab train`: trains a model and writes it as ONNX.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressStyle};

use serde::Serialize;

use super::Failure;
use crate::decide::value::ValueModel;
use crate::model::{Engine, MigrationNetwork, QNetwork};
use crate::sim::STEP;
use crate::store::trace::Trace;
use crate::train::curriculum::{Curriculum, Examination};
use crate::train::{Progress, Trained, dqn, ppo};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    model: Model,
}

#[derive(clap::Subcommand)]
enum Model {
    /// Train the Q-network that places pods and prices moves, by DQN
    Placement {
        #[command(flatten)]
        course: Course,
        #[command(flatten)]
        settings: dqn::Hyperparameters,
    },
    /// Train the policy that decides whether a pod migrates or stays, by PPO
    Migration {
        #[command(flatten)]
        course: Course,
        /// The Q-network that picks targets; its reward is used [default: the shipped one]
        #[arg(long, value_name = "FILE")]
        model: Option<PathBuf>,
        #[command(flatten)]
        settings: ppo::Hyperparameters,
    },
}

#[derive(clap::Args)]
struct Course {
    /// Usage to learn from, beside generated load; may be repeated
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// Where to write the model [default: placement.onnx or migration.onnx]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Also write the learning curve here, as CSV
    #[arg(long, value_name = "FILE")]
    curve: Option<PathBuf>,
    #[command(flatten)]
    examination: Examination,
}

/// What differs between the models.
struct Job<'a, S> {
    kind: &'static str,
    /// The policy that training starts from.
    start: &'static str,
    settings: &'a S,
    seed: u64,
    steps: usize,
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.model {
        Model::Placement { course, settings } => course.take(
            Job {
                kind: "placement",
                start: "greedy",
                settings: &settings,
                seed: settings.seed,
                steps: settings.steps,
            },
            |curriculum, report| Ok(dqn::train(&settings, curriculum, report)?),
            |trained, provenance| QNetwork::export(&trained.layers, settings.reward(), provenance),
        ),
        Model::Migration {
            course,
            model,
            settings,
        } => {
            let load = || QNetwork::load(model.as_deref(), Engine::Auto);
            let reward = load().map_err(Failure::input)?.weights();
            course.take(
                Job {
                    kind: "migration",
                    start: "the Q-network",
                    settings: &settings,
                    seed: settings.seed,
                    steps: settings.steps,
                },
                |curriculum, report| ppo::train(&settings, curriculum, load, report),
                |trained, provenance| MigrationNetwork::export(&trained.layers, reward, provenance),
            )
        }
    }
}

impl Course {
    fn take(
        &self,
        Job {
            kind,
            start,
            settings,
            seed,
            steps,
        }: Job<impl Serialize>,
        train: impl FnOnce(&Curriculum, &mut dyn FnMut(Progress)) -> anyhow::Result<Trained>,
        export: impl FnOnce(&Trained, &str) -> Vec<u8>,
    ) -> Result<(), Failure> {
        let out = self
            .out
            .clone()
            .unwrap_or_else(|| format!("{kind}.onnx").into());
        for path in self.curve.iter().chain([&out]) {
            check_writable(path).map_err(Failure::input)?;
        }
        let mut curriculum = Curriculum::generated(seed, self.examination);
        let mut data = vec!["generated load".to_owned()];
        for path in &self.trace {
            let trace = Trace::read(path, STEP).map_err(Failure::input)?;
            curriculum
                .add(trace)
                .with_context(|| path.display().to_string())
                .map_err(Failure::input)?;
            data.extend(path.file_name().map(|name| name.display().to_string()));
        }

        let bar = progress_bar(steps);
        let trained = train(&curriculum, &mut |progress| match progress {
            Progress::Step => bar.inc(1),
            Progress::Scored(score) => bar.suspend(|| {
                eprintln!(
                    "step {:>6}/{steps}  loss {:.4}  held-back cost {:.3} of {start}'s",
                    score.step, score.loss, score.relative_cost
                );
            }),
        })?;
        drop(bar);

        let provenance = serde_json::json!({
            "trainer": format!("trimtab {} train {kind}", env!("CARGO_PKG_VERSION")),
            "data": data,
            "hyperparameters": settings,
            "examination": self.examination,
            "checkpoint": trained.best,
            "curve": trained.curve,
        });
        fs::write(&out, export(&trained, &provenance.to_string()))
            .with_context(|| out.display().to_string())?;
        if let Some(path) = &self.curve {
            let mut curve = csv::Writer::from_path(path)?;
            trained
                .curve
                .iter()
                .try_for_each(|score| curve.serialize(score))?;
            curve.flush()?;
        }
        println!(
            "Wrote {}: step {}, with a held-back cost {:.3} of {start}'s.",
            out.display(),
            trained.best.step,
            trained.best.relative_cost
        );
        Ok(())
    }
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
