//! The sandbox itself. A control plane costs seconds, so each test walks through several steps.

mod load;
mod workloads;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;
use trimtab::sandbox::{Sandbox, find_program, wait_until};

use crate::harness::TIMEOUT;

/// Blocks the test's only thread, which the sandbox must not depend on.
fn kubectl(sandbox: &Sandbox, args: &str) -> Result<String> {
    let output = std::process::Command::new(find_program("kubectl")?)
        .env_clear()
        .env("HOME", sandbox.dir())
        .env("KUBECONFIG", sandbox.kubeconfig())
        .arg("--request-timeout=30s")
        .args(args.split(' '))
        .output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "kubectl {args}: {stderr}");
    let stdout = String::from_utf8(output.stdout)?;
    Ok(stdout.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// The command lines that mention `dir`.
fn processes_in(dir: &Path) -> Result<Vec<String>> {
    let dir = dir.to_string_lossy();
    Ok(fs::read_dir("/proc")?
        .filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok())
        .filter(|command| command.contains(&*dir))
        .collect())
}

#[test]
fn a_missing_program_is_an_error_that_names_the_setup_script() {
    let error = find_program("kube-nonesuch").unwrap_err().to_string();
    assert!(error.contains("kube-nonesuch") && error.contains("scripts/setup"));
}

/// The test runs itself again as the sandbox's owner, which dies without running destructors.
#[tokio::test]
async fn an_owner_ended_by_a_signal_leaves_nothing_behind() -> Result<()> {
    const THIS_TEST: &str = "sandbox::an_owner_ended_by_a_signal_leaves_nothing_behind";
    const OWNER: &str = "TRIMTAB_TEST_SANDBOX_OWNER";
    if env::var_os(OWNER).is_some() {
        let sandbox = Sandbox::start().await?;
        eprintln!("{}", sandbox.dir().display());
        tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
        return Ok(());
    }

    for signal in [Signal::TERM, Signal::KILL] {
        let mut owner = std::process::Command::new(env::current_exe()?);
        owner
            .args(["--exact", THIS_TEST, "--nocapture"])
            .env(OWNER, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut owner = Command::from(owner).kill_on_drop(true).spawn()?;
        let stderr = BufReader::new(owner.stderr.take().context("no stderr")?);
        let dir = PathBuf::from(stderr.lines().next_line().await?.context("no output")?);
        assert!(dir.is_dir() && processes_in(&dir)?.len() >= 3, "{dir:?}");

        // To the whole group, as a terminal sends Ctrl-C.
        let group = owner.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        kill_process_group(group.context("no process id")?, signal)?;
        assert_eq!(owner.wait().await?.code(), None);
        wait_until("nothing is left", TIMEOUT, async || {
            let left = processes_in(&dir)?;
            ensure!(left.is_empty(), "{left:?}");
            Ok(!dir.exists())
        })
        .await?;
    }
    Ok(())
}
