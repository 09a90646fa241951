//! The steps that training a placement and a migration model have in common, from the data to the gate.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Serialize;

use super::fine_tune::{self, Setup};
use super::results::{watch_progress, write_curve, write_model, write_ranges};
use crate::cli::Failure;
use crate::cli::output::{all_written, check_writable};
use crate::model::Kind;
use crate::sim::STEP;
use crate::store::trace::Trace;
use crate::train::curriculum::{CheckpointSettings, Curriculum};
use crate::train::{Progress, Trained};

#[derive(clap::Args)]
pub struct CommonArgs {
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
    checkpoint_settings: CheckpointSettings,
    #[command(flatten)]
    pub tuning: fine_tune::Flags,
}

/// What differs between the models.
pub struct Job<'a, S> {
    pub kind: Kind,
    /// The policy that checkpoints are compared with, unless training starts from a model.
    pub start: &'static str,
    /// Where to write the ranges of the features.
    pub ranges: Option<&'a Path>,
    pub setup: &'a Setup,
    pub settings: &'a S,
    pub seed: u64,
    pub steps: usize,
}

impl CommonArgs {
    /// Also returns the names of its data sources, for the provenance.
    fn curriculum(&self, seed: u64) -> Result<(Curriculum, Vec<String>), Failure> {
        let mut curriculum = Curriculum::generated(seed, self.checkpoint_settings);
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
        if let Some(location) = &self.tuning.source.recording {
            data.push(format!("recording {location}"));
        }
        Ok((curriculum, data))
    }

    pub fn run(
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
        check_writable(self.curve.iter().chain(&out))?;
        check_writable(job.ranges)?;
        let (curriculum, data) = self.curriculum(job.seed)?;

        let trained = train(&curriculum, &mut watch_progress(steps, start))?;
        let mut provenance = serde_json::json!({
            "trainer": format!("trimtab {} train {}", env!("CARGO_PKG_VERSION"), kind.name()),
            "data": data,
            "hyperparameters": job.settings,
            "examination": self.checkpoint_settings,
            "checkpoint": trained.best,
            "curve": trained.curve,
        });
        if let Some(start) = &setup.start {
            provenance["from"] = start.digest.to_string().into();
        }
        let mut onnx = export(&trained, &provenance.to_string());
        if let (Some(ranges), Some(_)) = (&trained.ranges, &setup.start) {
            ranges.write_metadata(&mut onnx)?;
        }
        let evaluate = |periods| self.tuning.evaluate(kind, setup, periods, &mut onnx);
        let validation = curriculum.recording.as_ref().map(evaluate).transpose()?;

        let out = out.filter(|out| fine_tune::may_write(&onnx, out));
        let written = all_written([
            out.map_or(Ok(()), |out| write_model(&out, &onnx, &trained, start)),
            write_curve(self.curve.as_deref(), &trained),
            write_ranges(job.ranges, &trained),
        ]);
        let stored = validation.map_or(Ok(()), |validation| {
            self.tuning.report_and_store(kind, setup, &validation, onnx)
        });
        let stored = stored.map_err(|(Failure::Input(cause) | Failure::Other(cause))| cause);
        Ok(all_written([written, stored])?)
    }
}
