//! `trimtab doctor`'s findings: the running server's own, or else those of a look at the cluster from here.

use std::time::Duration;

use anyhow::Result;
use kube::Client;
use reqwest::Url;

use super::config::Config;
use super::insight::dependants;
use super::insight::doctor::{self, Report};
use super::insight::finding::{Check, Finding, Verdict};
use super::remote;
use super::sources::Sources;

/// How long a look from here waits for its watches and its first sample.
const PATIENCE: Duration = Duration::from_secs(15);

/// `config` counts only if no server answers.
pub async fn diagnose(
    client: Client,
    url: Option<&Url>,
    mut config: Config,
) -> Result<Vec<Finding>> {
    let api = doctor::kubernetes_version(&client).await;
    if api.verdict == Verdict::Fail {
        return Ok(vec![api]);
    }
    let asked = async {
        anyhow::Ok(serde_json::from_str::<Report>(
            &remote::ask(&client, url, "/doctor")
                .await?
                .map_err(anyhow::Error::msg)?,
        )?)
    };
    let check = Check("server");
    let (server, report) = match asked.await {
        Ok(report) if report.version == env!("CARGO_PKG_VERSION") => (
            check.ok(format!(
                "trimtab {} answers; these are its findings",
                report.version
            )),
            report,
        ),
        Ok(report) => (
            check.warn(
                format!(
                    "it runs trimtab {}, and this is {}",
                    report.version,
                    env!("CARGO_PKG_VERSION")
                ),
                "use the same version for both",
            ),
            report,
        ),
        Err(cause) => {
            let remedy = "if it is not installed, see docs/install.md; meanwhile the checks below use your own account and --config";
            config.usage.backfill = Duration::ZERO;
            (
                check.fail(format!("{cause:#}"), remedy),
                look_from_here(&client, &config).await?,
            )
        }
    };
    let dependants = dependants::check(&client, &report.second_scheduler.unwrap_or_default()).await;
    Ok([server]
        .into_iter()
        .chain(report.findings)
        .chain([dependants])
        .collect())
}

async fn look_from_here(client: &Client, config: &Config) -> Result<Report> {
    let mut sources = Sources::watch(client.clone(), config);
    sources.poll(config, config.prometheus()?.as_ref());
    let deadline = tokio::time::Instant::now() + PATIENCE;
    while !sources.state.waiting_for().is_empty() && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(doctor::examine(&sources.state, client, config, &config.model.load().1).await)
}
