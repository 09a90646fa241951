//! What every learner shows and writes: its progress, its learning curve and its model.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;

use crate::cli::progress;
use crate::store::output::{is_stdout, write_file};
use crate::train::{Progress, Trained};

/// `start` names the policy that training starts from.
pub fn watch_progress(steps: usize, start: &str) -> impl FnMut(Progress) {
    let bar = progress::bar(steps);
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

pub fn write_curve(path: Option<&Path>, trained: &Trained) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let mut curve = csv::Writer::from_writer(Vec::new());
    trained
        .curve
        .iter()
        .try_for_each(|score| curve.serialize(score))?;
    Ok(write_file(path, curve.into_inner()?)?)
}

pub fn write_ranges(path: Option<&Path>, trained: &Trained) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    Ok(write_file(
        path,
        serde_json::to_string(&trained.ranges)? + "\n",
    )?)
}

/// Prints the training's result even if the model cannot be written.
pub fn write_model(out: &Path, onnx: &[u8], trained: &Trained, start: &str) -> Result<()> {
    let written = write_file(out, onnx);
    let summary = format!(
        "{} {}: step {}, with a held-back cost {:.3} of {start}'s.",
        if written.is_ok() {
            "Wrote"
        } else {
            "Could not write"
        },
        out.display(),
        trained.best.step,
        trained.best.relative_cost
    );
    // Text after the model would corrupt it.
    if is_stdout(out) {
        eprintln!("{summary}");
    } else {
        writeln!(io::stdout(), "{summary}")?;
    }
    Ok(written?)
}
