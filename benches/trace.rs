//! Loads a usage trace of ten million rows, plain and gzipped, and reports time and peak memory.
//!
//! It times all of `trimtab simulate`, on a scenario so small that reading the trace is the work.

#[path = "common/cost.rs"]
mod cost;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use rand::{RngExt, SeedableRng};

const WORKLOADS: u32 = 5000;
const STEPS: u32 = 2000;

/// In order of time, as a monitoring system exports it, so each row is of another workload.
fn write_trace(path: &Path, row: fn(i64, u32, u32, u32) -> String) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    let rng = &mut rand_pcg::Pcg64::seed_from_u64(0);
    writeln!(out, "timestamp,workload,cpu,memory")?;
    for time in (0..STEPS).map(|step| 1_767_225_600 + 300 * i64::from(step)) {
        for workload in 0..WORKLOADS {
            let (millicores, mib) = (rng.random_range(10..2000), rng.random_range(64..4096));
            writeln!(out, "{}", row(time, workload, millicores, mib))?;
        }
    }
    Ok(out.flush()?)
}

fn numbers(time: i64, workload: u32, millicores: u32, mib: u32) -> String {
    let (cores, bytes) = (f64::from(millicores) / 1000.0, u64::from(mib) << 20);
    format!("{time},service-{workload},{cores},{bytes}")
}

fn quantities(time: i64, workload: u32, millicores: u32, mib: u32) -> String {
    let time = jiff::Timestamp::from_second(time).unwrap_or_default();
    format!("{time},service-{workload},{millicores}m,{mib}Mi")
}

fn measure(label: &str, trace: &Path, scenario: &Path) -> Result<()> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trimtab"));
    command
        .args(["simulate", "--policy=default", "--seeds=1", "--trace"])
        .args([trace, Path::new("--scenario"), scenario])
        .stdout(Stdio::null());
    cost::measure(label, &mut command)
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [plain, packed, scenario] =
        ["trace.csv", "trace.csv.gz", "tiny.yaml"].map(|it| folder.path().join(it));
    fs::write(&scenario, "{nodes: 2, history: 1h, scored: 1h}")?;
    println!("{} rows", WORKLOADS * STEPS);

    write_trace(&plain, numbers)?;
    measure("seconds, cores and bytes", &plain, &scenario)?;
    let mut packer = GzEncoder::new(File::create(&packed)?, Compression::fast());
    io::copy(&mut File::open(&plain)?, &mut packer)?;
    packer.finish()?;
    measure("the same, gzipped", &packed, &scenario)?;
    write_trace(&plain, quantities)?;
    measure("RFC 3339, 250m and 512Mi", &plain, &scenario)
}
