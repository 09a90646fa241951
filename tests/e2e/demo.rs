//! `trimtab demo`, as a newcomer runs it.

use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::binary;

#[tokio::test]
async fn the_demo_shows_a_gain_and_its_kept_cluster_answers_until_ctrl_c() -> Result<()> {
    let mut demo = Command::new(binary())
        .args(["demo", "--keep"])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut output = String::new();
    while !output.contains("get pods") {
        output += &lines
            .next_line()
            .await?
            .with_context(|| format!("the demo ended early:\n{output}"))?;
        output.push('\n');
    }

    let figures = output
        .lines()
        .find_map(|line| line.strip_prefix("imbalance"))
        .unwrap();
    let figures = figures
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    // The stock scheduler's figure depends on the order in which the pods happen to come.
    assert!(figures[1] < figures[0].min(0.06), "{output}");
    assert!(output.contains("The model ranked 64 pods"), "{output}");

    let stressed = output
        .lines()
        .rfind(|line| line.starts_with("node-1"))
        .unwrap();
    let percents: Vec<u32> = stressed
        .split_whitespace()
        .filter_map(|word| word.strip_suffix('%')?.parse().ok())
        .collect();
    assert!(percents[0] > 90 && percents[1] < 85, "{output}");

    let instructions = &output[output.find("export KUBECONFIG").unwrap()..];
    let home = tempfile::tempdir()?;
    let follow = async || {
        Command::new("sh")
            .env("HOME", home.path())
            .args(["-ec", instructions])
            .output()
            .await
    };
    let seen = follow().await?;
    assert!(seen.status.success() && String::from_utf8(seen.stdout)?.contains("node-8"));

    kill_process(
        Pid::from_raw(demo.id().unwrap() as i32).unwrap(),
        Signal::INT,
    )?;
    assert!(demo.wait().await?.success());
    let kubeconfig = instructions.split('\'').nth(1).unwrap();
    assert!(!std::fs::exists(kubeconfig)?);
    Ok(())
}
