//! Usage and request traces, call graphs, latency matrices, traffic graphs and models.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;
use crate::decide::features::FEATURE_COUNT;
use crate::decide::objective::Weights;
use crate::decide::scorer::ValueModel;
use crate::model::{Engine, Layer, QNetwork};
use crate::store::calls::Application;
use crate::store::network::{RoundTrips, Traffic};
use crate::store::requests::Requests;
use crate::store::trace::Trace;

const STEP: Duration = Duration::from_secs(300);
const TRACE: &str = "timestamp,workload,cpu,memory
1704067200,api,0.25,536870912
1704067500,api,1125m,1Gi
2024-01-01T00:10:00Z,\"db\",2,1024
";

/// Every refusal has to name the file.
fn read<T, E: std::fmt::Display>(
    bytes: &[u8],
    reader: impl Fn(&Path) -> Result<T, E>,
) -> Option<T> {
    let mut file = tempfile::Builder::new().prefix("input").tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let names_it = |cause: &E| {
        assert!(
            cause
                .to_string()
                .starts_with(&*file.path().to_string_lossy()),
            "{cause}"
        )
    };
    reader(file.path()).inspect_err(names_it).ok()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// CSV files whose rows match the regular expression `rows`.
fn with_header(header: &'static str, rows: &'static str) -> impl Strategy<Value = Vec<u8>> {
    rows.prop_map(move |rows| format!("{header}\n{rows}").into_bytes())
}

#[test]
fn a_trace_reads_back_whatever_its_order_separator_and_line_ends() {
    let rows = vec(0..64_000_u16, 1..20).prop_flat_map(|millicores| {
        Just(millicores.into_iter().enumerate().collect::<Vec<_>>()).prop_shuffle()
    });
    let style = (
        select(&[",", ";", "\t", "|"]),
        select(&["\n", "\r\n", "\r"]),
        any::<bool>(),
    );
    for_all(
        200,
        (rows, style),
        |(mut rows, (separator, line_end, zipped))| {
            let lines = rows
                .iter()
                .map(|(step, millicores)| format!("{},web,{millicores}m,1Mi\n", step * 300));
            let text = format!(
                "timestamp,workload,cpu,memory\n{}",
                lines.collect::<String>()
            );
            let text = text.replace(',', separator).replace('\n', line_end);
            let bytes = if zipped { gzip(&text) } else { text.into() };
            let trace = read(&bytes, |path| Trace::read(path, STEP)).unwrap();
            rows.sort();
            let found = trace.series[0]
                .usage
                .iter()
                .map(|usage| (usage.cpu * 1000.0).round() as u16);
            assert_eq!(found.enumerate().collect::<Vec<_>>(), rows);
        },
    );
}

#[test]
fn a_damaged_trace_is_refused_or_has_only_usable_values() {
    let rows = "(([0-9]{1,12}|2024-01-0[0-9]),[ab\"],[-0-9.em]{1,4},[0-9.EMi]{1,4}\n){1,2}";
    let random = with_header("timestamp,workload,cpu,memory", rows);
    for_all_accepted(
        840,
        prop_oneof![4 => damaged(TRACE), 1 => damaged(gzip(TRACE)), 2 => random],
        |bytes| read(bytes, |path| Trace::read(path, STEP)),
        |_, trace| {
            assert!(!trace.series.is_empty());
            for series in trace.series {
                assert!(!series.workload.is_empty() && !series.usage.is_empty());
                let mut values = series
                    .usage
                    .iter()
                    .flat_map(|usage| [usage.cpu, usage.memory]);
                assert!(values.all(|value| value.is_finite() && value >= 0.0));
            }
        },
    );
}

#[test]
fn a_request_trace_is_refused_or_has_only_usable_rates() {
    let rows = "([0-9]{1,3},[ab]?,[-0-9.,eNa\"]{0,4}\r?\n){0,6}";
    let files = prop_oneof![
        with_header("timestamp,service,rate", rows),
        damaged("timestamp,service,rate\n0,web,1.5\n300,web,3\n0,api,7\n"),
    ];
    for_all_accepted(
        600,
        files,
        |bytes| read(bytes, |path| Requests::read(path, STEP)),
        |_, requests| {
            let rates = requests.series.concat();
            assert!(!rates.is_empty());
            assert!(rates.iter().all(|rate| (0.0..=1e12).contains(rate)));
        },
    );
}

#[test]
fn a_call_graph_is_refused_or_has_callers_before_their_callees() {
    let rows = "a,USER,p,1\n(a,[p-s],[q-t],[1-3]\n){0,5}";
    for_all_accepted(
        600,
        with_header("application,caller,callee,calls", rows),
        |bytes| {
            // A graph of one service has no order to check.
            let application = read(bytes, Application::read_all)?.remove(0);
            (application.services.len() > 1).then_some(application)
        },
        |_, application| {
            for (index, service) in application.services.iter().enumerate() {
                assert!(service.callers.iter().all(|&(caller, _)| caller < index));
            }
        },
    );
}

#[test]
fn a_damaged_latency_matrix_is_refused_or_is_square_and_in_range() {
    for_all_accepted(
        1000,
        damaged("0 1.5 20.25\n1.5 0 300.125\n20.25 300.125 0\n"),
        |bytes| read(bytes, RoundTrips::read),
        |_, RoundTrips(rows)| {
            assert!(!rows.is_empty() && rows.iter().all(|row| row.len() == rows.len()));
            assert!(
                rows.iter()
                    .flatten()
                    .all(|millis| (0.0..=60_000.0).contains(millis))
            );
        },
    );
}

#[test]
fn a_mutated_traffic_graph_is_refused_or_has_traffic() {
    let edge = |traffic: f64| json!({"Service1": "a", "Service2": "b", "Traffic": traffic});
    for_all_accepted(
        1000,
        mutated_json(json!({"TrafficList": [edge(0.5), edge(0.0)]})),
        |bytes| read(bytes, Traffic::read),
        |_, Traffic(weights)| {
            let total: f32 = weights.iter().sum();
            assert!(
                total > 0.0 && total.is_finite() && weights.iter().all(|weight| *weight >= 0.0)
            );
        },
    );
}

#[test]
fn a_damaged_model_is_refused_or_gives_a_value_for_each_row() {
    // So small that most of the damage hits its structure, not its weights.
    let layer = |inputs: usize| Layer {
        weights: vec![0.5; inputs],
        bias: vec![0.1],
    };
    let onnx = QNetwork::export(
        &[layer(FEATURE_COUNT), layer(1)],
        Weights::default(),
        "test",
    );
    for engine in [Engine::BuiltIn, Engine::OnnxRuntime] {
        for_all_accepted(
            600,
            damaged(onnx.clone()),
            |bytes| read(bytes, |path| QNetwork::load(Some(path), engine)),
            |_, mut model| {
                let values = model.residuals(&[0.5; 3 * FEATURE_COUNT]).unwrap();
                assert!(values.len() == 3 && values.iter().all(|value| value.is_finite()));
            },
        );
    }
}
