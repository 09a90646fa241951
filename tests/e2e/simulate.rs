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

pub fn run(folder: &Path, args: &str) -> Output {
    command(folder, args).output().expect("trimtab starts")
}

pub fn stdout(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn assert_refused(output: Output, cause: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{stderr}");
    assert!(
        stderr.contains(cause) && output.stdout.is_empty(),
        "{stderr}"
    );
}

/// A folder with `usage.csv`: three days of eight workloads, each at a constant use.
/// `small.yaml` is a scenario that runs quickly.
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
    fs::write(
        folder.path().join("small.yaml"),
        "{nodes: 6, history: 1h, scored: 12h}",
    )
    .expect("the scenario is written");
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
    let scaling = include_bytes!("../../onnx/scaling.onnx");
    fs::write(folder.path().join("scaling.onnx"), scaling).unwrap();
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
    fs::write(folder.path().join("typo.yaml"), "node: 3").unwrap();
    fs::write(folder.path().join("percent.yaml"), "cpuUse: 55").unwrap();
    for (args, cause) in [
        ("simulate --policy best", "greedy"),
        ("simulate --scenario calm", "bursty"),
        ("simulate --seeds 0", "--seeds"),
        ("simulate --scenario typo.yaml", "unknown field `node`"),
        ("simulate --scenario percent.yaml", "write 55% as 0.55"),
        ("simulate --step 1s", "too long"),
        ("simulate --latency bad.csv", "such as edge"),
        (
            "simulate --scenario edge --latency bad.csv",
            "bad.csv: row 1",
        ),
        ("simulate --scenario edge --graph bad.csv", "TrafficList"),
        ("simulate --tuned bad.csv", "bad.csv: expected"),
        ("simulate --report none/report.html", "cannot write"),
        ("simulate --log bad.csv --policy default", "cannot write"),
        ("train migration --model bad.csv", "not an ONNX model"),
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
        ("simulate --model scaling.onnx", "kind is scaling"),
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
            let args = format!(
                "simulate --scenario small.yaml --trace usage.csv --policy trimtab --seeds 1 --engine {engine}"
            );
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
fn the_log_reproduces_the_metrics_and_the_report_keeps_names_as_text() {
    let folder = folder_with_trace();
    fs::rename(
        folder.path().join("usage.csv"),
        folder.path().join("<b>.csv"),
    )
    .unwrap();
    let args = "simulate --scenario small.yaml --trace <b>.csv --policy trimtab --seeds 1 --json --log log --report r.html";
    let report: Value = serde_json::from_str(&stdout(run(folder.path(), args))).unwrap();
    let page = fs::read_to_string(folder.path().join("r.html")).unwrap();
    assert!(page.contains("&lt;b&gt;.csv") && !page.contains("<b>") && !page.contains("http"));

    let rows = |name: &str| -> Vec<csv::StringRecord> {
        let file = csv::Reader::from_path(folder.path().join(format!("log/seed-0/{name}.csv")));
        file.unwrap().into_records().map(Result::unwrap).collect()
    };
    let number = |cell: &str| cell.trim_start_matches("app-").parse::<f64>().unwrap();
    let cores: Vec<_> = rows("nodes").iter().map(|node| number(&node[1])).collect();
    let uses: Vec<_> = rows("pods")
        .iter()
        .map(|pod| 0.4 * number(&pod[1]) * number(&pod[3]))
        .collect();
    let placements = rows("placements-trimtab");
    let (all_cores, mut homes) = (cores.iter().sum::<f64>(), vec![0; uses.len()]);
    let mean = uses.iter().sum::<f64>() / all_cores;
    let mut imbalance = 0.0;
    for step in 12..156 {
        for placed in placements
            .iter()
            .take_while(|placed| number(&placed[0]) <= f64::from(step))
        {
            homes[number(&placed[1]) as usize] = number(&placed[2]) as usize;
        }
        let mut used = vec![0.0; cores.len()];
        homes
            .iter()
            .zip(&uses)
            .for_each(|(&home, cores)| used[home] += cores);
        let squares = used
            .iter()
            .zip(&cores)
            .map(|(used, cores)| cores * (used / cores - mean).powi(2));
        imbalance += (squares.sum::<f64>() / all_cores).sqrt() / 144.0;
    }
    assert!(placements.iter().any(|placed| &placed[3] == "move"));
    assert!((imbalance - report["results"][0]["imbalance"].as_f64().unwrap()).abs() < 1e-5);
}

#[test]
fn training_repeats_exactly_and_writes_models_that_onnx_runtime_runs() {
    let folder = folder_with_trace();
    for (kind, flags) in [
        ("placement", "--episodes 1 --alpha 2"),
        ("migration", "--episodes-per-step 1"),
    ] {
        let train = || {
            let args = format!(
                "train {kind} {flags} --steps 2 --checkpoints 1 --held-back-worlds 1 --curve curve.csv"
            );
            let output = run(folder.path(), &args);
            let progress = String::from_utf8_lossy(&output.stderr).into_owned();
            stdout(output);
            assert!(progress.contains("2/2"), "{progress}");
            fs::read(folder.path().join(format!("{kind}.onnx"))).unwrap()
        };
        assert!(train() == train());
        let curve = fs::read_to_string(folder.path().join("curve.csv")).unwrap();
        assert!(curve.starts_with("step,loss,relative_cost\n2,"), "{curve}");
    }

    let args =
        "simulate --scenario small.yaml --policy trimtab-ppo --seeds 1 --engine onnx-runtime";
    let models = "--model placement.onnx --migration-model migration.onnx";
    assert!(stdout(run(folder.path(), &format!("{args} {models}"))).contains("\ntrimtab-ppo "));
    assert_refused(
        run(
            folder.path(),
            &format!("{args} --migration-model placement.onnx"),
        ),
        "kind is placement",
    );
}
