//! Writes a recording of a week of 10,000 pods, and reports the time and peak memory of `trimtab advise` on it.
//!
//! `cargo bench --bench advise -- FOLDER` keeps the recording there.

#[path = "common/cost.rs"]
mod cost;

use std::f32::consts::TAU;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

const NODES: usize = 500;
const POOLS: usize = 4;
/// Each node also runs a DaemonSet's pod.
const DEPLOYMENTS: usize = 1900;
const REPLICAS: usize = 5;
const STEPS_PER_DAY: usize = 288;
const DAYS: usize = 7;
const STEPS_PER_ROLLOUT: usize = 2 * STEPS_PER_DAY;
const GIB: u64 = 1 << 30;

fn pool(index: usize) -> String {
    format!("pool-{}", index % POOLS)
}

fn workload(index: usize) -> Value {
    json!({"kind": "Deployment", "name": format!("team-{}/app-{index}", index % 50)})
}

fn node(id: usize) -> Value {
    let name = format!("node-{id}");
    let labels = json!({
        "karpenter.sh/nodepool": pool(id),
        "topology.kubernetes.io/zone": format!("zone-{}", id % 3),
        "kubernetes.io/hostname": name,
    });
    json!({"id": id, "name": name, "millicores": 16_000, "bytes": 64 * GIB, "labels": labels})
}

fn template(id: usize) -> Value {
    let (app, namespace) = (format!("app-{id}"), format!("team-{}", id % 50));
    let pods = json!({"labels": [["app", {"In": [app]}]], "namespaces": [namespace], "topologyKey": "topology.kubernetes.io/zone"});
    let spread = json!({"pods": pods, "maxSkew": 1, "minDomains": 1, "required": id.is_multiple_of(5), "honoursAffinity": true, "honoursTaints": false});
    json!({
        "id": id, "kind": "Deployment", "workload": workload(id)["name"], "millicores": 700, "bytes": 2 * GIB,
        "labels": {"app": app}, "localStorage": id % 5 >= 3,
        "rules": {
            "nodeSelector": [["karpenter.sh/nodepool", {"In": [pool(id)]}]], "spreads": [spread],
            "tolerations": [], "preferredNodes": [], "near": [], "apart": [], "preferredPods": [],
            "hostPorts": [], "extended": [], "claims": [], "opaque": false,
        },
    })
}

/// What the first line of each file describes, apart from the pods.
fn describe(line: &mut Value) {
    let daemon = json!({"id": DEPLOYMENTS, "kind": "DaemonSet", "workload": "system/agent", "millicores": 100, "bytes": GIB / 4, "fixture": true});
    let containers = json!([
        {"name": "app", "requests": {"millicores": 600, "bytes": 3 * GIB / 2}},
        {"name": "proxy", "requests": {"millicores": 100, "bytes": GIB / 2}},
    ]);
    let name =
        |id: usize| json!([id, {"workload": workload(id / 2), "name": containers[id % 2]["name"]}]);
    line["nodes"] = (0..NODES).map(node).collect();
    line["templates"] = (0..DEPLOYMENTS).map(template).chain([daemon]).collect();
    line["containers"] = (0..2 * DEPLOYMENTS).map(name).collect();
    line["workloads"] = (0..DEPLOYMENTS)
        .map(|id| json!({"workload": workload(id), "containers": containers}))
        .collect();
}

/// One step, in which a few Deployments are rolled out. One in 25 bursts for an hour a day.
fn line(step: usize, rng: &mut Pcg64) -> Result<Value> {
    let at = jiff::Timestamp::from_second(1_767_225_600 + 300 * step as i64)?;
    let (mut line, is_first) = (
        json!({"at": at.to_string()}),
        step.is_multiple_of(STEPS_PER_DAY),
    );
    if is_first {
        describe(&mut line);
    }
    let daily = 1.0 + 0.4 * (TAU * step as f32 / STEPS_PER_DAY as f32).sin();
    let (mut pods, mut pod_use, mut container_use) = (Vec::new(), Vec::new(), Vec::new());
    let mut nodes = vec![(0.1, GIB / 8); NODES];
    for id in 0..DEPLOYMENTS {
        let is_bursting = id.is_multiple_of(25) && (step + id) % STEPS_PER_DAY < 12;
        let cores = if is_bursting {
            3.0
        } else {
            daily * (0.1 + 0.03 * (id % 10) as f32)
        };
        let bytes = GIB / 2 + (id as u64 % 7) * GIB / 8;
        container_use.push(json!([2 * id, 0.9 * cores, bytes - GIB / 8]));
        container_use.push(json!([2 * id + 1, 0.1 * cores, GIB / 8]));
        for replica in 0..REPLICAS {
            let node = (id / POOLS * REPLICAS + replica) % (NODES / POOLS) * POOLS + id % POOLS;
            let (pod, age) = (id * REPLICAS + replica, step + id);
            if is_first || age.is_multiple_of(STEPS_PER_ROLLOUT) {
                let name = format!("team-{}/pod-{pod}-{}", id % 50, age / STEPS_PER_ROLLOUT);
                pods.push(json!({"id": pod, "name": name, "node": format!("node-{node}"), "template": id}));
            }
            let cores = cores * rng.random_range(0.8..1.2);
            nodes[node] = (nodes[node].0 + cores, nodes[node].1 + bytes);
            pod_use.push(json!([pod, (1e4 * f64::from(cores)).round() / 1e4, bytes]));
        }
    }
    for node in 0..NODES {
        let (pod, name) = (
            DEPLOYMENTS * REPLICAS + node,
            format!("system/agent-{node}"),
        );
        pods.extend(is_first.then(|| json!({"id": pod, "name": name, "node": format!("node-{node}"), "template": DEPLOYMENTS})));
        pod_use.push(json!([pod, 0.05, GIB / 8]));
    }
    line["nodeUse"] = (nodes.iter().enumerate())
        .map(|(id, it)| json!([id, it.0, it.1]))
        .collect();
    line["pods"] = pods.into();
    line["podUse"] = pod_use.into();
    line["containerUse"] = container_use.into();
    Ok(line)
}

fn write_recording(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let rng = &mut Pcg64::seed_from_u64(0);
    for day in 0..DAYS {
        let file = File::create(folder.join(format!("{day}.jsonl.gz")))?;
        let mut out = BufWriter::new(GzEncoder::new(file, Compression::fast()));
        writeln!(
            out,
            "{}",
            json!({"format": "trimtab-recording", "version": 1, "interval": "5m"})
        )?;
        for step in day * STEPS_PER_DAY..(day + 1) * STEPS_PER_DAY {
            writeln!(out, "{}", line(step, rng)?)?;
        }
        out.into_inner()?.finish()?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let kept = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    let recording = kept.map_or_else(|| scratch.path().join("week"), PathBuf::from);
    write_recording(&recording)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_trimtab"));
    command.args(["advise", "--recording"]).arg(recording);
    command.arg("--patches").arg(scratch.path().join("patches"));
    command
        .arg("--report")
        .arg(scratch.path().join("advice.html"));
    command.stdout(File::create(scratch.path().join("advice.txt"))?);
    cost::measure("a week of 10,000 pods", &mut command)
}
