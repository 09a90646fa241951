//! `trimtab doctor`'s findings: the running server's own, or else those of a look at the cluster from here.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use reqwest::Url;
use serde::de::DeserializeOwned;

use super::config::Config;
use super::convert::{self, text};
use super::insight::doctor::{self, Report};
use super::insight::finding::{Check, Finding, Verdict};
use super::sources::Sources;
use super::state::now;
use super::{remote, second_scheduler, within_deadline};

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
    let dependants = dependants(&client, &report.second_scheduler.unwrap_or_default()).await;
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

/// What would be left Pending without the second scheduler.
async fn dependants(client: &Client, scheduler: &second_scheduler::Settings) -> Finding {
    let (check, name) = (Check("workloads"), &*scheduler.name);
    let search = async {
        let found = tokio::try_join!(
            naming::<Deployment>(client, name, "", |each| each
                .spec
                .as_ref()?
                .template
                .spec
                .as_ref()),
            naming::<StatefulSet>(client, name, "", |each| each
                .spec
                .as_ref()?
                .template
                .spec
                .as_ref()),
            naming::<DaemonSet>(client, name, "", |each| each
                .spec
                .as_ref()?
                .template
                .spec
                .as_ref()),
            naming::<Job>(client, name, "", |each| each
                .spec
                .as_ref()
                .filter(|_| !has_finished(each))?
                .template
                .spec
                .as_ref()),
            naming::<CronJob>(client, name, "", |each| each
                .spec
                .as_ref()?
                .job_template
                .spec
                .as_ref()?
                .template
                .spec
                .as_ref()),
            naming::<Pod>(client, name, "spec.nodeName=", |each| each.spec.as_ref()),
        )?;
        let lease = Api::<Lease>::namespaced(client.clone(), &scheduler.lease_namespace)
            .get_opt(&scheduler.lease_name)
            .await?;
        Ok((
            <[_; 6]>::from(found).concat(),
            lease
                .as_ref()
                .and_then(second_scheduler::expiry)
                .is_some_and(|until| now() < until),
        ))
    };
    match within_deadline(search).await {
        Ok((found, _)) if found.is_empty() => check.ok(format!("none names the scheduler {name}")),
        Ok((found, true)) => check.ok(format!("these name the scheduler {name}: {}", found.join(", "))),
        Ok((found, false)) => check.fail(
            format!("these name the scheduler {name}, which is not running: {}", found.join(", ")),
            "start that scheduler; or remove schedulerName from their templates, and create bare pods anew without it",
        ),
        Err(cause) => check.warn(format!("cannot list them: {cause:#}"), "run this with an account that may list workloads in all namespaces"),
    }
}

fn has_finished(job: &Job) -> bool {
    let mut conditions = job
        .status
        .iter()
        .flat_map(|status| convert::list(&status.conditions));
    conditions.any(|condition| {
        matches!(condition.type_.as_str(), "Complete" | "Failed") && condition.status == "True"
    })
}

async fn naming<K>(
    client: &Client,
    scheduler: &str,
    fields: &str,
    pod_spec: fn(&K) -> Option<&PodSpec>,
) -> Result<Vec<String>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let all = Api::<K>::all(client.clone())
        .list(&ListParams::default().fields(fields))
        .await?;
    let named = all
        .iter()
        .filter(|each| pod_spec(each).is_some_and(|spec| text(&spec.scheduler_name) == scheduler));
    Ok(named
        .map(|each| format!("{} {}", K::kind(&()), convert::object_name(each.meta())))
        .collect())
}
