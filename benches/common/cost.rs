//! Runs a command, and prints its time and peak memory.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

/// Linux reports CPU time in ticks of this length.
const TICK: Duration = Duration::from_millis(10);

pub fn measure(label: &str, command: &mut Command) -> Result<()> {
    let started = Instant::now();
    let mut child = command.spawn()?;
    let about = |file: &str| fs::read_to_string(format!("/proc/{}/{file}", child.id()));
    // The child is left unreaped so that its CPU time can still be read. Its peak memory is
    // unreadable after exit, so it is polled; it never falls.
    let ended = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let mut peak_kib: u64 = 0;
    while waitid(WaitId::Pid(Pid::from_child(&child)), ended)?.is_none() {
        let status = about("status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak_kib = peak.map_or(Ok(peak_kib), |it| it.trim_end_matches("kB").trim().parse())?;
        std::thread::sleep(TICK);
    }
    let (elapsed, stat) = (started.elapsed(), about("stat")?);
    let fields = stat
        .rsplit_once(')')
        .context("no statistics")?
        .1
        .split_whitespace();
    let ticks: u32 = fields
        .skip(11)
        .take(2)
        .map(str::parse::<u32>)
        .sum::<Result<_, _>>()?;
    ensure!(child.wait()?.success(), "{label}: the command failed");
    println!(
        "{label}: {elapsed:.1?}, {:.1?} of CPU, {} MiB at most",
        TICK * ticks,
        peak_kib / 1024
    );
    Ok(())
}
