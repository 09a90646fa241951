//! Usage traces: each workload's CPU and memory use over time, at a fixed step.
//!
//! `table` finds the rows, `cells` reads their values, and `resample` puts them on the step.

pub(super) mod cells;
pub(super) mod resample;
pub(super) mod table;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::input::{ExpansionBudget, decode};
use crate::cluster::Usage;
use cells::Notation;
pub(super) use cells::{MAX_BYTES, MAX_CORES, MAX_EPOCH_SECONDS};
pub(super) use resample::is_workload_name;
use resample::{Sample, Samples};
use table::{Row, Table};

const COLUMNS: [&str; 4] = ["timestamp", "workload", "cpu", "memory"];

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// In order of workload, then of time, whatever the order of the file.
    pub series: Vec<Series>,
}

/// A continuous series of one workload's usage, with one value per step.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub workload: String,
    pub usage: Vec<Usage>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {error}", path.display())]
pub struct TraceError {
    path: PathBuf,
    error: ParseError,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("{0}")]
    File(String),
}

pub(super) fn read_file<T>(
    path: &Path,
    parse: impl FnOnce(BufReader<File>) -> Result<T, ParseError>,
) -> Result<T, TraceError> {
    File::open(path)
        .map_err(ParseError::from)
        .and_then(|file| parse(BufReader::new(file)))
        .map_err(|error| TraceError {
            path: path.to_owned(),
            error,
        })
}

impl Trace {
    /// Reads a plain or gzipped CSV file.
    pub fn read(path: &Path, step: Duration) -> Result<Self, TraceError> {
        read_file(path, |file| Self::parse(file, step))
    }

    fn parse(input: impl BufRead, step: Duration) -> Result<Self, ParseError> {
        let budget = ExpansionBudget::default();
        let mut table = Table::open(decode(input, &budget)?, COLUMNS)?;
        let mut notation = Notation::default();
        let mut samples = Samples::default();
        while let Some(Row { line, cells }) = table.next_row()? {
            let [timestamp, workload, cpu, memory] = cells;
            if cpu.is_empty() && memory.is_empty() {
                continue;
            }
            let mut add = || {
                let sample = Sample {
                    millis: notation.timestamp(timestamp, line)?,
                    value: Usage {
                        cpu: notation.cpu(cpu, line)?,
                        memory: notation.memory(memory, line)?,
                    },
                    line,
                };
                samples.add(workload, sample)
            };
            add().map_err(|cause| ParseError::Line { line, cause })?;
        }
        notation.check_consistent()?;
        let series = samples.resample(step, |workload, usage| Series { workload, usage })?;
        Ok(Self { series })
    }
}
