//! Public traces, from their publishers' formats to trimtab's, a row at a time.

mod alibaba;
mod bitbrains;
mod borg;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use csv::{ByteRecord, ReaderBuilder};
use indicatif::ProgressBar;

pub use alibaba::Alibaba;
pub use bitbrains::Bitbrains;
pub use borg::Borg;

use super::escape_formula;
use super::input::{ExpansionBudget, decode};
use super::trace::{MAX_BYTES, MAX_CORES, MAX_EPOCH_SECONDS, is_workload_name};

const HEADER: &str = "timestamp,workload,cpu,memory,cpu_request,memory_request,node";
/// Far more than any row of these formats, so that a file of another kind cannot fill memory.
const MAX_ROW_BYTES: u64 = 1 << 20;

/// Why a row was skipped.
type SkipReason = &'static str;

pub trait Format {
    const SEPARATOR: u8 = b',';

    /// Selects the input files to read, in order.
    fn choose(&self, inputs: Vec<Input>) -> Result<Vec<PathBuf>>;

    /// Called before each file's rows.
    fn begin(&mut self, file: &Path);

    /// Returns `None` for a valid row that is not a sample, such as metadata.
    fn convert(&mut self, cells: Cells) -> Result<Option<Row>, SkipReason>;

    /// Fails once the metadata that is kept between rows has passed its limit.
    fn check_size(&self) -> Result<()> {
        Ok(())
    }
}

/// The output is at fault, and not the input.
#[derive(Debug, thiserror::Error)]
#[error("cannot finish the trace")]
pub struct OutputFailed;

pub struct Input {
    path: PathBuf,
    /// True if the file was named on the command line, and false if it was found in a folder.
    named: bool,
}

/// One usage sample, in seconds, cores and bytes.
pub struct Row {
    timestamp: f64,
    workload: String,
    cpu: f64,
    memory: f64,
    request: Option<(f64, f64)>,
    node: String,
}

#[derive(Clone, Copy)]
pub struct Cells<'a>(&'a ByteRecord);

impl<'a> Cells<'a> {
    fn text(self, column: usize) -> &'a str {
        let cell = self.0.get(column).unwrap_or_default();
        str::from_utf8(cell.trim_ascii()).unwrap_or_default()
    }

    fn amount(self, column: usize, otherwise: SkipReason) -> Result<f64, SkipReason> {
        let value = self.text(column).parse().ok();
        value
            .filter(|value| (0.0..f64::INFINITY).contains(value))
            .ok_or(otherwise)
    }

    /// Checks a row of a table that is published without a header. Some copies add one, which is
    /// skipped.
    fn without_header(self, widths: &[usize]) -> Result<Self, SkipReason> {
        let is_number = |column| self.text(column).parse::<f64>().is_ok();
        if !widths.contains(&self.0.len()) {
            Err("wrong number of columns")
        } else if !(0..self.0.len()).any(is_number) {
            Err("a header")
        } else {
            Ok(self)
        }
    }
}

const BAD_NAME: SkipReason = "the name is too long or has control characters";
const NO_TIME: SkipReason = "the time is missing or not a number";
const NO_CPU: SkipReason = "CPU use is missing, negative or not a number";
const NO_MEMORY: SkipReason = "memory use is missing, negative or not a number";

#[derive(Default)]
pub struct ImportStats {
    pub written: u64,
    pub skipped: BTreeMap<SkipReason, Skipped>,
}

pub struct Skipped {
    pub rows: u64,
    /// The file and row number of the first skipped row.
    pub first: String,
}

/// The files at these paths and in their folders.
pub fn find(paths: &[PathBuf]) -> Result<Vec<Input>> {
    fn walk(path: &Path, named: bool, found: &mut Vec<Input>) -> Result<()> {
        let about = path
            .metadata()
            .with_context(|| path.display().to_string())?;
        if !about.is_dir() {
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            if named || (!name.starts_with('.') && name.trim_end_matches(".gz").ends_with(".csv")) {
                let path = path.to_owned();
                found.push(Input { path, named });
            }
            return Ok(());
        }
        let entries = fs::read_dir(path).with_context(|| path.display().to_string())?;
        let mut paths = entries
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()?;
        paths.sort();
        paths.iter().try_for_each(|path| walk(path, false, found))
    }
    let mut found = Vec::new();
    paths
        .iter()
        .try_for_each(|path| walk(path, true, &mut found))?;
    Ok(found)
}

