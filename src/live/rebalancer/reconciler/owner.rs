//! Whether a moved pod's owner has gone away or finished, so that no replacement is due.

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde_json::Value;

use super::recreate;
use crate::cluster::{ObjectName, WorkloadKey};
use crate::live::api::pod_migration::Plan;
use crate::live::runtime::lean::{self, Lean, Metadata};

/// An owner that trimtab may not read counts as still there.
pub async fn is_gone(client: &Client, workload: &WorkloadKey, plan: &Plan) -> Result<bool> {
    let name = &workload.name;
    let is_gone = match &*workload.kind {
        "Pod" => Ok(false),
        "Deployment" => is_deleted::<Deployment>(client, name).await,
        "ReplicaSet" => is_deleted::<ReplicaSet>(client, name).await,
        "StatefulSet" => is_deleted::<StatefulSet>(client, name).await,
        "Job" | "CronJob" => has_job_ended(client, name.namespace(), plan).await,
        _ => return recreate::is_namespace_terminating(client, name.namespace()).await,
    };
    match is_gone {
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(false),
        other => Ok(other?),
    }
}

async fn is_deleted<K>(client: &Client, name: &ObjectName) -> kube::Result<bool>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug,
{
    let api = Api::<Metadata<K>>::namespaced(client.clone(), name.namespace());
    let found = lean::find(&api, name.name()).await?;
    Ok(found.is_none_or(|owner| owner.metadata.deletion_timestamp.is_some()))
}

async fn has_job_ended(client: &Client, namespace: &str, plan: &Plan) -> kube::Result<bool> {
    let api = Api::<Lean<Job, serde::de::IgnoredAny, Value>>::namespaced(client.clone(), namespace);
    let mut jobs = api.list(&ListParams::default()).await?.into_iter();
    Ok(jobs
        .find(|job| job.metadata.uid == plan.controller_uid)
        .is_none_or(|job| {
            let status = job.status.unwrap_or_default();
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            job.metadata.deletion_timestamp.is_some()
                || conditions.any(|it| {
                    it["status"] == "True"
                        && (it["type"] == "Complete" || it["type"] == "Suspended")
                })
        }))
}
