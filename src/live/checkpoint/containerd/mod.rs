//! The calls that an agent makes to containerd: the CRI's, and its own for what the CRI lacks.

pub mod config;
mod grpc;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::config::{ContainerConfig, ImageSpec, Labels, SandboxConfig, messages};
use crate::live::runtime::clock::now;

pub const POD_UID: &str = "io.kubernetes.pod.uid";
pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";
/// Values of the CRI's `ContainerState`, and of containerd's own status of a task.
const RUNNING: i32 = 1;
const PAUSED: i32 = 4;
const SIGKILL: u32 = 9;

messages! {
    Container {
        id: String = (string, tag = "1"),
        sandbox_id: String = (string, tag = "2"),
        state: i32 = (int32, tag = "6"),
        labels: Labels = (btree_map = "string, string", tag = "8"),
    }
    ContainerStatus {
        started_at: i64 = (int64, tag = "5"),
        image_ref: String = (string, tag = "9"),
    }
    Version {
        runtime_name: String = (string, tag = "2"),
        runtime_version: String = (string, tag = "3"),
    }
    ById {
        id: String = (string, tag = "1"),
        // It is `verbose` for a status, and `sync` for deleting a lease.
        flag: bool = (bool, tag = "2"),
    }
    StatusReply {
        status: Option<ContainerStatus> = (message, optional, tag = "1"),
    }
    StatsReply {
        stats: Option<Stats> = (message, optional, tag = "1"),
    }
    Stats {
        memory: Option<MemoryUsage> = (message, optional, tag = "3"),
        writable_layer: Option<FilesystemUsage> = (message, optional, tag = "4"),
    }
    MemoryUsage {
        rss_bytes: Option<u64> = (message, optional, tag = "5"),
    }
    FilesystemUsage {
        used_bytes: Option<u64> = (message, optional, tag = "3"),
    }
    InfoReply {
        info: Labels = (btree_map = "string, string", tag = "2"),
    }
    ListRequest {
        filter: Option<Filter> = (message, optional, tag = "1"),
    }
    Filter {
        labels: Labels = (btree_map = "string, string", tag = "4"),
    }
    ListReply {
        containers: Vec<Container> = (message, repeated, tag = "1"),
    }
    CheckpointRequest {
        id: String = (string, tag = "1"),
        location: String = (string, tag = "2"),
    }
    CreateRequest {
        sandbox_id: String = (string, tag = "1"),
        config: Option<ContainerConfig> = (message, optional, tag = "2"),
        sandbox_config: Option<SandboxConfig> = (message, optional, tag = "3"),
    }
    StopRequest {
        id: String = (string, tag = "1"),
        timeout_seconds: i64 = (int64, tag = "2"),
    }
    PullRequest {
        image: Option<ImageSpec> = (message, optional, tag = "1"),
    }
    KillRequest {
        id: String = (string, tag = "1"),
        signal: u32 = (uint32, tag = "3"),
        all: bool = (bool, tag = "4"),
    }
    TaskReply {
        process: Option<Process> = (message, optional, tag = "1"),
    }
    Process {
        status: i32 = (int32, tag = "4"),
    }
}

impl Container {
    /// As the kubelet knows it.
    pub fn name(&self) -> &str {
        self.labels.get(CONTAINER_NAME).map_or("", |name| name)
    }

    pub fn is_running(&self) -> bool {
        self.state == RUNNING
    }
}

pub struct Containerd {
    pub socket: PathBuf,
}

impl Containerd {
    pub async fn version(&self) -> Result<Version> {
        self.cri("Version", ()).await
    }

    /// containerd looks for CRIU before it looks for the container, so asking for none tells whether it is there.
    pub async fn criu_error(&self) -> Option<String> {
        let refusal = self.checkpoint("none", Path::new("")).await.err()?;
        Some(refusal.to_string()).filter(|it| it.contains("CRIU"))
    }

    pub async fn containers_of(&self, pod_uid: &str) -> Result<Vec<Container>> {
        let labels = [(POD_UID.into(), pod_uid.into())].into();
        let filter = Some(Filter { labels });
        let reply: ListReply = self.cri("ListContainers", ListRequest { filter }).await?;
        Ok(reply.containers)
    }

    pub async fn status(&self, id: &str) -> Result<ContainerStatus> {
        let reply: StatusReply = self.cri("ContainerStatus", by_id(id)).await?;
        reply.status.context("containerd gives no status")
    }

