//! Inputs that expand without bound, and outputs that do not fit on the disk.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::harness::binary;
use crate::simulate::{assert_refused, run};

const SIMULATE: &str = "simulate --scenario small.yaml --policy default --seeds 1";

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), Default::default())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}

fn folder_with_scenario() -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    fs::write(
        folder.path().join("small.yaml"),
        "{nodes: 6, history: 1h, scored: 1h, step: 10m}",
    )?;
    Ok(folder)
}

/// A command for which the disk is full once a file has `blocks` of 512 bytes.
fn with_file_size_limit(folder: &Path, blocks: u32, args: &str) -> Command {
    let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {args}");
    let mut command = Command::new("sh");
    command
        .current_dir(folder)
        .args(["-c", &script])
        .arg(binary());
    command
}

#[test]
fn every_reader_refuses_a_decompression_bomb() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let padding = "x".repeat(500_000);
    // These are the columns of all three tables, so that no reader stops at a row.
    let header =
        gzip("timestamp,workload,cpu,memory,service,rate,application,caller,callee,calls,note\n");
    let row = gzip(&format!("0,a,1,1,a,1,a,USER,a,1,{padding}\n"));
    fs::write(
        folder.path().join("bomb.gz"),
        [header, row.repeat(200)].concat(),
    )?;
    for command in [
        "simulate --trace",
        "simulate --scenario edge --latency",
        "simulate --scenario edge --graph",
        "simulate --recording",
        "simulate-scaling --trace",
        "simulate-scaling --graph",
        "import borg --out trace.csv",
    ] {
        assert_refused(
            run(folder.path(), &format!("{command} bomb.gz")),
            "bomb.gz: it expands past the limit of 64 MiB plus 100 times its size",
        );
    }
    Ok(())
}

#[test]
fn a_full_disk_keeps_the_old_file_and_the_results() -> Result<()> {
    let folder = folder_with_scenario()?;
    fs::create_dir_all(folder.path().join("log/seed-0"))?;
    fs::write(
        folder.path().join("machine_usage.csv"),
        "m_1,10,25,50,,,1,1,5\n",
    )?;
    let train = "train placement --episodes 1 --steps 1 --checkpoints 1 --held-back-worlds 1";
    let cases: [(_, &[_], _); 4] = [
        (
            format!("{SIMULATE} --report page.html --log log"),
            &["page.html", "log/seed-0/scenario.json"],
            "\ndefault ",
        ),
        (
            "simulate-scaling --policy hpa --seeds 1 --services 1 --report page.html".into(),
            &["page.html"],
            "\nhpa ",
        ),
        (
            format!("{train} --out m.onnx --curve curve.csv --ranges ranges.json"),
            &["m.onnx", "curve.csv", "ranges.json"],
            "held-back cost",
        ),
        (
            "import alibaba machine_usage.csv --out trace.csv.gz".into(),
            &["trace.csv.gz"],
            "",
        ),
    ];
    for (args, files, result) in cases {
        for file in files {
            fs::write(folder.path().join(file), "old")?;
        }
        let entries = fs::read_dir(folder.path())?.count();
        let output = with_file_size_limit(folder.path(), 0, &args).output()?;
        let errors = String::from_utf8(output.stderr)?;
        assert_eq!(output.status.code(), Some(1), "{args}: {errors}");
        assert!(String::from_utf8(output.stdout)?.contains(result), "{args}");
        for file in files {
            assert!(errors.contains(&format!("cannot write {file}")), "{errors}");
            assert_eq!(fs::read_to_string(folder.path().join(file))?, "old");
        }
        assert_eq!(fs::read_dir(folder.path())?.count(), entries, "{args}");
    }
    Ok(())
}

#[test]
fn a_report_to_redirected_stdout_joins_the_results() -> Result<()> {
    let folder = folder_with_scenario()?;
    let path = folder.path().join("out");
    let status = Command::new(binary())
        .current_dir(folder.path())
        .args(SIMULATE.split(' '))
        .args(["--report", "/dev/stdout"])
        .stdout(File::create(&path)?)
        .status()?;
    let text = fs::read_to_string(path)?;
    assert!(
        status.success() && text.starts_with("<!") && text.contains("\ndefault "),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_capital_m_is_refused_in_flags_and_scenarios() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for args in [
        "simulate --payback 5M",
        "simulate --recording x --last 5M",
        "record --out x --duration 5M --config absent",
        "train placement --recording x --min-held-back 5M",
    ] {
        assert_refused(run(folder.path(), args), "m for minutes");
    }
    for key in [
        "step",
        "interval",
        "history",
        "watched",
        "scored",
        "restartEvery",
    ] {
        fs::write(folder.path().join("s.yaml"), format!("{key}: 5M"))?;
        let output = run(folder.path(), "simulate --scenario s.yaml");
        assert_refused(output, &format!("{key}: \"5M\" is ambiguous"));
    }
    Ok(())
}
