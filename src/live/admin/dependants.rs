//! The workloads that would be left Pending without the second scheduler.

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;

use super::finding::{Check, Finding};
use crate::live::index::second_scheduler;
use crate::live::index::second_scheduler::Settings;
use crate::live::runtime::clock::now;
use crate::live::runtime::object;
use crate::live::runtime::object::list;
use crate::live::runtime::object::text;
use crate::live::runtime::readable::Readable;
use crate::live::runtime::within_deadline;

pub async fn check(client: &Client, scheduler: &Settings) -> Finding {
    let (check, name) = (Check("workloads"), &*scheduler.name);
    let search = async { Ok((find(client, name).await?, runs(client, scheduler).await?)) };
    match within_deadline(search).await {
        Ok((found, _)) if found.is_empty() => check.ok(format!("none names the scheduler {name}")),
        Ok((found, true)) => check.ok(format!("these name the scheduler {name}: {found}")),
        Ok((found, false)) => check.fail(
            format!("these name the scheduler {name}, which is not running: {found}"),
            "start that scheduler; or remove schedulerName from their templates, \
             and create bare pods anew without it",
        ),
        Err(cause) => check.warn(
            format!("cannot list them: {cause:#}"),
            "run this with an account that may list workloads in all namespaces",
        ),
    }
}

/// The kind and name of each, separated by commas.
async fn find(client: &Client, name: &str) -> Result<String> {
    let deployments = naming::<Deployment>(client, name, "", |each| {
        each.spec.as_ref()?.template.spec.as_ref()
    });
    let stateful_sets = naming::<StatefulSet>(client, name, "", |each| {
        each.spec.as_ref()?.template.spec.as_ref()
    });
    let daemon_sets = naming::<DaemonSet>(client, name, "", |each| {
        each.spec.as_ref()?.template.spec.as_ref()
    });
    let jobs = naming::<Job>(client, name, "", |each| {
        let job = each.spec.as_ref().filter(|_| !has_finished(each))?;
        job.template.spec.as_ref()
    });
    let cron_jobs = naming::<CronJob>(client, name, "", |each| {
        let job = each.spec.as_ref()?.job_template.spec.as_ref()?;
        job.template.spec.as_ref()
    });
    let pending = naming::<Pod>(client, name, "spec.nodeName=", |each| each.spec.as_ref());
    let found = tokio::try_join!(
        deployments,
        stateful_sets,
        daemon_sets,
        jobs,
        cron_jobs,
        pending
    )?;
    Ok(<[_; 6]>::from(found).concat().join(", "))
}

async fn runs(client: &Client, scheduler: &Settings) -> Result<bool> {
    let leases = Api::<Lease>::namespaced(client.clone(), &scheduler.lease_namespace);
    let lease = leases.get_opt(&scheduler.lease_name).await?;
    let until = lease.as_ref().and_then(second_scheduler::expiry);
    Ok(until.is_some_and(|until| now() < until))
}

fn has_finished(job: &Job) -> bool {
    let mut conditions = job
        .status
        .iter()
        .flat_map(|status| list(&status.conditions));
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
    let all = Api::<Readable<K>>::all(client.clone())
        .list(&ListParams::default().fields(fields))
        .await?;
    let describe = |each: Readable<K>| {
        let name = format!("{} {}", K::kind(&()), object::object_name(each.meta()));
        match each.0 {
            Ok(each) => (text(&pod_spec(&each)?.scheduler_name) == scheduler).then_some(name),
            Err(_) => Some(format!("perhaps {name}, which cannot be read")),
        }
    };
    Ok(all.into_iter().filter_map(describe).collect())
}
