//! Times prioritize over 500 candidates, HTTP included, against a real `trimtab serve`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use trimtab::sandbox::{GIB, NodeSpec, Sandbox, Usage, Workload};

const NODES: usize = 500;
const PODS: usize = 2_000;
const WARM_UP: usize = 500;
const CALLS: usize = 5_000;

fn node_name(index: usize) -> String {
    format!("worker-{index}.eu-west-1.compute.internal")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox
        .add_nodes((0..NODES).map(|index| {
            NodeSpec::new(node_name(index), 32, 128 * GIB).zone(&format!("zone-{}", index % 3))
        }))
        .await?;
    for index in 0..NODES {
        sandbox.load().set_background(
            &node_name(index),
            Usage::new((index * 37 % 240) as f64 / 10.0, 30 * GIB),
        );
    }
    let create = async |index: usize| {
        let pod =
            Workload::new(format!("pod-{index}")).label("app", &format!("app-{}", index % 50));
        sandbox
            .create(
                &pod.requests("500m", "1Gi")
                    .on_node(&node_name(index % NODES))
                    .started_ago("1h")
                    .pod()?,
            )
            .await
    };
    stream::iter(0..PODS)
        .map(create)
        .buffer_unordered(16)
        .try_collect::<Vec<_>>()
        .await?;
    sandbox.wait_for_ready("app", PODS).await?;

    println!("prioritize, {NODES} candidates, {CALLS} calls on one connection");
    println!("{:<14}{:<12}{:>10}{:>10}", "engine", "pod", "median", "p99");
    let names: Vec<_> = (0..NODES).map(node_name).collect();
    let plain = Workload::new("new").requests("250m", "512Mi");
    let with_peers = plain
        .clone()
        .annotation("trimtab.dev/talks-to", "app-1,app-2,app-3");
    for engine in ["onnx-runtime", "built-in"] {
        for (kind, workload) in [("plain", &plain), ("120 peers", &with_peers)] {
            let settings = json!({"model": {"engine": engine}}).to_string();
            let trimtab = sandbox
                .start_trimtab(Path::new(env!("CARGO_BIN_EXE_trimtab")), &settings)
                .await?;
            let mut times = time_calls(
                &format!("http://{}/prioritize", trimtab.extender_addr()),
                workload,
                &names,
            )
            .await?;
            let by_model = trimtab
                .metric(r#"trimtab_decisions_total{policy="model"}"#)
                .await?;
            ensure!(
                by_model as usize == WARM_UP + CALLS,
                "the model ranked only {by_model} pods:\n{}",
                trimtab.log()
            );
            times.sort();
            let millis = |percent: usize| 1000.0 * times[CALLS * percent / 100].as_secs_f64();
            println!(
                "{engine:<14}{kind:<12}{:>7.2} ms{:>7.2} ms",
                millis(50),
                millis(99)
            );
        }
    }
    Ok(())
}

/// Each call is for a new pod, as from a scheduler.
async fn time_calls(url: &str, workload: &Workload, names: &[String]) -> Result<Vec<Duration>> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let mut request: Value = json!({"Pod": workload.pod()?, "Nodes": null, "NodeNames": names});
    let mut times = Vec::new();
    for call in 0..WARM_UP + CALLS {
        request["Pod"]["metadata"]["uid"] = json!(format!("uid-{call}"));
        let body = request.to_string();
        let started = Instant::now();
        http.post(url)
            .body(body)
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await?;
        times.push(started.elapsed());
    }
    Ok(times.split_off(WARM_UP))
}
