//! Usage traces: each workload's CPU and memory use over time, at a fixed step.
//!
//! `table` finds the rows, `cells` reads their values, and `resample` puts them on the step.

mod cells;
mod resample;
mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::cluster::Usage;
use cells::Notation;
pub(super) use cells::{MAX_BYTES, MAX_CORES, MAX_EPOCH_SECONDS};
pub(super) use resample::is_workload_name;
use resample::{Sample, Samples};
use table::Table;

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    pub step: Duration,
    /// In order of workload, then of time, whatever the order of the file.
    pub series: Vec<Series>,
}

/// An unbroken stretch of one workload's use, one value a step.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub workload: String,
    pub usage: Vec<Usage>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct TraceError {
    path: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("{0}")]
    File(String),
}

impl Trace {
    /// Reads a plain or gzipped CSV file.
    pub fn read(path: &Path, step: Duration) -> Result<Self, TraceError> {
        File::open(path)
            .map_err(Fault::from)
            .and_then(|file| Self::parse(BufReader::new(file), step))
            .map_err(|fault| TraceError {
                path: path.to_owned(),
                fault,
            })
    }

    fn parse(input: impl BufRead, step: Duration) -> Result<Self, Fault> {
        let mut table = Table::open(super::decode(input)?)?;
        let mut notation = Notation::default();
        let mut samples = Samples::default();
        while let Some(row) = table.next_row()? {
            if row.cpu.is_empty() && row.memory.is_empty() {
                continue;
            }
            let line = row.line;
            let mut add = || {
                let sample = Sample {
                    millis: notation.timestamp(row.timestamp, line)?,
                    usage: Usage {
                        cpu: notation.cpu(row.cpu, line)?,
                        memory: notation.memory(row.memory, line)?,
                    },
                    line,
                };
                samples.add(row.workload, sample)
            };
            add().map_err(|cause| Fault::Line { line, cause })?;
        }
        notation.check_consistent()?;
        let series = samples.resample(step)?;
        Ok(Self { step, series })
    }
}
