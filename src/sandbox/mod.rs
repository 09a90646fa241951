//! A real Kubernetes control plane on loopback, for tests, benchmarks and the demo.
//!
//! etcd, the API server, the controller manager, the scheduler and Prometheus are the real
//! programs. Nodes are API objects only: `kubelet` pretends to run their pods, and [`Load`]
//! says what those pods use. Nothing outlives the process that started it. Linux only.
//!
//! The futures here borrow through async closures, so run them together with `join!`, not `spawn`.

mod account;
mod audit;
mod background;
mod control_plane;
mod exporter;
mod json;
mod kubelet;
mod load;
mod metrics_api;
mod node;
mod object_info;
mod objects;
mod port;
mod process;
mod prometheus;
mod s3;
mod scheduler;
mod scratch;
mod tcp_proxy;
mod tls;
mod tools;
mod trimtab;
mod usage;
mod wait;
mod watcher;
mod workload;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use audit::Write;
pub use load::Load;
pub use node::NodeSpec;
pub use port::Port;
pub use process::Process;
pub use prometheus::{Prometheus, PrometheusSpec};
pub use s3::S3;
pub use scheduler::SchedulerSpec;
pub use tcp_proxy::TcpProxy;
/// The former name of [`TcpProxy`], kept for compatibility.
pub use tcp_proxy::TcpProxy as Cable;
pub use tools::find_program;
pub use trimtab::Trimtab;
pub use usage::{GIB, MIB, Usage};
pub use wait::wait_until;
pub use workload::Workload;

use background::Background;
use control_plane::ControlPlane;
use scratch::ScratchDir;
use tls::Identity;

/// A running cluster, at first without nodes or a scheduler. Dropping it stops it.
pub struct Sandbox {
    // Fields drop in this order: clients, then servers, then their files.
    _background: Background,
    control_plane: ControlPlane,
    scratch: ScratchDir,
    identity: Identity,
    load: Load,
    readiness_held: watch::Sender<bool>,
    nodes_added: AtomicU32,
}

impl Sandbox {
    /// Returns once pods can be created and `metrics.k8s.io` answers.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// As `start`, with more flags for the API server.
    pub async fn start_with(api_flags: &[&str]) -> Result<Self> {
        let scratch = ScratchDir::create()?;
        let identity = Identity::generate(scratch.path())?;
        let control_plane = ControlPlane::start(&scratch, &identity, api_flags).await?;

        let load = Load::default();
        let (readiness_held, held) = watch::channel(false);
        let background = Background::start()?;
        background.spawn(
            "the kubelets",
            kubelet::run(control_plane.client_config(), load.clone(), held),
        );
        metrics_api::start(control_plane.client(), &background, &identity, load.clone()).await?;
        control_plane.wait_for_controllers().await?;

        Ok(Self {
            _background: background,
            control_plane,
            scratch,
            identity,
            load,
            readiness_held,
            nodes_added: AtomicU32::new(0),
        })
    }

    /// A cluster administrator's client. It never retries, so a refusal shows at once.
    pub fn client(&self) -> Client {
        self.control_plane.client()
    }

    /// A cluster administrator's kubeconfig, with the namespace `default`.
    pub fn kubeconfig(&self) -> &Path {
        self.control_plane.kubeconfig()
    }

    pub fn api_addr(&self) -> SocketAddr {
        self.control_plane.api_addr()
    }

    /// Sends SIGKILL to the API server and waits for the end.
    pub fn kill_api_server(&mut self) {
        self.control_plane.kill_api_server();
    }

    /// Kills the API server if it still runs, and returns once another is ready on the same port.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.control_plane
            .restart_api_server(self.scratch.path())
            .await
    }

    /// The temporary folder that holds every program's log.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// Runs any other program, with its log in [`Self::dir`].
    pub fn spawn(&self, name: &'static str, command: Command) -> Result<Process> {
        Process::spawn(name, command, &self.scratch.folder(name)?, Vec::new())
    }

    /// Until this runs, nothing acts on a HorizontalPodAutoscaler.
    pub fn start_hpa_controller(&self) -> Result<Process> {
        let folder = self.scratch.folder("hpa")?;
        control_plane::spawn_controller_manager(
            &folder,
            self.kubeconfig(),
            &["horizontalpodautoscaling"],
        )
    }

    pub fn load(&self) -> &Load {
        &self.load
    }

    /// While `held`, pods start but do not become Ready. They catch up on release.
    pub fn hold_readiness(&self, held: bool) {
        self.readiness_held.send_replace(held);
    }

    /// Creates an object in the namespace that it names, else in `default`.
    pub async fn create<K>(&self, object: &K) -> Result<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + Serialize + DeserializeOwned,
    {
        let namespace = object.meta().namespace.as_deref().unwrap_or("default");
        Api::namespaced(self.client(), namespace)
            .create(&PostParams::default(), object)
            .await
            .with_context(|| format!("creating {} {}", K::kind(&()), object.name_any()))
    }

    /// Sets the replicas of a Deployment in `default`.
    pub async fn scale(&self, deployment: &str, replicas: u32) -> Result<()> {
        let patch = Patch::Merge(serde_json::json!({"spec": {"replicas": replicas}}));
        Api::<Deployment>::default_namespaced(self.client())
            .patch(deployment, &PatchParams::default(), &patch)
            .await?;
        Ok(())
    }

    /// Pod name to node, for the bound pods of any namespace that match a label selector.
    /// Terminating pods are left out.
    pub async fn placements(&self, selector: &str) -> Result<BTreeMap<String, String>> {
        Ok(self.pods(selector).await?.filter_map(placement).collect())
    }

    /// Waits until exactly `count` matching pods are Ready, and gives their placements.
    pub async fn wait_for_ready(
        &self,
        selector: &str,
        count: usize,
    ) -> Result<BTreeMap<String, String>> {
        let mut ready = Vec::new();
        let description = format!("{count} pods matching {selector:?} are Ready");
        wait_until(&description, Duration::from_secs(60), async || {
            let pods = self.pods(selector).await?;
            ready = pods.filter(kubelet::is_ready).collect();
            anyhow::ensure!(ready.len() == count, "{} are", ready.len());
            Ok(true)
        })
        .await?;
        Ok(ready.into_iter().filter_map(placement).collect())
    }

    async fn pods(&self, selector: &str) -> Result<impl Iterator<Item = Pod> + use<>> {
        let pods = Api::<Pod>::all(self.client())
            .list(&ListParams::default().labels(selector))
            .await
            .with_context(|| format!("listing pods matching {selector:?}"))?;
        Ok(pods
            .into_iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none()))
    }
}

fn placement(pod: Pod) -> Option<(String, String)> {
    Some((pod.metadata.name?, pod.spec?.node_name?))
}