    /// The bytes that a checkpoint would hold, by containerd's last count of the writable layer.
    pub async fn footprint(&self, id: &str) -> Result<u64> {
        let reply: StatsReply = self.cri("ContainerStats", by_id(id)).await?;
        let stats = reply.stats.unwrap_or_default();
        let memory = stats.memory.and_then(|it| it.rss_bytes);
        let files = stats.writable_layer.and_then(|it| it.used_bytes);
        Ok(memory.into_iter().chain(files).sum())
    }

    pub async fn container_config(&self, id: &str) -> Result<ContainerConfig> {
        let config = self.config("ContainerStatus", id).await;
        config.context("the container has a setting that cannot be carried over")
    }

    pub async fn sandbox_config(&self, id: &str) -> Result<SandboxConfig> {
        self.config("PodSandboxStatus", id).await
    }

    /// Without credentials, as containerd pulls it again for a restore.
    pub async fn pull(&self, image: &str) -> Result<()> {
        let image = Some(ImageSpec {
            image: image.into(),
            ..ImageSpec::default()
        });
        self.call("runtime.v1.ImageService/PullImage", PullRequest { image })
            .await
    }

    /// A container that is frozen stays so.
    pub async fn checkpoint(&self, id: &str, archive: &Path) -> Result<()> {
        let (id, location) = (id.into(), archive.display().to_string());
        self.cri("CheckpointContainer", CheckpointRequest { id, location })
            .await
    }

    /// Returns the container's ID.
    pub async fn create(&self, request: CreateRequest) -> Result<String> {
        Ok(self.cri::<ById>("CreateContainer", request).await?.id)
    }

    pub async fn start(&self, id: &str) -> Result<()> {
        self.cri("StartContainer", by_id(id)).await
    }

    pub async fn stop(&self, id: &str) -> Result<()> {
        let (id, timeout_seconds) = (id.into(), 10);
        self.cri(
            "StopContainer",
            StopRequest {
                id,
                timeout_seconds,
            },
        )
        .await
    }

    pub async fn remove(&self, id: &str) -> Result<()> {
        self.cri("RemoveContainer", by_id(id)).await
    }

    pub async fn freeze(&self, id: &str) -> Result<()> {
        self.task("Pause", by_id(id)).await
    }

    /// A container that is gone is not frozen. An error says that containerd could not be asked.
    pub async fn is_frozen(&self, id: &str) -> Result<bool> {
        match self.task::<TaskReply>("Get", by_id(id)).await {
            Ok(reply) => Ok(reply.process.is_some_and(|it| it.status == PAUSED)),
            Err(cause) if cause.to_string().contains("not found") => Ok(false),
            Err(cause) => Err(cause),
        }
    }

    pub async fn thaw(&self, id: &str) -> Result<()> {
        if self.is_frozen(id).await? {
            self.task::<()>("Resume", by_id(id)).await?;
        }
        Ok(())
    }

    /// runc thaws it only once the signal is pending, so it runs no further instruction.
    pub async fn kill(&self, id: &str) -> Result<()> {
        let (id, signal, all) = (id.into(), SIGKILL, true);
        self.task("Kill", KillRequest { id, signal, all }).await
    }

    /// A checkpoint passes through the content store, and would stay there until the next collection.
    pub async fn collect_garbage(&self) -> Result<()> {
        let lease = by_id(&format!("trimtab-{}", now().millis()));
        let method = |name| format!("containerd.services.leases.v1.Leases/{name}");
        self.call::<()>(&method("Create"), lease.clone()).await?;
        let flag = true;
        self.call(&method("Delete"), ById { flag, ..lease }).await
    }

    async fn config<T: DeserializeOwned>(&self, method: &str, id: &str) -> Result<T> {
        #[derive(Deserialize)]
        struct Info<T> {
            config: T,
        }
        let (id, flag) = (id.into(), true);
        let reply: InfoReply = self.cri(method, ById { id, flag }).await?;
        let info = reply
            .info
            .get("info")
            .context("containerd gives no config")?;
        Ok(serde_json::from_str::<Info<T>>(info)?.config)
    }

    async fn cri<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T> {
        let method = format!("runtime.v1.RuntimeService/{method}");
        self.call(&method, request).await
    }

    async fn task<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T> {
        let method = format!("containerd.services.tasks.v1.Tasks/{method}");
        self.call(&method, request).await
    }

    async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T> {
        grpc::call(&self.socket, method, request).await
    }
}

fn by_id(id: &str) -> ById {
    ById {
        id: id.into(),
        flag: false,
    }
}
