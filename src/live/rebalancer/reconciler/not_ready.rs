//! Why a replacement is not Ready, in the words of the scheduler, the kubelet or its controller.

use std::time::Duration;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::rebalancer::pods;
use crate::live::runtime::lean::Lean;
use crate::live::runtime::object::{list, text};

/// The move has to end whether or not the reason is found.
const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_LISTED: u32 = 250;

pub async fn reason(client: &Client, migration: &PodMigration, plan: &Plan) -> Option<String> {
    let search = async {
        match replacement(client, migration, plan).await? {
            Some(pod) => {
                Ok(reason_of(&pod).map(|reason| format!("pod {}: {reason}", pod.name_any())))
            }
            None => replica_failure(client, migration, plan).await,
        }
    };
    tokio::time::timeout(TIMEOUT, search).await.ok()?.ok()?
}

/// The watch does not show a pod that has no node or that has failed.
async fn replacement(
    client: &Client,
    migration: &PodMigration,
    plan: &Plan,
) -> kube::Result<Option<Pod>> {
    let namespace = migration.namespace_name();
    if let Some(replacement) = migration.replacement()
        && let Some(pod) = pods::get(client, namespace, &replacement.name).await?
    {
        return Ok(Some(pod));
    }
    let stuck = ListParams::default()
        .fields("status.phase!=Running,status.phase!=Succeeded")
        .limit(MAX_LISTED);
    let is_replacement = |pod: &Pod| {
        let mut owners = pod.owner_references().iter();
        owners.any(|owner| Some(&owner.uid) == plan.controller_uid.as_ref())
            && pod
                .creation_timestamp()
                .is_some_and(|created| created.0 >= plan.youngest_created.0)
            && text(&pod.metadata.uid) != plan.pod_uid
    };
    let listed = pods::list(client, namespace, &stuck).await?.into_iter();
    Ok(listed
        .filter(is_replacement)
        .max_by_key(Pod::creation_timestamp))
}

fn reason_of(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let containers = list(&status.init_container_statuses)
        .iter()
        .chain(list(&status.container_statuses));
    let waiting = containers
        .filter_map(|container| container.state.as_ref()?.waiting.as_ref())
        .map(|waiting| (&waiting.reason, &waiting.message));
    let unmet = ["PodScheduled", "Initialized", "Ready"]
        .into_iter()
        .filter_map(|type_| {
            let mut conditions = list(&status.conditions).iter();
            let condition = conditions.find(|it| it.type_ == type_ && it.status == "False")?;
            Some((&condition.reason, &condition.message))
        });
    let mut causes = [(&status.reason, &status.message)]
        .into_iter()
        .chain(waiting)
        .chain(unmet);
    let (reason, message) = causes.find(|(reason, _)| reason.is_some())?;
    Some(match message {
        Some(message) => format!("{}: {message}", text(reason)),
        None => text(reason).to_owned(),
    })
}

/// A ReplicaSet says why it cannot create a pod.
async fn replica_failure(
    client: &Client,
    migration: &PodMigration,
    plan: &Plan,
) -> kube::Result<Option<String>> {
    let api = Api::<Lean<ReplicaSet, IgnoredAny, Value>>::namespaced(
        client.clone(),
        migration.namespace_name(),
    );
    let mut sets = api.list(&ListParams::default()).await?.into_iter();
    let controller = sets.find(|set| set.metadata.uid == plan.controller_uid);
    let status = controller.and_then(|set| set.status).unwrap_or_default();
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let failure = conditions.find(|it| it["type"] == "ReplicaFailure");
    Ok(failure
        .and_then(|it| it["message"].as_str())
        .map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_specific_reason_is_given() {
        let unready = json!([{"type": "Ready", "status": "False", "reason": "ContainersNotReady"}]);
        let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}});
        let container = json!({"name": "main", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": waiting});
        for (status, expected) in [
            (json!({"conditions": unready}), "ContainersNotReady"),
            (
                json!({"conditions": unready, "containerStatuses": [container]}),
                "ErrImagePull: not found",
            ),
            (
                json!({"conditions": unready, "reason": "OutOfcpu", "message": "rejected"}),
                "OutOfcpu: rejected",
            ),
        ] {
            let pod = serde_json::from_value(json!({"status": status})).unwrap();
            assert_eq!(reason_of(&pod).unwrap(), expected);
        }
    }
}
