//! One simulated kubelet for all nodes: it starts bound pods, finishes deletions, and tells
//! [`Load`] what runs where.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::load::{Load, earlier};
use super::watcher::{Change, watch_all};

pub(super) const READY_AFTER_ANNOTATION: &str = "trimtab.dev/sandbox-ready-after";
pub(super) const STARTED_AGO_ANNOTATION: &str = "trimtab.dev/sandbox-started-ago";

/// EndpointSlices refuse loopback, so pods get the unrouted benchmarking range (RFC 2544).
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const POD_ADDRESSES: u32 = 1 << 17;
const CONCURRENT_WRITES: usize = 16;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub(super) async fn run(
    config: Config,
    load: Load,
    readiness_held: watch::Receiver<bool>,
) -> Result<()> {
    // The kubelet has its own client, so that its connections do not depend on the caller's
    // runtime.
    let client = Client::try_from(config)?;
    let mut kubelet = Kubelet {
        writer: Writer {
            client: client.clone(),
            slots: Arc::new(Semaphore::new(CONCURRENT_WRITES)),
        },
        load: load.clone(),
        readiness_held,
        lifecycles: HashMap::new(),
        pods_started: 0,
    };
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    tokio::join!(
        watch_all(&client, bound, |change| match change {
            Change::Applied(pod) => kubelet.sync(pod),
            Change::Removed { uid } => kubelet.forget(&uid),
        }),
        watch_all::<Node>(&client, Default::default(), |change| match change {
            Change::Applied(node) => load.apply_node(&node),
            Change::Removed { uid } => load.remove_node(&uid),
        }),
    );
    Ok(())
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let status = pod.status.iter();
    status
        .flat_map(|status| status.conditions.iter().flatten())
        .any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

struct Kubelet {
    writer: Writer,
    load: Load,
    readiness_held: watch::Receiver<bool>,
    /// Keyed by pod UID. Each pod is started once, so a status that a test writes later is not
    /// overwritten.
    lifecycles: HashMap<String, AbortHandle>,
    pods_started: u32,
}

impl Kubelet {
    fn sync(&mut self, pod: Pod) {
        let uid = pod.uid().unwrap_or_default();
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_ref());
        if pod.metadata.deletion_timestamp.is_some() {
            self.forget(&uid);
            // Once the grace period is zero, only finalizers keep the pod.
            if pod.metadata.deletion_grace_period_seconds != Some(0) {
                tokio::spawn(self.writer.clone().finish_deletion(pod));
            }
        } else if phase.is_some_and(|phase| phase == "Succeeded" || phase == "Failed") {
            self.forget(&uid);
        } else if !self.lifecycles.contains_key(&uid) && self.is_rejected(&pod) {
            tokio::spawn(self.writer.clone().reject(pod));
        } else {
            // Register the load before writing the status, so that a client that sees the pod
            // Running also sees its load.
            self.load.apply_pod(&pod);
            if !self.lifecycles.contains_key(&uid) {
                let lifecycle = self.start(pod);
                self.lifecycles.insert(uid, lifecycle);
            }
        }
    }

    fn is_rejected(&self, pod: &Pod) -> bool {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
        node.is_some_and(|node| self.load.rejects_pods(node))
    }

    fn start(&mut self, pod: Pod) -> AbortHandle {
        self.pods_started = (self.pods_started + 1) % POD_ADDRESSES;
        let address = Ipv4Addr::from_bits(FIRST_POD_ADDRESS.to_bits() + self.pods_started);
        let writer = self.writer.clone();
        let mut held = self.readiness_held.clone();
        let lifecycle = async move {
            let age = duration_annotation(&pod, STARTED_AGO_ANNOTATION);
            let delay = duration_annotation(&pod, READY_AFTER_ANNOTATION);
            let started = earlier(Timestamp::now(), age);
            let mut ready_since = started;
            if !delay.is_zero() || *held.borrow() {
                let status = running_status(&pod, address, started, None);
                writer.set_status(&pod, status).await;
                sleep(delay).await;
                if held.wait_for(|held| !held).await.is_err() {
                    return;
                }
                ready_since = Timestamp::now();
            }
            let status = running_status(&pod, address, started, Some(ready_since));
            writer.set_status(&pod, status).await;
        };
        tokio::spawn(lifecycle).abort_handle()
    }

    fn forget(&mut self, uid: &str) {
        self.load.remove_pod(uid);
        if let Some(lifecycle) = self.lifecycles.remove(uid) {
            lifecycle.abort();
        }
    }
}

fn duration_annotation(pod: &Pod, key: &str) -> Duration {
    match pod.annotations().get(key).map(String::as_str) {
        None => Duration::ZERO,
        Some("never") => Duration::MAX,
        Some(text) => humantime::parse_duration(text).unwrap_or_else(|error| {
            tracing::warn!("ignoring {key} of pod {}: {error}", pod.name_any());
            Duration::ZERO
        }),
    }
}

fn running_status(
    pod: &Pod,
    address: Ipv4Addr,
    started: Timestamp,
    ready_since: Option<Timestamp>,
) -> Value {
    let condition = |name: &str, since: Option<Timestamp>| {
        json!({
            "type": name,
            "status": if since.is_some() { "True" } else { "False" },
            "lastTransitionTime": since.unwrap_or(started).to_string(),
        })
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let containers = containers.map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "started": true,
            "ready": ready_since.is_some(),
            "restartCount": 0,
            "state": {"running": {"startedAt": started.to_string()}},
        })
    });
    json!({
        "phase": "Running",
        "startTime": started.to_string(),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [
            condition("PodScheduled", Some(started)),
            condition("Initialized", Some(started)),
            condition("ContainersReady", ready_since),
            condition("Ready", ready_since),
        ],
        "containerStatuses": containers.collect::<Vec<_>>(),
    })
}

/// Writes to pods. Each write names the UID, because StatefulSets reuse pod names.
#[derive(Clone)]
struct Writer {
    client: Client,
    slots: Arc<Semaphore>,
}

impl Writer {
    async fn set_status(&self, pod: &Pod, status: Value) {
        let (api, name, params) = (self.api(pod), pod.name_any(), PatchParams::default());
        let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
        self.retry_write(&name, || api.patch_status(&name, &params, &patch))
            .await;
    }

    async fn reject(self, pod: Pod) {
        let status = json!({
            "phase": "Failed",
            "reason": "UnexpectedAdmissionError",
            "message": "Pod was rejected: the node is faulty",
        });
        self.set_status(&pod, status).await;
    }

    async fn finish_deletion(self, pod: Pod) {
        let (api, name) = (self.api(&pod), pod.name_any());
        let params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions {
                uid: pod.uid(),
                resource_version: None,
            });
        self.retry_write(&name, || api.delete(&name, &params)).await;
    }

    /// Retries until the API server accepts or refuses.
    async fn retry_write<T, F>(&self, pod: &str, write: impl Fn() -> F)
    where
        F: Future<Output = kube::Result<T>>,
    {
        let _slot = self.slots.acquire().await;
        while let Some(error) = write().await.err() {
            match &error {
                // The pod is gone or replaced.
                kube::Error::Api(status) if matches!(status.code, 404 | 409) => return,
                kube::Error::Api(status) if status.code < 500 && status.code != 429 => {
                    return tracing::warn!("a write to pod {pod} was refused: {error}");
                }
                _ => tracing::debug!("retrying a write to pod {pod}: {error}"),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    fn api(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }
}