/// Which of these tables a file holds, by its name or else its folder's.
fn table_of(file: &Path, tables: &[&'static str]) -> Option<&'static str> {
    file.iter().rev().take(2).find_map(|name| {
        let name = name.to_string_lossy().to_lowercase();
        tables.iter().copied().find(|table| name.contains(table))
    })
}

/// `progress` counts the bytes of the files.
pub fn import<F: Format>(
    mut format: F,
    files: &[PathBuf],
    out: impl Write,
    progress: &ProgressBar,
) -> Result<ImportStats> {
    let mut out = csv::Writer::from_writer(out);
    out.write_record(HEADER.split(',')).context(OutputFailed)?;
    let budget = ExpansionBudget::default();
    let (mut stats, mut record) = (ImportStats::default(), ByteRecord::new());
    let mut previous = (f64::NAN, String::new());
    for file in files {
        let name = || file.display().to_string();
        let bytes = progress.wrap_read(File::open(file).with_context(name)?);
        let mut rows = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            // None of the formats quotes, and a stray quote must not swallow the rows after it.
            .quoting(false)
            .delimiter(F::SEPARATOR)
            .from_reader(
                decode(BufReader::new(bytes), &budget)
                    .with_context(name)?
                    .take(MAX_ROW_BYTES),
            );
        format.begin(file);
        loop {
            let found = rows.read_byte_record(&mut record).with_context(name)?;
            ensure!(
                rows.get_ref().limit() > 0,
                "{}: a row, with the empty lines before it, is longer than the limit of 1 MiB",
                name()
            );
            if !found {
                break;
            }
            rows.get_mut().set_limit(MAX_ROW_BYTES);
            if record.as_slice().trim_ascii().is_empty() {
                continue;
            }
            let row = format.convert(Cells(&record));
            match row.and_then(|row| row.map(|row| row.validated(&previous)).transpose()) {
                Ok(None) => format.check_size().with_context(name)?,
                Ok(Some(row)) => {
                    row.write(&mut out).context(OutputFailed)?;
                    previous = (row.timestamp, row.workload);
                    stats.written += 1;
                }
                Err(cause) => {
                    let first = || Skipped {
                        rows: 0,
                        first: format!("{}, row {}", name(), rows.position().record()),
                    };
                    stats.skipped.entry(cause).or_insert_with(first).rows += 1;
                }
            }
        }
    }
    out.flush().context(OutputFailed)?;
    Ok(stats)
}

impl Row {
    /// Rejects rows that the trace reader would not accept.
    fn validated(self, (time, workload): &(f64, String)) -> Result<Self, SkipReason> {
        if !is_workload_name(escape_formula(&self.workload).as_bytes()) {
            Err(BAD_NAME)
        } else if self.timestamp >= MAX_EPOCH_SECONDS {
            Err("the time is out of range")
        } else if self.cpu > MAX_CORES || self.memory > MAX_BYTES {
            Err("the usage is implausibly large")
        } else if self.timestamp == *time && self.workload == *workload {
            Err("repeats the time of the row before")
        } else {
            Ok(self)
        }
    }

    fn write(&self, out: &mut csv::Writer<impl Write>) -> csv::Result<()> {
        let cores = |cores: f64| ((cores * 1e6).round() / 1e6).to_string();
        let bytes = |bytes: f64| (bytes.round() as u64).to_string();
        let request = self
            .request
            .map(|(cpu, memory)| (cores(cpu), bytes(memory)));
        let (cpu_request, memory_request) = request.unwrap_or_default();
        out.write_record([
            &*self.timestamp.to_string(),
            &escape_formula(&self.workload),
            &cores(self.cpu),
            &bytes(self.memory),
            &cpu_request,
            &memory_request,
            &escape_formula(&self.node),
        ])
    }
}

/// Parses a flag's quantity.
fn positive(text: &str) -> Result<f64> {
    let value = crate::cluster::parse_quantity(text)?;
    ensure!(value > 0.0, "it must be above zero");
    Ok(value)
}
