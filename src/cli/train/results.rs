//! What every learner shows and writes: its progress, its learning curve and its model.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use crate::cli::output::replace_file;
use crate::cli::progress;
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
    let mut curve = csv::Writer::from_path(path)?;
    trained
        .curve
        .iter()
        .try_for_each(|score| curve.serialize(score))?;
    Ok(curve.flush()?)
}

pub fn write_model(out: &Path, onnx: &[u8], trained: &Trained, start: &str) -> Result<()> {
    replace_file(out, |file| Ok(file.write_all(onnx)?))?;
    println!(
        "Wrote {}: step {}, with a held-back cost {:.3} of {start}'s.",
        out.display(),
        trained.best.step,
        trained.best.relative_cost
    );
    Ok(())
}
