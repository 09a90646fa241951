//! Requests moves and follows them, for the tests.

use std::collections::BTreeSet;
use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::harness::{App, Cluster, Traffic, eventually, http_get, merge, node_name};

pub const NAMESPACE: &str = "shop";
const DETACHED_LABEL: &str = "trimtab.dev/migration";

/// Chart values under which every strategy is allowed, and only requested moves happen.
pub fn manual_moves(overrides: Value) -> Value {
    let mut values = json!({"config": {"rebalancer": {
        "mode": "active",
        "interval": "2s",
        "sustain": "24h",
        "minPodAge": "0s",
        "cooldown": "0s",
        "allow": {"surge": true, "recreateIn": [NAMESPACE]},
    }}});
    merge(&mut values, overrides);
    values
}

/// The label matters only where the webhook is installed.
pub async fn create_namespace(cluster: &Cluster) -> Result<()> {
    let metadata = json!({"name": NAMESPACE, "labels": {"trimtab.dev/scheduler": "enabled"}});
    (cluster.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})]))
        .await?;
    let account = format!("get serviceaccount default --namespace={NAMESPACE}");
    eventually("pods can be created", async || {
        cluster.kubectl(&account).await.map(drop)
    })
    .await
}

/// A Deployment's only replica, behind a Service. Its replacements wait for `release_readiness`, which holds a move in flight.
pub struct HeldApp {
    pub app: App,
    pub pod: Pod,
    pub address: SocketAddr,
}

impl HeldApp {
    pub async fn deploy(cluster: &Cluster, name: &str) -> Result<Self> {
        let app = App {
            hold_readiness: true,
            ..App::new(NAMESPACE, name)
        };
        cluster.apply(&[app.deployment(1)]).await?;
        let created = eventually("the pod exists", async || {
            cluster
                .pods(&app.selector())
                .await?
                .pop()
                .context("it does not")
        });
        cluster
            .release_readiness(&app, &created.await?.name_any())
            .await?;
        let pod = cluster.ready_pods(&app.selector(), 1).await?.remove(0);
        let address = cluster.expose(&app).await?;
        Ok(Self { app, pod, address })
    }

    /// Waits until the first pod is the only one again, and is back in its ReplicaSet.
    pub async fn assert_restored(&self, cluster: &Cluster) -> Result<()> {
        eventually("the pod is back in its ReplicaSet", async || {
            let pod = cluster.ready_pods(&self.app.selector(), 1).await?.remove(0);
            ensure!(
                pod.uid() == self.pod.uid(),
                "{} has replaced it",
                pod.name_any()
            );
            ensure!(
                pod.labels() == self.pod.labels(),
                "its labels are {:?}",
                pod.labels()
            );
            ensure!(
                pod.owner_references() == self.pod.owner_references(),
                "it has no owner"
            );
            Ok(())
        })
        .await
    }
}

pub struct Migration {
    api: Api<DynamicObject>,
    name: String,
    pub target: String,
}

impl Migration {
    /// Asks for a move to the first worker that the pod is not on.
    pub async fn request(cluster: &Cluster, pod: &Pod, strategy: &str) -> Result<Self> {
        let mut workers = cluster.workers().iter();
        let target = workers.find(|node| node.name != node_name(pod));
        Self::request_to(
            cluster,
            pod,
            strategy,
            &target.context("there is one worker")?.name,
        )
        .await
    }

