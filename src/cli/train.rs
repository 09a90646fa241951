//! `trimtab train`: trains a model and writes it as ONNX.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressStyle};

use serde::Serialize;

use super::Failure;
use super::fine_tune::{self, Setup};
use super::output::replace_file;
use crate::decide::objective::Weights;
use crate::decide::value::ValueModel;
use crate::model::{Engine, Kind, MigrationNetwork, QNetwork};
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
    #[command(
        mut_arg("steps", gentler("4000")),
        mut_arg("episodes", gentler("24")),
        mut_arg("learning_rate", gentler("0.0003"))
    )]
    Placement {
        #[command(flatten)]
        course: Course,
        #[command(flatten)]
        settings: dqn::Hyperparameters,
        /// Also write the range of each feature during training here, as JSON
        #[arg(long, value_name = "FILE")]
        ranges: Option<PathBuf>,
    },
    /// Train the policy that decides whether a pod migrates or stays, by PPO
    Migration {
        #[command(flatten)]
        course: Course,
        /// The Q-network that picks targets; its reward is used [default: the current one]
        #[arg(long, value_name = "FILE")]
        model: Option<PathBuf>,
        #[command(flatten)]
        settings: ppo::Hyperparameters,
    },
    /// Train the actor that the scaling agents share, by multi-agent PPO
    Scaling(super::train_scaling::Args),
}

#[derive(clap::Args)]
struct Course {
    /// Usage to learn from, beside generated load; may be repeated
    #[arg(long, value_name = "FILE")]
    trace: Vec<PathBuf>,
    /// Where to write the model [default: placement.onnx or migration.onnx; with --store, nowhere else]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Also write the learning curve here, as CSV
    #[arg(long, value_name = "FILE")]
    curve: Option<PathBuf>,
    #[command(flatten)]
    examination: Examination,
    #[command(flatten)]
    tuning: fine_tune::Flags,
}

/// Gives a flag another default for fine-tuning, which should keep most of what a model knows.
fn gentler(value: &'static str) -> impl Fn(clap::Arg) -> clap::Arg {
    move |flag| {
        let help = format!(
            "{} [fine-tuning: {value}]",
            flag.get_help().cloned().unwrap_or_default()
        );
        let given = |other| (other, clap::builder::ArgPredicate::IsPresent, value);
        flag.default_value_ifs(["from", "recording"].map(given))
            .help(help)
    }
}

/// What differs between the models.
struct Job<'a, S> {
    kind: Kind,
    /// The policy that training starts from, unless it is given a model.
    start: &'static str,
    setup: &'a Setup,
    settings: &'a S,
    seed: u64,
    steps: usize,
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.model {
        Model::Scaling(args) => super::train_scaling::run(args),
        Model::Placement {
            course,
            mut settings,
            ranges,
        } => {
            ranges
                .as_deref()
                .map(check_writable)
                .transpose()
                .map_err(Failure::input)?;
            let setup = course.tuning.set_up(Kind::Placement, None)?;
            if let Some(start) = &setup.start {
                let hidden = start.layers.iter().skip(1);
                settings.hidden = hidden.map(|layer| layer.inputs()).collect();
                if settings.reward() == Weights::default() {
                    let reward = start.reward;
                    (settings.alpha, settings.beta, settings.delta) =
                        (reward.imbalance, reward.migration, reward.delay);
                }
            }
            course.take(
                Job {
                    kind: Kind::Placement,
                    start: "greedy",
                    setup: &setup,
                    settings: &settings,
                    seed: settings.seed,
                    steps: settings.steps,
                },
                |curriculum, report| {
                    let trained = dqn::train(&settings, curriculum, setup.layers(), report)?;
                    if let Some(path) = &ranges {
                        fs::write(path, serde_json::to_string(&trained.ranges)? + "\n")?;
                    }
                    Ok(trained)
                },
                |trained, provenance| {
                    QNetwork::export(&trained.layers, settings.reward(), provenance)
                },
            )
        }
        Model::Migration {
            course,
            model,
            settings,
        } => {
            if let Some(path) = &model {
                QNetwork::load(Some(path), Engine::Auto).map_err(Failure::input)?;
            }
            let setup = course.tuning.set_up(Kind::Migration, model.as_deref())?;
            let load = || QNetwork::from_onnx(&setup.placement, Engine::Auto);
            let reward = load().map_err(Failure::input)?.weights();
            course.take(
                Job {
                    kind: Kind::Migration,
                    start: "the Q-network",
                    setup: &setup,
                    settings: &settings,
                    seed: settings.seed,
                    steps: settings.steps,
                },
                |curriculum, report| {
                    ppo::train(&settings, curriculum, setup.layers(), load, report)
                },
                |trained, provenance| MigrationNetwork::export(&trained.layers, reward, provenance),
            )
        }
    }
}

