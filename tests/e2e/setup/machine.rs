//! A pretend machine with only the basic utilities, and a download host on loopback.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use axum::Router;
use axum::http::{StatusCode, Uri};
use tempfile::TempDir;
use tokio::net::TcpListener;
use trimtab::sandbox::find_program;

/// All that the script finds on its `PATH`: no package manager, and none of the tools.
const UTILITIES: &str = "bash chmod curl dirname flock gzip ln mkdir mv readlink realpath rm \
                         sha256sum sort tail tar uname wget";
pub const KUBERNETES: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
];
const ARM: bool = cfg!(target_arch = "aarch64");
pub const ARCH: &str = if ARM { "arm64" } else { "amd64" };
const ORT_ARCH: &str = if ARM { "aarch64" } else { "x64" };
pub const ETCD_RELEASE: &str = "etcd-io/etcd/releases/download/v3.6.8";

pub struct Machine {
    home: TempDir,
    url: String,
    requests: Arc<AtomicUsize>,
    pub env: Vec<(&'static str, String)>,
}

impl Machine {
    /// A bare machine, and a host that has every release in its maker's layout.
    pub async fn new() -> Result<Self> {
        let home = tempfile::Builder::new().prefix("set up ").tempdir()?;
        let requests = Arc::new(AtomicUsize::new(0));
        let (site, counter) = (home.path().join("site"), requests.clone());
        let files = Router::new().fallback(async move |uri: Uri| {
            counter.fetch_add(1, Ordering::Relaxed);
            fs::read(site.join(&uri.path()[1..])).map_err(|_| StatusCode::NOT_FOUND)
        });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, files).into_future());

        let mut machine = Self {
            home,
            url,
            requests,
            env: Vec::new(),
        };
        fs::create_dir(machine.path("path"))?;
        for utility in UTILITIES.split_whitespace() {
            if let Ok(program) = find_program(utility) {
                symlink(program, machine.path("path").join(utility))?;
            }
        }
        machine.publish_releases()?;
        Ok(machine)
    }

    fn publish_releases(&mut self) -> Result<()> {
        for name in KUBERNETES.into_iter().chain(["kubeadm"]) {
            let file = self.path(&format!("site/release/v1.34.3/bin/linux/{ARCH}/{name}"));
            write_program(&file, "echo Kubernetes v1.34.3")?;
            fs::write(file.with_extension("sha256"), sha256(&file)?)?;
        }
        let etcd = format!("etcd-v3.6.8-linux-{ARCH}");
        let prometheus = format!("prometheus-2.34.0.linux-{ARCH}");
        let prometheus_release = "prometheus/prometheus/releases/download/v2.34.0";
        write_program(
            &self.path(&format!("unpacked/{prometheus}/promtool")),
            "echo promtool 2.34.0",
        )?;
        for (name, version, release, folder, list) in [
            ("etcd", "3.6.8", ETCD_RELEASE, etcd, "SHA256SUMS"),
            (
                "prometheus",
                "2.34.0",
                prometheus_release,
                prometheus,
                "sha256sums.txt",
            ),
        ] {
            let archive = format!("{folder}.tar.gz");
            let sum =
                self.publish_archive(release, &archive, &format!("{folder}/{name}"), version)?;
            let sums = format!("{}  other.zip\n{sum}  {archive}\n", "0".repeat(64));
            fs::write(self.path(&format!("site/{release}/{list}")), sums)?;
        }
        let helm = format!("helm-v4.2.0-linux-{ARCH}.tar.gz");
        let sum = self.publish_archive(".", &helm, &format!("linux-{ARCH}/helm"), "4.2.0")?;
        fs::write(
            self.path(&format!("site/{helm}.sha256sum")),
            format!("{sum}  {helm}\n"),
        )?;
        let folder = format!("onnxruntime-linux-{ORT_ARCH}-1.24.2");
        let sum = self.publish_archive(
            "microsoft/onnxruntime/releases/download/v1.24.2",
            &format!("{folder}.tgz"),
            &format!("{folder}/lib/libonnxruntime.so.1.24.2"),
            "1.24.2",
        )?;
        self.env.push(("TRIMTAB_ORT_SHA256", sum));
        Ok(())
    }

    /// Gives the archive's checksum.
    pub fn publish_archive(
        &self,
        release: &str,
        name: &str,
        member: &str,
        version: &str,
    ) -> Result<String> {
        let (unpacked, release) = (self.path("unpacked"), self.path("site").join(release));
        write_program(&unpacked.join(member), &format!("echo version {version}"))?;
        fs::create_dir_all(&release)?;
        let archive = release.join(name);
        let mut tar = Command::new("tar");
        tar.current_dir(unpacked)
            .arg("-czf")
            .arg(&archive)
            .arg(member.split('/').next().unwrap());
        ensure!(tar.status()?.success(), "tar failed");
        sha256(&archive)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub fn tool(&self, relative: &str) -> PathBuf {
        self.path("my tools").join(relative)
    }

    pub fn installed_programs(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.tool("bin"))? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort();
        Ok(names)
    }

    pub fn take_request_count(&self) -> usize {
        self.requests.swap(0, Ordering::Relaxed)
    }

    /// On failure, the error is what the script printed.
    pub async fn setup(&self, args: &[&str]) -> Result<()> {
        let output =
            tokio::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/setup"))
                .args(args)
                .current_dir(self.home.path())
                .env_clear()
                .env("HOME", self.home.path())
                .env("PATH", self.path("path"))
                .env("TRIMTAB_TOOLS", "my tools")
                .env("TRIMTAB_KUBERNETES_URL", &self.url)
                .env("TRIMTAB_GITHUB_URL", &self.url)
                .env("TRIMTAB_HELM_URL", &self.url)
                .envs(self.env.iter().cloned())
                .output()
                .await?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{stderr}");
        Ok(())
    }

    /// What the script prints as it fails.
    pub async fn refusal(&self, args: &[&str]) -> String {
        self.setup(args).await.unwrap_err().to_string()
    }
}

pub fn write_program(file: &Path, script: &str) -> Result<()> {
    fs::create_dir_all(file.with_file_name(""))?;
    // Written by a child: a file that this process holds open while another test forks cannot run.
    let mut writer = Command::new("sh");
    writer.args([
        "-c",
        r#"printf '#!/bin/sh\n%s\n' "$1" > "$2""#,
        "sh",
        script,
    ]);
    ensure!(
        writer.arg(file).status()?.success(),
        "cannot write {file:?}"
    );
    Ok(fs::set_permissions(file, Permissions::from_mode(0o755))?)
}

fn sha256(file: &Path) -> Result<String> {
    let output = Command::new("sha256sum").arg(file).output()?;
    Ok(String::from_utf8(output.stdout)?.chars().take(64).collect())
}
