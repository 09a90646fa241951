//! A node's namespaces and file system, and its container runtime.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::json;
use tokio::process::{Child, Command};

use super::cgroups::Cgroup;
use super::images::Image;
use super::network;
use super::paths::{script, tools};
use super::process::{eventually, run, spawn};

const CONTAINERD_CONFIG: &str = r#"
version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = 'PAUSE_IMAGE'
[plugins.'io.containerd.cri.v1.runtime']
# Lowering a score takes CAP_SYS_RESOURCE, and would put the machine's own processes at risk.
restrict_oom_score_adj = true
# Profiles are machine-wide.
disable_apparmor = true
"#;

pub struct Node {
    pub name: String,
    pub(super) number: u8,
    pub(super) cgroup: Cgroup,
    cluster_dir: PathBuf,
    /// The `unshare` that holds the node's namespaces, and whose death ends them.
    unshare: Mutex<Child>,
    pid: u32,
}

impl Node {
    /// The CPU time that all of its pods have had, from the kernel itself.
    pub fn pods_cpu_time(&self) -> Result<Duration> {
        self.cgroup.child("kubepods").cpu_time()
    }

    /// Returns once the node has its network and containerd answers.
    pub(super) async fn boot(
        name: String,
        number: u8,
        nodes: u8,
        cluster_dir: &Path,
        cgroup: Cgroup,
    ) -> Result<Self> {
        let dir = cluster_dir.join(&name);
        fs::create_dir(&dir)?;
        cgroup.child("system").create()?;
        let mut command = cgroup.command();
        command.args(["unshare", "--kill-child", "--pid", "--mount", "--net"]);
        command.args(["--uts", "--ipc", "--cgroup"]);
        command.arg(script("boot-node.sh")).arg(&name);
        command
            .arg(tools("nodes/rootfs")?)
            .args(cgroup.hierarchies());
        let unshare = spawn(command.current_dir(dir), cluster_dir, &name)?;
        let node = Self {
            name,
            number,
            cgroup,
            cluster_dir: cluster_dir.to_owned(),
            pid: unshare.id().context("unshare has ended")?,
            unshare: Mutex::new(unshare),
        };
        let exit = eventually("the node has booted", async || {
            let exit = node.unshare.lock().try_wait()?;
            ensure!(exit.is_some() || node.path("/run/node-booted").exists());
            Ok(exit)
        })
        .await?;
        ensure!(exit.is_none(), "{} did not boot", node.name);

        network::plug_in(number, node.pid).await?;
        let setup = network::node_setup(number, nodes)?;
        run(node.command("ip").args(["-batch", "-"]), &setup).await?;
        run(
            node.command("iptables")
                .args(network::REFUSE_UNKNOWN_SERVICES),
            "",
        )
        .await?;
        let ca = fs::read_to_string(cluster_dir.join("ca.crt"))?;
        node.write("/etc/ssl/certs/ca-certificates.crt", &ca)?;
        node.start_containerd().await?;
        Ok(node)
    }

    /// A program of the node's file system, to run inside the node.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.cgroup.child("system").command();
        command.args(["nsenter", &format!("--target={}", self.pid)]);
        command.arg(format!("--pid=/proc/{}/ns/pid_for_children", self.pid));
        command.args(["--mount", "--net", "--uts", "--ipc", "--cgroup", program]);
        command
    }

    /// Writes a file of the node's file system.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.path(path);
        fs::create_dir_all(path.parent().context("the path has no folder")?)?;
        fs::write(&path, text).with_context(|| format!("writing {}", path.display()))
    }

    /// Cuts the power. The link goes first, so that no peer sees its connections close.
    pub async fn power_off(&self) -> Result<()> {
        network::unplug(self.number).await?;
        Ok(self.unshare.lock().start_kill()?)
    }

    pub(super) async fn import(&self, archive: &Path) -> Result<()> {
        let mut ctr = self.command("ctr");
        ctr.args(["--namespace=k8s.io", "images", "import", "--local", "-"]);
        let output = ctr.stdin(File::open(archive)?).output().await?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "importing {archive:?}: {stderr}");
        Ok(())
    }

    pub(super) fn start_daemon(&self, program: &str, flags: &[&str]) -> Result<()> {
        let log = format!("{}.{program}", self.name);
        spawn(self.command(program).args(flags), &self.cluster_dir, &log).map(drop)
    }

    async fn start_containerd(&self) -> Result<()> {
        let cni = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{
            "type": "bridge",
            "isDefaultGateway": true,
            "hairpinMode": true,
            "ipam": {"type": "host-local", "subnet": network::pod_cidr(self.number)},
        }]});
        self.write("/etc/cni/net.d/pods.conflist", &cni.to_string())?;
        let config = CONTAINERD_CONFIG.replace("PAUSE_IMAGE", Image::WORKLOAD);
        self.write("/etc/containerd/config.toml", &config)?;
        // Without these, CRIU refuses a process that has a connection, as during a probe.
        self.write("/etc/criu/runc.conf", "tcp-close\nskip-in-flight\n")?;
        self.run_containerd().await
    }

    /// Its containers go on, as they do through an upgrade.
    pub async fn restart_containerd(&self) -> Result<()> {
        let script = r#"for process in /proc/[0-9]*; do
            if [[ $(<"$process/comm") == containerd ]]; then kill -9 "${process#/proc/}"; fi
        done; rm /run/containerd/containerd.sock"#;
        run(self.command("bash").args(["-c", script]), "").await?;
        self.run_containerd().await
    }

    async fn run_containerd(&self) -> Result<()> {
        self.start_daemon("containerd", &[])?;
        eventually("containerd answers", async || {
            ensure!(self.path("/run/containerd/containerd.sock").exists());
            run(self.command("ctr").arg("version"), "").await.map(drop)
        })
        .await
    }

    /// Where a file of the node's file system is, as seen from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid).into()
    }
}
