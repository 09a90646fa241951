//! Times one run of the simulator under `trimtab`, on 40 nodes and on ten times as many.
//!
//! Arguments after `--` go to `trimtab simulate`, such as `--trace FILE`.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const REPEATS: usize = 3;

/// The median, from the start of the process to its end.
fn time(nodes: usize) -> Result<Duration> {
    let scenario = tempfile::NamedTempFile::new()?;
    std::fs::write(
        &scenario,
        format!("{{nodes: {nodes}, movesPerStep: {}}}", nodes / 10),
    )?;
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let started = Instant::now();
        let status = Command::new(env!("CARGO_BIN_EXE_trimtab"))
            .args([
                "simulate",
                "--policy",
                "trimtab",
                "--seeds",
                "1",
                "--scenario",
            ])
            .arg(scenario.path())
            .args(
                std::env::args()
                    .skip(1)
                    .filter(|argument| argument != "--bench"),
            )
            .stdout(Stdio::null())
            .status()?;
        ensure!(status.success(), "trimtab simulate failed");
        times.push(started.elapsed());
    }
    times.sort();
    Ok(times[REPEATS / 2])
}

fn main() -> Result<()> {
    let (small, large) = (time(40)?, time(400)?);
    println!("40 nodes: {small:.2?}");
    println!(
        "400 nodes: {large:.2?}, {:.1} times as long",
        large.div_duration_f64(small)
    );
    Ok(())
}
