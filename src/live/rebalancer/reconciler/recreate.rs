//! The copy that Recreate makes of a bare pod, and the checks that only Recreate needs.

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Pod, Service};
use kube::api::{DynamicObject, ListParams, ObjectMeta, TypeMeta};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::live::api::names::{DECISION, RECREATED_BY};
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::convert;
use crate::live::rebalancer::actuator::Answer;
use crate::live::rebalancer::successor;
use crate::live::runtime::lean::{Lean, Metadata};
use crate::live::runtime::object::text;

fn is_copy_by(pod: &Pod, migration: &PodMigration) -> bool {
    pod.annotations().get(RECREATED_BY) == migration.metadata.uid.as_ref()
}

/// A copy that its kubelet has rejected has to be made again. So has one that was left with the second scheduler
/// for the sake of a restore, and has no node now that this is lost and the scheduler may be going.
pub fn is_stuck_copy(pod: &Pod, migration: &PodMigration, second_scheduler: &str) -> bool {
    let awaits_scheduler = (pod.spec.as_ref())
        .is_some_and(|it| it.node_name.is_none() && text(&it.scheduler_name) == second_scheduler);
    let is_stranded = awaits_scheduler && migration.checkpoint().is_some() && is_hurried(migration);
    is_copy_by(pod, migration) && (convert::rejection(pod).is_some() || is_stranded)
}

/// Whether a kubelet has accepted the copy. A cancelled move does not wait for that, so that a drain can end.
pub fn is_restored(pod: &Pod, migration: &PodMigration) -> bool {
    let is_accepted = pod.metadata.deletion_timestamp.is_none()
        && pod.status.iter().any(|status| status.start_time.is_some());
    is_copy_by(pod, migration) && (is_accepted || is_hurried(migration))
}

/// A cancelled move may be part of an uninstall. Only a restore, which ends in bounded time, is worth waiting for.
pub fn is_hurried(migration: &PodMigration) -> bool {
    migration.is_cancelled() && !migration.carries_memory()
}

pub async fn is_namespace_terminating(client: &Client, namespace: &str) -> Result<bool> {
    let found = Api::<Metadata<Namespace>>::all(client.clone())
        .get_opt(namespace)
        .await?;
    Ok(found.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()))
}

/// Returns the copy as JSON, if nothing would go with the pod.
pub async fn preflight(
    client: &Client,
    pod: &Pod,
    migration: &PodMigration,
) -> Result<Answer<String>> {
    let dependants = tokio::try_join!(
        dependant::<PersistentVolumeClaim>(client, pod),
        dependant::<ConfigMap>(client, pod),
        dependant::<Service>(client, pod),
        dependant::<Pod>(client, pod),
    );
    match Answer::of(dependants)?.map(|(a, b, c, d)| a.or(b).or(c).or(d)) {
        Answer::Done(None) => {}
        Answer::Done(Some(dependant)) => {
            return Ok(Answer::Refused(format!(
                "the pod owns {dependant}, which would be deleted with it"
            )));
        }
        Answer::Refused(why) => return Ok(Answer::Refused(why)),
    }

    let pods = Api::<Lean<Pod, Value>>::namespaced(client.clone(), migration.namespace_name());
    let live = pods.get(&pod.name_any()).await?;
    anyhow::ensure!(
        live.metadata.uid == pod.metadata.uid,
        "the pod was replaced"
    );
    Ok(Answer::Done(serde_json::to_string(&copy_of(
        live, migration,
    ))?))
}

/// Reads a saved copy, and hands it to the default scheduler if it names `avoided`.
pub fn restore(saved: &str, avoided: Option<&str>) -> Result<DynamicObject> {
    let mut copy: DynamicObject = serde_json::from_str(saved)?;
    if let Some(name) = copy
        .data
        .pointer_mut("/spec/schedulerName")
        .filter(|name| name.as_str() == avoided)
    {
        *name = json!("default-scheduler");
    }
    Ok(copy)
}

/// The spec stays untyped, so that fields newer than this program survive.
fn copy_of(mut live: Lean<Pod, Value>, migration: &PodMigration) -> DynamicObject {
    let spec = successor::unbound(live.spec.take().unwrap_or_default());
    live.annotations_mut().remove(DECISION);
    live.annotations_mut()
        .extend(migration.uid().map(|uid| (RECREATED_BY.to_owned(), uid)));
    let ObjectMeta {
        name,
        namespace,
        labels,
        annotations,
        owner_references,
        ..
    } = live.metadata;
    DynamicObject {
        types: Some(TypeMeta::resource::<Pod>()),
        metadata: ObjectMeta {
            name,
            namespace,
            labels,
            annotations,
            owner_references,
            ..ObjectMeta::default()
        },
        data: json!({"spec": spec}),
    }
}

async fn dependant<K>(client: &Client, pod: &Pod) -> kube::Result<Option<String>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug,
{
    let all = Api::<Metadata<K>>::namespaced(client.clone(), text(&pod.metadata.namespace))
        .list(&ListParams::default())
        .await?;
    let owned = all.iter().find(|object| {
        object
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == pod.metadata.uid.as_ref())
    });
    Ok(owned.map(|object| format!("{} {}", K::kind(&()), object.name_any())))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    #[test]
    fn a_cancelled_moves_copy_leaves_the_second_scheduler_once_its_restore_is_lost() {
        let is_stuck = |state, node: Option<&str>| {
            let metadata = json!({"uid": "u", "deletionTimestamp": "2026-01-01T00:00:00Z"});
            let status = json!({"phase": "Replacing", "checkpoint": {"state": state}});
            let migration =
                json!({"metadata": metadata, "spec": {"podName": "a"}, "status": status});
            let spec = json!({"schedulerName": "trimtab", "nodeName": node, "containers": []});
            let pod =
                json!({"metadata": {"annotations": {super::RECREATED_BY: "u"}}, "spec": spec});
            super::is_stuck_copy(
                &from_value(pod).unwrap(),
                &from_value(migration).unwrap(),
                "trimtab",
            )
        };
        assert!(is_stuck("Lost", None));
        assert!(!is_stuck("Transferred", None) && !is_stuck("Lost", Some("node")));
    }

    #[test]
    fn a_copy_leaves_only_the_scheduler_that_is_going() {
        let saved = r#"{"metadata": {}, "spec": {"schedulerName": "trimtab"}}"#;
        let scheduler =
            |avoided| super::restore(saved, avoided).unwrap().data["spec"]["schedulerName"].take();
        assert_eq!(
            [None, Some("other"), Some("trimtab")].map(scheduler),
            ["trimtab", "trimtab", "default-scheduler"]
        );
    }
}
