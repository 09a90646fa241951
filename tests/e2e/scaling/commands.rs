//! `trimtab simulate-scaling` and `trimtab train scaling`, driven as a user would.

use std::fs;

use serde_json::Value;

use crate::simulate::{assert_refused, run, stdout};

const GRAPH: &str = "application,caller,callee,calls\nshop,USER,web,1\nshop,web,db,2\n";

/// `<requests>.csv`, whose name a page must escape, has 26 hours of a wave with a ripple, and `calls.csv` one application.
fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let row = |minute: u32| {
        let (wave, ripple) = ((minute as f32 / 60.0).sin(), (minute as f32 * 2.4).sin());
        format!(
            "{},web,{}\n",
            60 * minute,
            100.0 + 40.0 * wave + 10.0 * ripple
        )
    };
    let rows: String = (0..26 * 60).map(row).collect();
    let write =
        |name, text: &str| fs::write(folder.path().join(name), text).expect("it is written");
    write("<requests>.csv", &format!("timestamp,service,rate\n{rows}"));
    write("calls.csv", GRAPH);
    folder
}

const SMALL: &str = "simulate-scaling --trace <requests>.csv --graph calls.csv --seeds 1";

#[test]
fn every_policy_is_reported_and_the_tuned_ones_at_trimtabs_success_rate() {
    let folder = folder();
    let json = stdout(run(
        folder.path(),
        &format!("{SMALL} --json --report page.html"),
    ));
    let report: Value = serde_json::from_str(&json).unwrap();
    let figure = |policy: &str, figure: &str| {
        let mut results = report["results"].as_array().unwrap().iter();
        results.find(|result| result["policy"] == policy).unwrap()[figure]
            .as_f64()
            .unwrap()
    };
    for policy in ["hpa", "hpa-tuned", "forecast", "independent", "trimtab"] {
        for name in [
            "replica_hours",
            "success_rate",
            "mean_delay_ms",
            "utilization",
            "actions_per_service_day",
        ] {
            assert!(figure(policy, name) > 0.0, "{policy} {name}");
        }
    }
    let success = figure("trimtab", "success_rate");
    assert!(
        success >= 0.99 && figure("hpa", "success_rate") < 0.9,
        "{json}"
    );
    assert!((figure("hpa-tuned", "success_rate") - success).abs() < 1e-9);

    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("&lt;requests&gt;.csv") && !page.contains("NaN"));
    assert_eq!(page.matches("<svg").count(), 1 + 5);
    let table = stdout(run(folder.path(), &format!("{SMALL} --policy trimtab")));
    assert!(
        table.contains(&format!(" {:.0} ", figure("trimtab", "replica_hours"))),
        "{table}"
    );
}

#[test]
fn a_trained_actor_runs_any_number_of_services() {
    let folder = folder();
    let said = stdout(run(
        folder.path(),
        "train scaling --trace <requests>.csv --steps 1 --services 1 --curve curve.csv",
    ));
    assert!(said.starts_with("Wrote scaling.onnx"), "{said}");
    assert!(
        fs::read_to_string(folder.path().join("curve.csv"))
            .unwrap()
            .starts_with("step,")
    );
    let table = stdout(run(
        folder.path(),
        "simulate-scaling --trace <requests>.csv --services 12 --seeds 1 --policy trimtab --model scaling.onnx",
    ));
    assert!(
        table.contains("generated call graphs") && table.contains("\ntrimtab "),
        "{table}"
    );
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let folder = folder();
    let write = |name, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("short.csv", "timestamp,service,rate\n0,web,1\n3600,web,2\n");
    write(
        "quiet.csv",
        "timestamp,service,rate\n0,web,0\n80000,web,0\n160000,web,0\n",
    );
    write("cycle.csv", &format!("{GRAPH}shop,db,web,1\n"));
    fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/onnx/placement.onnx"),
        folder.path().join("other.onnx"),
    )
    .unwrap();
    for (args, cause) in [
        (
            "simulate-scaling --trace calls.csv",
            "timestamp,service,rate",
        ),
        ("simulate-scaling --trace short.csv", "lasts 1.0 hours"),
        ("simulate-scaling --trace quiet.csv", "no requests"),
        ("simulate-scaling --graph cycle.csv", "closes a cycle"),
        ("simulate-scaling --policy koordinator", "hpa-tuned"),
        ("simulate-scaling --model other.onnx", "needs scaling"),
        (
            "simulate-scaling --report nowhere/page.html",
            "cannot write",
        ),
        ("train scaling --trace short.csv", "too short"),
        ("train scaling --discount 1", "0 to 0.999"),
    ] {
        assert_refused(run(folder.path(), args), cause);
    }
}
