//! Seeded property tests of what the server parses.

mod callers;
mod objects;
mod replies;

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::{Request, Response};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

use crate::cluster::fixture::node;
use crate::cluster::{Reading, Sample, Usage};
use crate::live::index::Index;
use crate::live::index::convert;
use crate::live::runtime::clock::now;
use crate::properties::*;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(future)
}

/// A client that makes no connection, and gets this reply to every request.
fn stub_client(answer: &[u8]) -> Client {
    let answer = answer.to_vec();
    let answering = move |_: Request<Body>| {
        std::future::ready(Ok::<_, Infallible>(Response::new(Body::from(
            answer.clone(),
        ))))
    };
    Client::new(tower::service_fn(answering), "default")
}

/// A pod with every field that trimtab reads.
fn pod() -> Value {
    let requests = json!({"requests": {"cpu": "250m", "memory": "1Gi", "example.com/gpu": "1"}});
    let nodes = json!({"matchExpressions": [{"key": "size", "operator": "Gt", "values": ["4"]}]});
    let peers = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}});
    json!({
        "metadata": {
            "name": "web", "namespace": "shop", "uid": "1", "creationTimestamp": "2024-01-01T00:00:00Z",
            "labels": {"app": "web", "pod-template-hash": "abc", "trimtab.dev/sla": "high"},
            "annotations": {"trimtab.dev/talks-to": "db=2", "karpenter.sh/do-not-disrupt": "30m"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "uid": "2", "controller": true}],
        },
        "spec": {
            "priority": 5,
            "overhead": {"cpu": "10m"},
            "containers": [{"name": "app", "resources": requests, "ports": [{"containerPort": 80, "hostPort": 80}]}],
            "initContainers": [{"name": "mesh", "restartPolicy": "Always", "resources": requests}],
            "tolerations": [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
            "affinity": {
                "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 10, "preference": nodes}]},
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [peers]},
            },
        },
        "status": {"phase": "Running", "startTime": "2024-01-01T00:00:05Z"},
    })
}

/// The nodes `hot` and `cool`, both measured, and the pod on `cool` under another UID.
fn index() -> Index {
    let index = Index::default();
    let mut cluster = index.cluster.lock();
    let nodes = [("hot", 9.5), ("cool", 1.0)].map(|(name, cpu)| {
        let at = now() - std::time::Duration::from_secs(60);
        let usage = Usage { cpu, memory: 1e9 };
        (cluster.apply_node(node(name)), Reading { at, usage })
    });
    let mut running = pod();
    running["metadata"]["uid"] = json!("0");
    let running = convert::pod(&serde_json::from_value(running).unwrap()).unwrap();
    cluster.apply_pod(running, "cool", now());
    cluster.observe(
        &Sample {
            nodes: nodes.into(),
            pods: Vec::new(),
        },
        now(),
    );
    drop(cluster);
    index
}
