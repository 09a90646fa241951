//! The object that a ServiceScaler names, through its scale subresource, and its pods.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, ObjectMeta, Patch, PatchParams};
use kube::core::GroupVersion;
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use serde_json::json;

use super::status::ConditionError;
use crate::live::api::service_scaler::ServiceScaler;
use crate::live::index::cluster::UNFINISHED_PODS;
use crate::live::index::convert;
use crate::live::runtime::error::describe;
use crate::live::runtime::lean::Metadata;

pub struct Target {
    api: Api<DynamicObject>,
    pub pods_api: Api<Pod>,
    name: String,
    pub replicas: u32,
    /// Its own pods that are not terminating, whether or not they are bound.
    pub pods: Vec<ObjectMeta>,
}

impl Target {
    pub async fn read(client: &Client, scaler: &ServiceScaler) -> Result<Self, ConditionError> {
        let reference = &scaler.spec.target;
        let namespace = scaler.namespace_name();
        let named = format!("{} {}", reference.kind, reference.name);
        let unreadable = |cause: kube::Error| {
            ConditionError::new("TargetUnreadable", format!("{named}: {}", describe(&cause)))
        };
        let unknown = || {
            let (kind, api_version) = (&reference.kind, &reference.api_version);
            ConditionError::new(
                "UnknownKind",
                format!("the cluster has no kind {kind} in {api_version}"),
            )
        };
        let version: GroupVersion = reference.api_version.parse().map_err(|_| unknown())?;
        let (resource, capabilities) =
            match pinned_kind(client, &version.with_kind(&reference.kind)).await {
                Ok(found) => found,
                Err(kube::Error::Discovery(_)) => return Err(unknown()),
                Err(kube::Error::Api(status)) if status.is_not_found() => return Err(unknown()),
                Err(cause) => return Err(unreadable(cause)),
            };
        let scales = capabilities
            .subresources
            .iter()
            .any(|(part, _)| part.plural == "scale");
        if !scales || capabilities.scope != Scope::Namespaced {
            let message = format!(
                "a {} has no scale subresource in a namespace",
                reference.kind
            );
            return Err(ConditionError::new("NotScalable", message));
        }

        let api = Api::namespaced_with(client.clone(), namespace, &resource);
        let scale = api
            .get_scale(&reference.name)
            .await
            .map_err(|cause| match cause {
                kube::Error::Api(status) if status.is_not_found() => {
                    ConditionError::new("TargetNotFound", format!("{named} does not exist"))
                }
                cause => unreadable(cause),
            })?;
        let Some(replicas) = scale
            .spec
            .and_then(|spec| spec.replicas)
            .filter(|&count| count > 0)
        else {
            let message =
                format!("{named} is scaled to zero, and stays so until it is given a replica");
            return Err(ConditionError::new("ScaledToZero", message));
        };
        let Some(selector) = scale
            .status
            .and_then(|status| status.selector)
            .filter(|text| !text.is_empty())
        else {
            let message = format!("the scale subresource of {named} has no selector for its pods");
            return Err(ConditionError::new("NoSelector", message));
        };

        let pods_api = Api::<Pod>::namespaced(client.clone(), namespace);
        let selection = super::cached().labels(&selector).fields(UNFINISHED_PODS);
        let listed = Api::<Metadata<Pod>>::namespaced(client.clone(), namespace)
            .list(&selection)
            .await
            .map_err(unreadable)?;
        let pods = listed.into_iter().map(|pod| pod.metadata);
        let pods = pods.filter(|pod| pod.deletion_timestamp.is_none());
        let kind = convert::kind_of(&reference.api_version, &reference.kind);
        Ok(Self {
            api,
            pods_api,
            name: reference.name.clone(),
            replicas: replicas.unsigned_abs(),
            pods: own_pods(pods.collect(), &kind, &reference.name),
        })
    }

    /// Fails if someone has changed the replicas since they were read.
    pub async fn scale(&self, replicas: u32) -> Result<()> {
        let patch = serde_json::from_value(json!([
            {"op": "test", "path": "/spec/replicas", "value": self.replicas},
            {"op": "replace", "path": "/spec/replicas", "value": replicas},
        ]))?;
        let params = PatchParams {
            field_manager: Some("trimtab".into()),
            ..PatchParams::default()
        };
        self.api
            .patch_scale(&self.name, &params, &Patch::<()>::Json(patch))
            .await?;
        Ok(())
    }
}

/// A selector may also match a Job's pods, a canary's or one made by hand, whose use says nothing of the target.
fn own_pods(mut pods: Vec<ObjectMeta>, kind: &str, name: &str) -> Vec<ObjectMeta> {
    let is_owned = |pod: &ObjectMeta| {
        let workload = convert::workload(pod);
        (&*workload.kind, workload.name.name()) == (kind, name)
            || convert::controller(pod).is_some_and(|owner| {
                convert::kind_of(&owner.api_version, &owner.kind) == kind && owner.name == name
            })
    };
    if pods.iter().any(is_owned) || matches!(kind, "Deployment" | "ReplicaSet" | "StatefulSet") {
        pods.retain(is_owned);
    } else {
        // An operator owns its pods through other objects, so only kinds that have no replicas can be ruled out.
        pods.retain(|pod| {
            !matches!(
                &*convert::workload(pod).kind,
                "Job" | "CronJob" | "DaemonSet"
            )
        });
    }
    pods
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_that_only_share_the_targets_labels_are_not_its_own() {
        let owners = [
            ("apps/v1", "ReplicaSet", "web-abc"),
            ("apps/v1", "ReplicaSet", "web-canary-abc"),
            ("batch/v1", "Job", "migrate"),
        ];
        let pods = owners.map(|(api_version, kind, name)| {
            let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
            let pod = json!({"name": name, "labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]});
            serde_json::from_value(pod).unwrap()
        });
        let own = |kind, name| {
            let own = own_pods(pods.to_vec(), kind, name);
            Vec::from_iter(own.into_iter().filter_map(|pod| pod.name))
        };
        assert_eq!(own("Deployment", "web"), ["web-abc"]);
        assert_eq!(own("ReplicaSet", "web-canary-abc"), ["web-canary-abc"]);
        assert_eq!(own("Deployment", "empty"), [""; 0]);
        assert_eq!(own("Widget", "web"), ["web-abc", "web-canary-abc"]);
    }
}