impl Course {
    /// With the names of its data.
    fn curriculum(&self, seed: u64) -> Result<(Curriculum, Vec<String>), Failure> {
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
        curriculum.recording = self.tuning.periods()?;
        data.extend(
            self.tuning
                .source
                .recording
                .iter()
                .map(|it| format!("recording {it}")),
        );
        Ok((curriculum, data))
    }

    fn take(
        &self,
        job: Job<impl Serialize>,
        train: impl FnOnce(&Curriculum, &mut dyn FnMut(Progress)) -> anyhow::Result<Trained>,
        export: impl FnOnce(&Trained, &str) -> Vec<u8>,
    ) -> Result<(), Failure> {
        let Job {
            kind, setup, steps, ..
        } = job;
        let start = setup
            .start
            .as_ref()
            .map_or(job.start, |_| "the starting model");
        let by_default = self
            .tuning
            .store
            .is_none()
            .then(|| format!("{}.onnx", kind.name()).into());
        let out = self.out.clone().or(by_default);
        for path in self.curve.iter().chain(&out) {
            check_writable(path).map_err(Failure::input)?;
        }
        let (curriculum, data) = self.curriculum(job.seed)?;

        let trained = train(&curriculum, &mut watch_progress(steps, start))?;
        let mut provenance = serde_json::json!({
            "trainer": format!("trimtab {} train {}", env!("CARGO_PKG_VERSION"), kind.name()),
            "data": data,
            "hyperparameters": job.settings,
            "examination": self.examination,
            "checkpoint": trained.best,
            "curve": trained.curve,
        });
        if let Some(start) = &setup.start {
            provenance["from"] = start.digest.to_string().into();
        }
        let mut onnx = export(&trained, &provenance.to_string());
        if let (Some(ranges), Some(_)) = (&trained.ranges, &setup.start) {
            ranges.state_in(&mut onnx)?;
        }
        let judge = |periods| self.tuning.judge(kind, setup, periods, &mut onnx);
        let verdict = curriculum.recording.as_ref().map(judge).transpose()?;

        write_curve(self.curve.as_deref(), &trained)?;
        if let Some(out) = out.filter(|out| fine_tune::may_write(&onnx, out)) {
            write_model(&out, &onnx, &trained, start)?;
        }
        verdict.map_or(Ok(()), |verdict| {
            self.tuning.conclude(kind, setup, &verdict, onnx)
        })
    }
}

/// `start` names the policy that training starts from.
pub fn watch_progress(steps: usize, start: &str) -> impl FnMut(Progress) {
    let bar = progress_bar(steps);
    move |progress| match progress {
        Progress::Step => bar.inc(1),
        Progress::Scored(score) => bar.suspend(|| {
            eprintln!(
                "step {:>6}/{steps}  loss {:.4}  held-back cost {:.3} of {start}'s",
                score.step, score.loss, score.relative_cost
            );
        }),
    }
}

pub fn write_curve(path: Option<&Path>, trained: &Trained) -> anyhow::Result<()> {
    let Some(path) = path else { return Ok(()) };
    let mut curve = csv::Writer::from_path(path)?;
    trained
        .curve
        .iter()
        .try_for_each(|score| curve.serialize(score))?;
    Ok(curve.flush()?)
}

pub fn write_model(out: &Path, onnx: &[u8], trained: &Trained, start: &str) -> anyhow::Result<()> {
    replace_file(out, |file| Ok(file.write_all(onnx)?))?;
    println!(
        "Wrote {}: step {}, with a held-back cost {:.3} of {start}'s.",
        out.display(),
        trained.best.step,
        trained.best.relative_cost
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
