//! A bare pod with state in its memory, and a cluster that can move it by Checkpoint.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::harness::{App, Cluster, Node, eventually, http_get, merge, run};
use crate::install::{install, second_scheduler};
use crate::migration::NAMESPACE;

pub const AGENTS: &str = "app.kubernetes.io/name=trimtab-checkpoint";
pub const CHECKPOINTS: &str = "/var/lib/trimtab/checkpoints";

/// Returns the image that a pod needs in order to be restored.
pub async fn install_with_agents(cluster: &Cluster, rebalancer: Value) -> Result<String> {
    let mut chart = second_scheduler(cluster, rebalancer);
    // Both replicas must fit on the control plane, so that a test can tell their processes from the agents.
    let control_plane = "node-role.kubernetes.io/control-plane";
    let values = json!({
        "checkpoint": {"enabled": true},
        "resources": {"requests": {"cpu": "10m"}},
        "nodeSelector": {control_plane: ""},
        "tolerations": [{"key": control_plane, "operator": "Exists"}],
    });
    merge(&mut chart.values, values);
    let (image, ()) = tokio::try_join!(cluster.start_registry(), install(cluster, &chart))?;
    Ok(image)
}

pub struct Counter {
    app: App,
    /// When its process started, and how often it has been asked.
    last: (String, u64),
}

impl Counter {
    /// `change` is merged into the pod, and `args` are added to its own.
    pub async fn start(
        cluster: &Cluster,
        image: &str,
        name: &str,
        args: &[String],
        change: Value,
    ) -> Result<Self> {
        let app = App {
            shutdown_delay: std::time::Duration::ZERO,
            ..App::new(NAMESPACE, name)
        };
        let mut pod = app.bare_pod();
        pod["metadata"]["annotations"] = json!({"trimtab.dev/migrate": "true"});
        let container = &mut pod["spec"]["containers"][0];
        container["image"] = image.into();
        // CRIU needs CAP_SYS_RESOURCE for another user's process, and the nodes may lack that.
        container["securityContext"] = json!({"runAsUser": 0, "runAsGroup": 0});
        let own = container["args"].as_array_mut().context("it has no args")?;
        own.extend(args.iter().map(|it| json!(it)));
        merge(&mut pod, change);
        cluster.apply(&[pod]).await?;
        let mut counter = Self {
            app,
            last: Default::default(),
        };
        counter.has_kept_its_state(cluster).await?;
        Ok(counter)
    }

    pub async fn pod(&self, cluster: &Cluster) -> Result<Pod> {
        Ok(cluster.ready_pods(&self.app.selector(), 1).await?.remove(0))
    }

    /// One try, at the address that the pod has now.
    pub async fn try_get(&self, cluster: &Cluster, path: &str) -> Result<String> {
        let pod = cluster.pods(&self.app.selector()).await?.pop();
        let ip = pod.and_then(|pod| pod.status?.pod_ip);
        let address = SocketAddr::new(ip.context("it has no address")?.parse()?, 8080);
        http_get(address, path).await
    }

    pub async fn get(&self, cluster: &Cluster, path: &str) -> Result<String> {
        eventually("the counter answers", async || {
            self.try_get(cluster, path).await
        })
        .await
    }

    /// Counts once, and says whether the same process has gone on from the last count.
    pub async fn has_kept_its_state(&mut self, cluster: &Cluster) -> Result<bool> {
        let answer = self.get(cluster, "/count").await?;
        let (started, count) = answer.split_once(' ').context("that is no count")?;
        let (before, counted) = std::mem::replace(&mut self.last, (started.into(), count.parse()?));
        let is_same = before == started;
        ensure!(
            self.last.1 == if is_same { counted + 1 } else { 1 },
            "it has counted from {counted} to {count}"
        );
        Ok(is_same)
    }
}

/// Waits until no worker has a checkpoint: in the agent's folder, unpacked by containerd, or in its content store.
pub async fn assert_no_checkpoint_is_left(cluster: &Cluster) -> Result<()> {
    let search = format!(
        "shopt -s globstar nullglob; cd /var/lib/containerd
         echo {CHECKPOINTS}/* io.containerd.grpc.v1.cri/**/pages-*.img /tmp/**/pages-*.img
         grep -rlP 'pages-1[.]img\\x00' io.containerd.content.v1.content || true"
    );
    let left_on = async |node: &Node| run(node.command("bash").args(["-c", &search]), "").await;
    eventually("no checkpoint is left", async || {
        for node in cluster.workers() {
            let left = left_on(node).await?;
            ensure!(left.trim().is_empty(), "{} has {left}", node.name);
        }
        Ok(())
    })
    .await
}
