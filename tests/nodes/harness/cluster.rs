//! Starts the cluster's parts in order, and runs clients against it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node as NodeObject;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::process::Command;

use super::cgroups::CpuLimit;
use super::images::Image;
use super::isolation::Namespaces;
use super::kubelet::{self, CONTROL_PLANE_ROLE};
use super::node::Node;
use super::paths::trimtab_binary;
use super::pki::Ca;
use super::process::{eventually, run, tool};
use super::{control_plane, network, prometheus};

const QUOTED_LOG_LINES: usize = 5;

#[derive(Clone)]
pub struct ClusterSpec {
    /// They are named from `node-1`. The node `control-plane` comes on top. It is tainted, and as large
    /// as a worker, but no limit holds it to that.
    pub workers: u8,
    pub cpu: CpuLimit,
    /// A node's allocatable memory.
    pub memory_mib: u64,
    /// For cAdvisor, Prometheus and trimtab alike.
    pub scrape_interval: Duration,
    /// For kube-controller-manager.
    pub controller_flags: &'static [&'static str],
}

impl Default for ClusterSpec {
    fn default() -> Self {
        Self {
            workers: 2,
            cpu: CpuLimit::Quota { millicores: 1000 },
            memory_mib: 2048,
            scrape_interval: Duration::from_secs(4),
            controller_flags: &[],
        }
    }
}

/// A running cluster. It ends with the process.
pub struct Cluster {
    spec: ClusterSpec,
    dir: PathBuf,
    nodes: Vec<Node>,
    client: Client,
    http: reqwest::Client,
}

impl Cluster {
    /// Returns once every node and the scheduler are Ready. trimtab is not installed.
    pub async fn start(namespaces: Namespaces, spec: ClusterSpec) -> Result<Self> {
        let dir = &namespaces.dir;
        fs::create_dir(dir.join("log"))?;
        let cluster = Self::start_parts(&namespaces, spec).await;
        cluster.with_context(|| format!("the cluster did not start\n{}", log_tails(dir)))
    }

    async fn start_parts(namespaces: &Namespaces, spec: ClusterSpec) -> Result<Self> {
        let dir = &namespaces.dir;
        let mut archives = Vec::new();
        for image in Image::defaults().await? {
            archives.push(image.build(dir).await?);
        }
        // By default, one compiler thread would get as much CPU as the whole cluster.
        namespaces.cgroup.set_weight(u32::from(spec.workers) + 2)?;
        let ca = Ca::generate()?;
        fs::write(dir.join("ca.crt"), ca.pem())?;
        network::create_bridge(spec.workers + 1).await?;
        let nodes = (0..=spec.workers).map(|number| boot(namespaces, &spec, number, &archives));
        let (client, nodes) = tokio::try_join!(
            control_plane::start(dir, &ca, spec.controller_flags),
            try_join_all(nodes)
        )?;
        for node in &nodes {
            kubelet::start(node, &spec, &ca)?;
        }
        prometheus::start(dir, &nodes, spec.scrape_interval)?;
        let http = reqwest::Client::builder().no_proxy().build()?;
        let cluster = Self {
            spec,
            dir: dir.clone(),
            nodes,
            client,
            http,
        };

        let kubeconfig = ca.kubeconfig("system:kube-scheduler", "schedulers")?;
        (cluster.control_plane_node()).write("/etc/kubernetes/scheduler.conf", &kubeconfig)?;
        cluster.configure_scheduler(json!({})).await?;
        let label = format!("label node control-plane {CONTROL_PLANE_ROLE}=");
        cluster.kubectl(&label).await?;
        for worker in cluster.workers() {
            cluster.wait_until_schedulable(&worker.name).await?;
            // Pods get exactly what is allocatable, and the node's daemons live on what is reserved.
            if let CpuLimit::Quota { millicores } = cluster.spec.cpu {
                worker.cgroup.child("kubepods").set_quota(millicores)?;
            }
        }
        Ok(cluster)
    }

