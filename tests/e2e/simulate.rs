//! `trimtab simulate` and `trimtab train`, driven as a user would.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn command(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trimtab"));
    command.current_dir(folder).args(args.split(' '));
    command
}

fn run(folder: &Path, args: &str) -> Output {
    command(folder, args).output().expect("trimtab starts")
}

fn stdout(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn assert_refused(output: Output, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{stderr}");
    assert!(
        stderr.contains(cause) && output.stdout.is_empty(),
        "{stderr}"
    );
}

/// A folder with `usage.csv`: three days of eight workloads, each at a constant use.
fn folder_with_trace() -> tempfile::TempDir {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let rows = (0..=3).flat_map(|day| {
        (1..=8).map(move |size| format!("{},app-{size},{}m,1Gi\n", day * 86_400, size * 400))
    });
    let trace = format!(
        "timestamp,workload,cpu,memory\n{}",
        rows.collect::<String>()
    );
    fs::write(folder.path().join("usage.csv"), trace).expect("the trace is written");
    folder
}

#[test]
fn trimtab_evens_out_a_replayed_trace() {
    let folder = folder_with_trace();
    let json = stdout(run(
        folder.path(),
        "simulate --trace usage.csv --policy trimtab,default --moves-per-step 0 --seeds 2 --json",
    ));
    let report: Value = serde_json::from_str(&json).unwrap();
    let figure = |policy: usize, name: &str| report["results"][policy][name].as_f64().unwrap();

    assert_eq!(report["results"][0]["policy"], "trimtab");
    assert!(
        figure(0, "imbalance") < 0.6 * figure(1, "imbalance"),
        "{json}"
    );
    for name in ["objective", "hot_share", "delay"] {
        assert!(figure(0, name) < figure(1, name), "{json}");
    }
    assert!((figure(0, "utilization") - 0.55).abs() < 0.01);
    assert_eq!(figure(0, "moves_per_pod_day"), 0.0);
}

#[test]
fn the_table_says_when_the_load_is_generated() {
    let table = stdout(run(Path::new("."), "simulate --policy default --seeds 1"));
    assert!(
        table.contains("generated load") && table.contains("\ndefault "),
        "{table}"
    );
}

#[test]
fn bad_input_exits_with_2_and_names_the_cause() {
    let folder = folder_with_trace();
    let header = "timestamp,workload,cpu,memory\n";
    fs::write(
        folder.path().join("bad.csv"),
        format!("{header}0,a,lots,1\n"),
    )
    .unwrap();
    fs::write(
        folder.path().join("short.csv"),
        format!("{header}0,a,1,1\n"),
    )
    .unwrap();
    for (args, cause) in [
        ("simulate --policy best", "greedy"),
        ("simulate --scenario calm", "bursty"),
        ("simulate --seeds 0", "--seeds"),
        ("simulate --trace none.csv", "none.csv: No such file"),
        ("simulate --trace bad.csv", "bad.csv: line 2: cpu \"lots\""),
        (
            "simulate --trace short.csv",
            "short.csv: no workload has the 3 days",
        ),
        ("simulate --model bad.csv", "bad.csv: not an ONNX model"),
        (
            "train placement --trace short.csv",
            "short.csv: no workload",
        ),
        ("train placement --discount 1", "from 0 to 0.999"),
        ("train placement --alpha NaN", "--alpha"),
        ("train placement --out none/model.onnx", "cannot write"),
    ] {
        assert_refused(run(folder.path(), args), cause);
    }
}

#[test]
fn without_a_usable_onnx_runtime_the_built_in_engine_runs_the_model() {
    let folder = folder_with_trace();
    for library in ["none.so", "usage.csv"] {
        let simulate = |engine: &str| {
            let args =
                format!("simulate --trace usage.csv --policy trimtab --seeds 1 --engine {engine}");
            let library = folder.path().join(library);
            command(folder.path(), &args)
                .env("ORT_DYLIB_PATH", library)
                .output()
                .unwrap()
        };
        assert_eq!(stdout(simulate("auto")), stdout(simulate("built-in")));
        assert_refused(simulate("onnx-runtime"), "ONNX Runtime is not available");
    }
}

#[test]
fn training_repeats_exactly_and_writes_a_model_that_onnx_runtime_runs() {
    let folder = folder_with_trace();
    let train = |out: &str| {
        let output = run(
            folder.path(),
            &format!("train placement --trace usage.csv --steps 20 --alpha 2 --out {out}"),
        );
        let progress = String::from_utf8_lossy(&output.stderr).into_owned();
        stdout(output);
        (progress, fs::read(folder.path().join(out)).unwrap())
    };
    let (progress, model) = train("a.onnx");
    assert!(progress.contains("20/20"), "{progress}");
    assert!(String::from_utf8_lossy(&model).contains("usage.csv"));
    assert!((progress, model) == train("b.onnx"));

    let args = "simulate --trace usage.csv --policy trimtab --seeds 1 --model a.onnx --engine onnx-runtime";
    assert!(stdout(run(folder.path(), args)).contains("\ntrimtab "));
}
