//! etcd, the API server and the controller manager, which run beside the test and not in pods.

use std::fs;
use std::path::Path;

use anyhow::Result;
use axum::http::Request;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::network::{API_SERVICE_IP, HARNESS_IP, SERVICE_CIDR};
use super::pki::Ca;
use super::process::{eventually, spawn, tool};

/// Writes `admin.pem` and `kubeconfig` to `dir`, and returns once the API server is ready.
pub async fn start(dir: &Path, ca: &Ca, controller_flags: &[&str]) -> Result<Client> {
    let hosts = [HARNESS_IP.to_string(), API_SERVICE_IP.to_owned()];
    let account_key = rcgen::KeyPair::generate()?;
    for (file, text) in [
        (
            "apiserver.pem",
            ca.issue("kube-apiserver", "servers", &hosts)?,
        ),
        ("admin.pem", ca.issue("admin", "system:masters", &[])?),
        ("kubeconfig", ca.kubeconfig("admin", "system:masters")?),
        ("sa.key", account_key.serialize_pem()),
        ("sa.pub", account_key.public_key_pem()),
    ] {
        fs::write(dir.join(file), text)?;
    }
    let start = |name: &str, flags: &[&str]| {
        spawn(tool(name)?.current_dir(dir).args(flags), dir, name).map(drop)
    };

    // The network namespace is ours alone, so every program keeps its usual port.
    start(
        "etcd",
        &[
            "--data-dir=etcd",
            "--listen-client-urls=http://127.0.0.1:2379",
            "--advertise-client-urls=http://127.0.0.1:2379",
            "--unsafe-no-fsync",
        ],
    )?;
    start(
        "kube-apiserver",
        &[
            "--etcd-servers=http://127.0.0.1:2379",
            &format!("--advertise-address={HARNESS_IP}"),
            &format!("--service-cluster-ip-range={SERVICE_CIDR}"),
            "--tls-cert-file=apiserver.pem",
            "--tls-private-key-file=apiserver.pem",
            "--client-ca-file=ca.crt",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            "--kubelet-certificate-authority=ca.crt",
            "--kubelet-client-certificate=admin.pem",
            "--kubelet-client-key=admin.pem",
            "--kubelet-preferred-address-types=InternalIP",
            // kube-scheduler looks these two up when it starts.
            "--requestheader-client-ca-file=ca.crt",
            "--requestheader-allowed-names=front-proxy-client",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=sa.pub",
            "--service-account-signing-key-file=sa.key",
        ],
    )?;
    let client = connect(dir).await?;
    eventually("the API server is ready", async || {
        let request = Request::get("/readyz").body(Vec::new())?;
        Ok(client.request_text(request).await?)
    })
    .await?;
    let flags = [
        "--kubeconfig=kubeconfig",
        "--root-ca-file=ca.crt",
        "--service-account-private-key-file=sa.key",
        "--leader-elect=false",
        "--secure-port=0",
        // The default is a system folder, which it would create.
        "--flex-volume-plugin-dir=volume-plugins",
        // A lost node is noticed in half the usual time.
        "--node-monitor-grace-period=25s",
    ];
    start(
        "kube-controller-manager",
        &[&flags, controller_flags].concat(),
    )?;
    Ok(client)
}

async fn connect(dir: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(dir.join("kubeconfig"))?;
    let options = KubeConfigOptions::default();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
