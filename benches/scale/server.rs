//! The `trimtab serve` under test, and what can be read from outside it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use trimtab::sandbox::{Port, wait_until};

pub const POLLS: &str = r#"trimtab_polls_total{subject="usage",outcome="ok"}"#;

pub const PLANS: &str = "trimtab_plan_duration_seconds_count";
const TIMEOUT: Duration = Duration::from_secs(600);

/// These go into trimtab's config as they are.
#[derive(clap::Args)]
pub struct Settings {
    #[arg(long, default_value = "onnx-runtime")]
    engine: String,
    #[arg(long, default_value = "balance")]
    objective: String,
    /// The usage source: metrics-api or prometheus
    #[arg(long, default_value = "metrics-api")]
    source: String,
    /// How much history to read from Prometheus
    #[arg(long, default_value = "24h")]
    backfill: String,
}

pub struct Server {
    process: Child,
    folder: TempDir,
    pub extender: Port,
    admin: Port,
    http: reqwest::Client,
}

impl Server {
    /// It polls and plans about three times as often as it does by default.
    pub fn start(binary: &Path, api: SocketAddr, settings: &Settings) -> Result<Self> {
        let (folder, extender, admin) = (TempDir::new()?, Port::reserve()?, Port::reserve()?);
        let config = json!({
            "extender": {"listen": extender.addr()},
            "admin": {"listen": admin.addr()},
            "model": {"engine": settings.engine},
            "objective": settings.objective,
            "usage": {"interval": "5s", "source": settings.source, "backfill": settings.backfill},
            "prometheus": {"url": (settings.source == "prometheus").then(|| format!("http://{api}/prometheus"))},
            "rebalancer": {"interval": "3s", "sustain": "0s", "cooldown": "1s"},
        });
        let kubeconfig = json!({
            "current-context": "generated",
            "clusters": [{"name": "generated", "cluster": {"server": format!("http://{api}")}}],
            "users": [{"name": "anyone", "user": {}}],
            "contexts": [{"name": "generated", "context": {"cluster": "generated", "user": "anyone"}}],
        });
        let file = |name| folder.path().join(name);
        fs::write(file("config"), config.to_string())?;
        fs::write(file("kubeconfig"), kubeconfig.to_string())?;
        let process = Command::new(binary)
            .args(["serve", "--config"])
            .arg(file("config"))
            .env("KUBECONFIG", file("kubeconfig"))
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .stderr(File::create(file("log"))?)
            .kill_on_drop(true)
            .spawn()?;
        let http = reqwest::Client::builder().no_proxy().build()?;
        Ok(Self {
            process,
            folder,
            extender,
            admin,
            http,
        })
    }

    /// Series by their exact names and labels, all from one scrape. One that is absent is 0.
    pub async fn metrics<const N: usize>(&self, series: [&str; N]) -> Result<[f64; N]> {
        let url = format!("http://{}/metrics", self.admin.addr());
        let text = self
            .http
            .get(url)
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?;
        let value = |name| {
            text.lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
        };
        Ok(series.map(|name| value(name).unwrap_or(0.0)))
    }

    /// trimtab carries on without its history, or without the pods' usage, and would then need less memory.
    pub async fn ensure_no_poll_failed(&self) -> Result<()> {
        for subject in ["backfill", "usage", "pod_usage"] {
            let series = format!(r#"trimtab_polls_total{{subject="{subject}",outcome="failed"}}"#);
            ensure!(
                self.metrics([&series]).await? == [0.0],
                "a poll of {subject} failed"
            );
        }
        Ok(())
    }

    pub async fn wait_for(&self, series: &str, wanted: impl Fn(f64) -> bool) -> Result<()> {
        let description = format!("{series} has the value wanted");
        let reached = wait_until(&description, TIMEOUT, async || {
            if self.mebibytes("VmRSS").is_err() {
                return Ok(true);
            }
            let [value] = self.metrics([series]).await?;
            ensure!(wanted(value), "it is {value}");
            Ok(true)
        });
        let log = || fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        reached
            .await
            .and_then(|()| self.mebibytes("VmRSS").map(drop))
            .with_context(log)
    }

    /// Reads a memory field: `VmRSS` is the current resident set size, and `VmHWM` is its peak.
    pub fn mebibytes(&self, field: &str) -> Result<f64> {
        let id = self.process.id().context("trimtab has stopped")?;
        let status = fs::read_to_string(format!("/proc/{id}/status"))?;
        let amount = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(amount.context("trimtab has stopped")?.parse::<f64>()? / 1024.0)
    }
}
