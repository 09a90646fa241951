//! The server and the simulator, given the same past, decide alike; and the shipped CRDs are current.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::extender::Extender;
use super::index::Index;
use super::index::cluster::is_synced;
use super::runtime::clock::now;
use crate::cluster::{self, Cluster, ObjectName, Reading, Sample, Timestamp, Usage};
use crate::decide::features::FEATURE_COUNT;
use crate::decide::objective::Weights;
use crate::decide::scorer::Scorer;
use crate::live::runtime::object;
use crate::model::{Engine, Layer, QNetwork};
use crate::sandbox::{NodeSpec, Sandbox, SchedulerSpec, Workload, wait_until};
use crate::sim::controller::Controller;
use crate::sim::generator::Generator;
use crate::sim::policy::{Measurement, Policy};
use crate::sim::scenario::Scenario;
use crate::sim::world::World;
use crate::sim::{STEP, STEPS_PER_DAY};

const NODES: [usize; 5] = [0, 1, 2, 3, 4];
const RESTARTS: usize = 12;
const TIMEOUT: Duration = Duration::from_secs(60);

fn workload(world: &World, pod: usize) -> Workload {
    let request = world.pods[pod].requests();
    Workload::new(format!("pod-{pod}")).requests(
        &format!("{}m", request.millicores),
        &request.bytes.to_string(),
    )
}

fn node_name(node: usize) -> String {
    format!("node-{node}")
}

/// Shows both a day of use, with pods dealt out to the nodes in turn.
fn observe_a_day(world: &World, simulated: &mut Controller, live: &mut Cluster) {
    // The simulator's clock starts on the hour, and the histories' rings are aligned to the clock.
    let start = Timestamp::from_secs((now().millis() / 3_600_000 - 24) * 3600);
    (world.nodes.iter()).for_each(|node| simulated.node_updated(node));
    (0..world.pods.len()).for_each(|pod| simulated.pod_started(pod, pod % NODES.len()));
    for step in 0..STEPS_PER_DAY {
        let pods: Vec<_> = world.pods.iter().map(|pod| pod.usage(step)).collect();
        let mut nodes = vec![Usage::default(); NODES.len()];
        pods.iter()
            .enumerate()
            .for_each(|(pod, &usage)| nodes[pod % NODES.len()] += usage);
        let at = start + STEP * (step as u32 + 1);
        let pod_id = |pod| {
            live.pod_named(&ObjectName::new("default", &format!("pod-{pod}")))
                .unwrap()
        };
        let sample = Sample {
            nodes: NODES
                .iter()
                .map(|&node| {
                    (
                        live.node_id(&node_name(node)).unwrap(),
                        Reading {
                            at,
                            usage: nodes[node],
                        },
                    )
                })
                .collect(),
            pods: pods
                .iter()
                .enumerate()
                .map(|(pod, &usage)| (pod_id(pod), Reading { at, usage }))
                .collect(),
        };
        live.observe(&sample, at);
        simulated.observe(&Measurement { step, nodes, pods });
    }
}