    pub async fn request_to(
        cluster: &Cluster,
        pod: &Pod,
        strategy: &str,
        target: &str,
    ) -> Result<Self> {
        let name = pod.name_any();
        let migration = json!({
            "apiVersion": "trimtab.dev/v1alpha1",
            "kind": "PodMigration",
            "metadata": {"namespace": NAMESPACE, "name": name},
            "spec": {"podName": name, "targetNode": target, "strategy": strategy},
        });
        let kind = GroupVersionKind::gvk("trimtab.dev", "v1alpha1", "PodMigration");
        let api = Api::namespaced_with(cluster.client(), NAMESPACE, &ApiResource::from_gvk(&kind));
        let object: DynamicObject = serde_json::from_value(migration)?;
        let migration = Self {
            api,
            name,
            target: target.into(),
        };
        // A move is refused for good if trimtab has yet to measure the pod, so it is asked for again.
        eventually("trimtab has measured the pod", async || {
            migration
                .api
                .create(&PostParams::default(), &object)
                .await?;
            let is_judged = |status: &Value| status["plan"].is_object();
            if migration.status_when(is_judged).await?["reason"] == "StaleMetrics" {
                migration
                    .api
                    .delete(&migration.name, &DeleteParams::default())
                    .await?;
                tokio::time::sleep(Duration::from_secs(1)).await;
                bail!("the move is blocked by StaleMetrics");
            }
            Ok(())
        })
        .await?;
        Ok(migration)
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.api.get(&self.name).await?.data["status"].take())
    }

    pub async fn delete(self) -> Result<()> {
        self.api
            .delete(&self.name, &DeleteParams::default())
            .await?;
        eventually("the PodMigration is gone", async || {
            ensure!(self.api.get_opt(&self.name).await?.is_none());
            Ok(())
        })
        .await
    }

    /// Waits until a Surge has detached the old pod and its replacement is on the target, and returns the replacement's name.
    pub async fn surging(&self, cluster: &Cluster) -> Result<String> {
        let status = self
            .status_when(|status| status["replacement"]["node"].is_string())
            .await?;
        ensure!(!has_ended(&status), "the move has ended: {status:#}");
        assert_eq!(status["replacement"]["node"], self.target);
        assert_eq!(cluster.pods(DETACHED_LABEL).await?[0].name_any(), self.name);
        let name = status["replacement"]["name"].as_str();
        Ok(name.context("the replacement has no name")?.into())
    }

    /// Waits for the move's end, which must have this phase and reason.
    pub async fn assert_ends(&self, phase: &str, reason: &str) -> Result<()> {
        let status = self.status_when(has_ended).await?;
        ensure!(
            status["phase"] == phase && status["reason"] == reason,
            "the move should end as {phase} and {reason}: {status:#}"
        );
        Ok(())
    }

    pub async fn status_when(&self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("the move of {} gets on", self.name), async || {
            let status = self.status().await?;
            ensure!(
                wanted(&status) || has_ended(&status),
                "its status is {status:#}"
            );
            Ok(status)
        })
        .await
    }
}

pub fn has_ended(status: &Value) -> bool {
    matches!(
        status["phase"].as_str(),
        Some("Succeeded" | "Failed" | "Blocked")
    )
}

pub fn steady_traffic(address: SocketAddr) -> Traffic {
    Traffic::start(address, iter::repeat(Duration::from_millis(50)))
}

/// Stops the traffic, of which no request may have failed, and returns the pods that answered.
pub async fn assert_all_answered(traffic: Traffic) -> Result<BTreeSet<String>> {
    let mut pods = BTreeSet::new();
    for response in traffic.stop().await? {
        let (due, latency) = (response.due, response.latency);
        pods.insert(
            response
                .pod
                .with_context(|| format!("the request at {due:?} failed after {latency:?}"))?,
        );
    }
    ensure!(!pods.is_empty(), "no request was sent");
    Ok(pods)
}

/// Waits until a request to the Service is answered by this pod.
pub async fn wait_for_answer(address: SocketAddr, pod: &str) -> Result<()> {
    eventually(&format!("{pod} answers through the Service"), async || {
        let answered = http_get(address, "/").await?;
        ensure!(answered == pod, "{answered} does");
        Ok(())
    })
    .await
}

/// Waits until the kubelet has stopped the pod and removed it.
pub async fn wait_until_gone(cluster: &Cluster, pod: &Pod) -> Result<()> {
    let pods = Api::<Pod>::namespaced(cluster.client(), &pod.namespace().unwrap_or_default());
    eventually(&format!("{} is gone", pod.name_any()), async || {
        let found = pods.get_opt(&pod.name_any()).await?;
        ensure!(
            found.is_none_or(|found| found.uid() != pod.uid()),
            "it is not"
        );
        Ok(())
    })
    .await
}
