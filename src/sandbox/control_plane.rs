//! etcd, kube-apiserver and kube-controller-manager.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use axum::http::Request;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::json;

use super::port::Port;
use super::process::Process;
use super::scratch::{ScratchDir, write_file};
use super::tls::{Identity, random_token};
use super::{audit, tools};

/// Without the node lifecycle controller, nodes stay Ready and need no heartbeat.
const CONTROLLERS: &[&str] = &[
    "clusterrole-aggregation",
    "daemonset",
    "deployment",
    "disruption",
    "endpointslice",
    "garbagecollector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "podgc",
    "pv-protection",
    "pvc-protection",
    "replicaset",
    "replicationcontroller",
    "resourcequota",
    "serviceaccount",
    "statefulset",
];

pub(super) struct ControlPlane {
    controller_manager: Process,
    api_server: Process,
    _etcd: Process,
    api_port: Port,
    /// The flags are kept to restart the API server.
    api_flags: Vec<String>,
    kubeconfig: PathBuf,
    client_config: Config,
    client: Client,
}

impl ControlPlane {
    /// Returns when the API server is ready. The controllers are still starting.
    pub async fn start(
        scratch: &ScratchDir,
        identity: &Identity,
        extra_flags: &[&str],
    ) -> Result<Self> {
        let folder = scratch.path();
        let token = random_token()?;

        let (etcd, etcd_addr) = spawn_etcd(folder)?;
        etcd.wait_ready(async || {
            // The API server backs off for a second if its first connection is refused.
            tokio::net::TcpStream::connect(etcd_addr).await?;
            Ok(true)
        })
        .await?;

        let api_port = Port::reserve()?;
        let mut api_flags = api_server_flags(folder, identity, api_port.addr(), etcd_addr, &token)?;
        api_flags.extend(extra_flags.iter().map(|&flag| flag.to_owned()));
        let kubeconfig = write_kubeconfig(folder, identity, api_port.addr(), &token)?;
        let mut client_config = Config::from_custom_kubeconfig(
            Kubeconfig::read_from(&kubeconfig)?,
            &KubeConfigOptions::default(),
        )
        .await?;
        client_config.proxy_url = None;
        client_config.default_retry = false;
        let client = Client::try_from(client_config.clone())?;

        let api_server = start_api_server(folder, &api_flags, &client).await?;

        Ok(Self {
            controller_manager: spawn_controller_manager(folder, &kubeconfig, CONTROLLERS)?,
            api_server,
            _etcd: etcd,
            api_port,
            api_flags,
            kubeconfig,
            client_config,
            client,
        })
    }

    /// Admission refuses pods until a controller has made their service account.
    pub async fn wait_for_controllers(&self) -> Result<()> {
        let accounts = Api::<ServiceAccount>::default_namespaced(self.client());
        self.controller_manager
            .wait_ready(async || Ok(accounts.get_opt("default").await?.is_some()))
            .await
    }

    pub fn kill_api_server(&mut self) {
        self.api_server.kill();
    }

    pub async fn restart_api_server(&mut self, folder: &Path) -> Result<()> {
        self.kill_api_server();
        self.api_server = start_api_server(folder, &self.api_flags, &self.client).await?;
        Ok(())
    }

    pub fn api_addr(&self) -> SocketAddr {
        self.api_port.addr()
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn client_config(&self) -> Config {
        self.client_config.clone()
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }
}

fn spawn_etcd(folder: &Path) -> Result<(Process, SocketAddr)> {
    let (clients, peers) = (Port::reserve()?, Port::reserve()?);
    let addr = clients.addr();
    let mut command = tools::command("etcd")?;
    command.args([
        format!("--data-dir={}", folder.join("etcd").display()),
        format!("--listen-client-urls=http://{addr}"),
        format!("--advertise-client-urls=http://{addr}"),
        format!("--listen-peer-urls=http://{}", peers.addr()),
        format!("--initial-advertise-peer-urls=http://{}", peers.addr()),
        format!("--initial-cluster=default=http://{}", peers.addr()),
    ]);
    command.args([
        "--unsafe-no-fsync",
        // A single etcd member still waits for an election before it serves.
        "--heartbeat-interval=20",
        "--election-timeout=100",
    ]);
    if cfg!(target_arch = "aarch64") {
        // Before 3.5, etcd refuses to start on Arm without this.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    let process = Process::spawn("etcd", command, folder, vec![clients, peers])?;
    Ok((process, addr))
}

async fn start_api_server(folder: &Path, flags: &[String], client: &Client) -> Result<Process> {
    let mut command = tools::command("kube-apiserver")?;
    command.args(flags);
    let process = Process::spawn("kube-apiserver", command, folder, Vec::new())?;
    let namespaces = Api::<Namespace>::all(client.clone());
    process
        .wait_ready(async || {
            client
                .request_text(Request::get("/readyz").body(Vec::new())?)
                .await?;
            namespaces.get("kube-system").await?;
            Ok(true)
        })
        .await?;
    Ok(process)
}

fn api_server_flags(
    folder: &Path,
    identity: &Identity,
    addr: SocketAddr,
    etcd: SocketAddr,
    token: &str,
) -> Result<Vec<String>> {
    let users = format!("{token},admin,admin,system:masters\n{}", audit::user(token));
    let tokens = write_file(folder, "tokens.csv", &users)?;
    let (public_key, signing_key) = (identity.cert_file.display(), identity.key_file.display());
    let mut flags = Vec::from(identity.serving_flags(addr.port()));
    flags.extend(audit::flags(folder)?);
    flags.extend([
        format!("--etcd-servers=http://{etcd}"),
        format!("--token-auth-file={}", tokens.display()),
        format!("--service-account-issuer=https://{addr}"),
        format!("--service-account-key-file={public_key}"),
        format!("--service-account-signing-key-file={signing_key}"),
    ]);
    flags.extend(
        [
            "--authorization-mode=RBAC",
            "--advertise-address=127.0.0.1",
            // Endpoints may not be on loopback.
            "--endpoint-reconciler-type=none",
            // These two keep a webhook call or `kubectl logs` from leaving the machine.
            "--service-cluster-ip-range=127.255.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            // This admission plugin taints new nodes as not ready, and no controller here would
            // remove the taint.
            "--disable-admission-plugins=TaintNodesByCondition",
            "--allow-privileged",
        ]
        .map(String::from),
    );
    Ok(flags)
}

pub(super) fn spawn_controller_manager(
    folder: &Path,
    kubeconfig: &Path,
    controllers: &[&str],
) -> Result<Process> {
    let mut command = tools::command("kube-controller-manager")?;
    command.arg("--kubeconfig").arg(kubeconfig).args([
        &format!("--controllers={}", controllers.join(",")),
        "--horizontal-pod-autoscaler-sync-period=1s",
        // The default is a system folder, which it would create.
        &format!(
            "--flex-volume-plugin-dir={}/volume-plugins",
            folder.display()
        ),
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=5000",
        "--kube-api-burst=5000",
    ]);
    Process::spawn("kube-controller-manager", command, folder, Vec::new())
}

fn write_kubeconfig(
    folder: &Path,
    identity: &Identity,
    server: SocketAddr,
    token: &str,
) -> Result<PathBuf> {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": {
            "server": format!("https://{server}"),
            "certificate-authority": identity.ca_file,
        }}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {
            "cluster": "sandbox",
            "user": "admin",
            "namespace": "default",
        }}],
    });
    write_file(folder, "kubeconfig", &format!("{kubeconfig:#}"))
}