    async fn wait_until_schedulable(&self, name: &str) -> Result<()> {
        let nodes = Api::<NodeObject>::all(self.client());
        eventually(&format!("{name} is schedulable"), async || {
            let taints = nodes.get(name).await?.spec.and_then(|spec| spec.taints);
            ensure!(taints.is_none(), "it has the taints {taints:?}");
            Ok(())
        })
        .await
    }

    pub fn spec(&self) -> &ClusterSpec {
        &self.spec
    }

    /// The folder that holds the kubeconfig and the logs, and goes with the cluster.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A cluster administrator's client.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub(super) fn http(&self) -> &reqwest::Client {
        &self.http
    }

    pub fn control_plane_node(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn workers(&self) -> &[Node] {
        &self.nodes[1..]
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        let node = self.nodes.iter().find(|node| node.name == name);
        node.with_context(|| format!("there is no node {name:?}"))
    }

    /// Builds an image and gives it to every node.
    pub async fn load_image(&self, image: &Image) -> Result<()> {
        let archive = image.build(&self.dir).await?;
        try_join_all(self.nodes.iter().map(|node| node.import(&archive))).await?;
        Ok(())
    }

    /// `kubectl` or `helm`, set up for this cluster and run in its folder.
    pub fn tool(&self, name: &str) -> Result<Command> {
        Ok(self.as_admin(tool(name)?))
    }

    /// Runs kubectl with arguments that are separated by spaces.
    pub async fn kubectl(&self, arguments: &str) -> Result<String> {
        run(self.tool("kubectl")?.args(arguments.split(' ')), "").await
    }

    /// Runs trimtab's command line in the cluster's folder, with arguments that are separated by spaces.
    pub async fn trimtab(&self, arguments: &str) -> Result<String> {
        let mut command = Command::new(trimtab_binary());
        command.env_clear().args(arguments.split(' '));
        run(&mut self.as_admin(command), "").await
    }

    pub async fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let mut kubectl = self.tool("kubectl")?;
        kubectl.args(["apply", "--server-side", "--filename=-"]);
        run(&mut kubectl, &list.to_string()).await.map(drop)
    }

    /// What a reader needs after a failure, since the cluster and its logs will be gone.
    pub async fn diagnostics(&self) -> String {
        let mut text = log_tails(&self.dir);
        let logs = "logs --selector=app.kubernetes.io/name=trimtab --tail=40 --prefix --ignore-errors --request-timeout=10s";
        for arguments in [
            "get nodes,pods --all-namespaces --output=wide",
            "get events --all-namespaces --field-selector=type=Warning",
            "get podmigrations --all-namespaces --output=yaml",
            &format!("{logs} --namespace=trimtab"),
            &format!("{logs} --namespace=kube-system"),
        ] {
            let output = self.kubectl(arguments).await;
            let output = output.unwrap_or_else(|error| format!("{error}\n"));
            text += &format!("--- kubectl {arguments}\n{output}");
        }
        text
    }

    fn as_admin(&self, mut command: Command) -> Command {
        command.current_dir(&self.dir).env("HOME", &self.dir);
        command.env("TMPDIR", &self.dir);
        command.env("KUBECONFIG", self.dir.join("kubeconfig"));
        command
    }
}

async fn boot(
    namespaces: &Namespaces,
    spec: &ClusterSpec,
    number: u8,
    archives: &[PathBuf],
) -> Result<Node> {
    let name = match number {
        0 => "control-plane".to_owned(),
        worker => format!("node-{worker}"),
    };
    let cgroup = namespaces.cgroup.child(&name);
    cgroup.create()?;
    if let (CpuLimit::PinnedCore { first }, 1..) = (spec.cpu, number) {
        cgroup.pin_to_core(first + usize::from(number - 1))?;
    }
    let node = Node::boot(name, number, spec.workers + 1, &namespaces.dir, cgroup).await?;
    for archive in archives {
        node.import(archive).await?;
    }
    Ok(node)
}

fn log_tails(dir: &Path) -> String {
    let entries = fs::read_dir(dir.join("log"))
        .into_iter()
        .flatten()
        .flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    let mut text = String::new();
    for path in paths {
        let log = fs::read_to_string(&path).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(QUOTED_LOG_LINES)..].join("\n");
        text += &format!("--- {}\n{tail}\n", path.display());
    }
    text
}