/// Restarts pods through the real scheduler, checks each against the simulator, and says where they went.
async fn restart_pods(model: impl Fn() -> QNetwork) -> Result<Vec<usize>> {
    let trace = Generator::default().trace(1);
    let scenario = Scenario {
        nodes: NODES.len(),
        node_cores: vec![8.0, 16.0],
        requested: 0.3,
        ..Scenario::bursty()
    };
    let world = scenario.draw(&trace, 1)?;
    let sandbox = Sandbox::start().await?;
    for (node, room) in world.nodes.iter().map(|it| it.allocatable).enumerate() {
        let spec = NodeSpec::new(node_name(node), (room.millicores / 1000) as u32, 0);
        sandbox
            .add_node(spec.resource("memory", &room.bytes.to_string()))
            .await?;
    }
    for pod in 0..world.pods.len() {
        sandbox
            .create(
                &workload(&world, pod)
                    .on_node(&node_name(pod % NODES.len()))
                    .started_ago("30h")
                    .pod()?,
            )
            .await?;
    }
    sandbox.wait_for_ready("app", world.pods.len()).await?;

    let index = Index::new(super::index::Settings {
        cluster: cluster::Settings {
            stale_after: Duration::from_secs(7200),
            ..Default::default()
        },
        ..Default::default()
    });
    let mut tasks = JoinSet::new();
    index.watch_cluster(&mut tasks, &sandbox.client());
    index.readiness.until(is_synced).await;
    let mut simulated = Controller::new(&world, Scorer::learned(model()));
    observe_a_day(&world, &mut simulated, &mut index.cluster.lock());

    let extender = Extender::new(
        &Default::default(),
        Default::default(),
        Arc::new(Scorer::learned(model()).into()),
        index.clone(),
        sandbox.client(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tasks.spawn(async {
        axum::serve(listener, Arc::new(extender).routes())
            .await
            .unwrap()
    });
    let _scheduler = sandbox
        .start_scheduler(SchedulerSpec::default_scheduler(address))
        .await?;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let pods = Api::<Pod>::default_namespaced(sandbox.client());
    let pods_seen = async |count| {
        wait_until("the watch catches up", TIMEOUT, async || {
            Ok(index.cluster.lock().pods().len() == count)
        })
        .await
    };

    let mut homes = Vec::new();
    for pod in 0..RESTARTS {
        pods.delete(
            &format!("pod-{pod}"),
            &DeleteParams::default().grace_period(0),
        )
        .await?;
        pods_seen(world.pods.len() - 1).await?;
        simulated.pod_stopped(pod);
        let kept = simulated.filter(pod, &NODES);
        let scores: BTreeMap<_, _> = kept
            .iter()
            .map(|&node| node_name(node))
            .zip(simulated.prioritize(pod, &kept))
            .collect();

        let new = workload(&world, pod).pod()?;
        let ask = async |verb: &str, names: Value| -> Result<Value> {
            let body = json!({"Pod": new, "NodeNames": names});
            Ok(http
                .post(format!("http://{address}/{verb}"))
                .json(&body)
                .send()
                .await?
                .json()
                .await?)
        };
        let offered = ask("filter", json!(NODES.map(node_name))).await?["NodeNames"].take();
        let expected: Vec<_> = scores
            .iter()
            .map(|(host, score)| json!({"Host": host, "Score": score}))
            .collect();
        assert_eq!(
            ask("prioritize", offered).await?,
            json!(expected),
            "pod {pod}"
        );
        index
            .cluster
            .lock()
            .forget(&object::uid(&new.metadata), now());

        sandbox.create(&new).await?;
        let placed = sandbox.wait_for_ready(&format!("app=pod-{pod}"), 1).await?;
        let home = &placed[&format!("pod-{pod}")];
        // One point is within reach of the scheduler's own plugins.
        assert!(
            scores[home] >= 9,
            "pod {pod} went to {home}, against {scores:?}"
        );
        let home = NODES
            .into_iter()
            .find(|&node| node_name(node) == *home)
            .unwrap();
        pods_seen(world.pods.len()).await?;
        simulated.pod_started(pod, home);
        homes.push(home);
    }
    assert_eq!(simulated.fallbacks(), 0);
    Ok(homes)
}

#[tokio::test]
async fn pods_land_where_the_model_sends_them_and_where_the_simulator_would() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let eccentric = Layer {
        weights: vec![-30.0; FEATURE_COUNT],
        bias: vec![0.0],
    };
    std::fs::write(
        &file,
        QNetwork::export(&[eccentric], Weights::default(), "a test"),
    )?;
    let load = |path| move || QNetwork::load(path, Engine::OnnxRuntime).unwrap();
    let (shipped, eccentric) = tokio::try_join!(
        restart_pods(load(None)),
        restart_pods(load(Some(file.path())))
    )?;
    assert_ne!(shipped, eccentric);
    Ok(())
}
