//! `trimtab doctor`'s findings: the running server's own, or else those of a look at the cluster from here.

use std::time::Duration;

use anyhow::Result;
use kube::Client;
use reqwest::Url;
use tokio::task::JoinSet;

use super::client;
use super::dependants;
use super::doctor;
use super::doctor::Report;
use super::finding::{Check, Finding, Severity};
use super::setup::Setup;
use crate::live::index::{self, Index};
use crate::live::runtime::error::describe;
use crate::live::sources::Sources;
use crate::live::{models, rebalancer};

/// How long a look from here waits for its watches and its first sample.
const TIMEOUT: Duration = Duration::from_secs(15);

pub async fn diagnose(
    client: Client,
    url: Option<&Url>,
    local: LocalCheck,
) -> Result<Vec<Finding>> {
    let api = doctor::kubernetes_version(&client).await;
    if api.verdict == Severity::Fail {
        return Ok(vec![api]);
    }
    let asked = async {
        anyhow::Ok(serde_json::from_str::<Report>(
            &client::ask(&client, url, "/doctor")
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

            (
                check.fail(describe(&*cause), remedy),
                local.run(&client).await?,
            )
        }
    };
    let dependants = dependants::check(&client, &report.second_scheduler.unwrap_or_default()).await;
    Ok([server]
        .into_iter()
        .chain(report.findings)
        .chain(dependants)
        .collect())
}

/// What the cluster is checked against while no server answers.
pub struct LocalCheck {
    pub setup: Setup,
    pub index: index::Settings,
    /// Its error matters only if the check is made.
    pub sources: Result<Sources>,
    pub model: models::Settings,
}

impl LocalCheck {
    async fn run(self, client: &Client) -> Result<Report> {
        let mut sources = self.sources?;
        sources.usage.backfill = Duration::ZERO;
        let mut tasks = JoinSet::new();
        let index = Index::new(self.index);
        index.watch_cluster(&mut tasks, client);
        index.watch_own_objects(&mut tasks, client);
        if self.setup.rebalancer != rebalancer::Mode::Off {
            index.watch_catalog(&mut tasks, client);
        }
        sources.clone().start(&mut tasks, client, &index);
        // The findings say what is still missing after that.
        _ = tokio::time::timeout(TIMEOUT, index.readiness.until_ready()).await;
        let model = models::check_placement(&self.model);
        Ok(doctor::examine(&index, &sources, client, &self.setup, &model).await)
    }
}
