//! Every write to a user's pods. Each names the pod's UID, is sent once, and only by the leader.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::PodSpec;
use crate::decide::rebalance::migration::OldPod;
use crate::live::api::names::{
    DELETION_COST, DETACHED_FROM, MIGRATION_LABEL, SAVED_HASH, TEMPLATE_HASH,
};
use crate::live::runtime::lean::Metadata;
use crate::live::runtime::lease::Election;
use crate::live::runtime::object::text;

/// A definite answer. Where the outcome is unknown, as after a timeout, there is an error instead.
pub enum Answer<T> {
    Done(T),
    Refused(String),
}

impl<T> Answer<T> {
    pub fn of(result: kube::Result<T>) -> Result<Self> {
        match result {
            Ok(value) => Ok(Self::Done(value)),
            // A conflict asks for another look. After a 500 the write may have happened.
            Err(kube::Error::Api(status))
                if (400..500).contains(&status.code) && status.code != 409 =>
            {
                Ok(Self::Refused(status.message))
            }
            Err(other) => Err(other.into()),
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Answer<U> {
        match self {
            Self::Done(value) => Answer::Done(convert(value)),
            Self::Refused(why) => Answer::Refused(why),
        }
    }
}

#[derive(Clone)]
pub struct Actuator {
    client: Client,
    election: Arc<Election>,
}

/// Untyped, so that fields newer than this program survive a copy.
pub(super) fn untyped_pods(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()))
}

impl Actuator {
    pub fn new(client: Client, election: Arc<Election>) -> Self {
        Self { client, election }
    }

    pub async fn evict(&self, pod: &Pod, old: OldPod) -> Result<Answer<()>> {
        let resource_version = if old.is_evicted_only_if_unchanged() {
            pod.resource_version()
        } else {
            None
        };
        let preconditions = Some(Preconditions {
            uid: pod.uid(),
            resource_version,
        });
        let params = EvictParams {
            delete_options: Some(DeleteParams {
                preconditions,
                ..DeleteParams::default()
            }),
            ..EvictParams::default()
        };
        match self.pods(pod)?.evict(&pod.name_any(), &params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(Answer::Done(())),
            other => Answer::of(other.map(drop)),
        }
    }

    /// Takes a pod out of its ReplicaSet, which then starts another, while Services keep this one.
    ///
    /// The Deployment becomes its owner so that it goes when that does, but not its controller, which
    /// would freeze a PDB with `maxUnavailable`.
    pub async fn detach(
        &self,
        pod: &Pod,
        migration_uid: &str,
        deployment: &str,
    ) -> Result<Answer<()>> {
        let deployment = Api::<Metadata<Deployment>>::namespaced(
            self.client.clone(),
            text(&pod.metadata.namespace),
        )
        .get(deployment)
        .await?;
        let (controllers, mut owners): (Vec<_>, Vec<_>) = pod
            .owner_references()
            .iter()
            .cloned()
            .partition(|owner| owner.controller == Some(true));
        owners.extend(deployment.owner_ref(&()));
        let replica_set = controllers.first().context("the pod has no controller")?;
        let hash = pod
            .labels()
            .get(TEMPLATE_HASH)
            .context("the pod has no template hash")?;
        let labels = json!({TEMPLATE_HASH: null, MIGRATION_LABEL: migration_uid});
        Answer::of(
            self.patch(
                pod,
                labels,
                json!({SAVED_HASH: hash, DETACHED_FROM: replica_set.name}),
                owners,
            )
            .await?,
        )
    }

    /// Makes this the pod that its ReplicaSet drops next. It would otherwise pick one of two that share a node.
    pub async fn mark_as_surplus(&self, pod: &PodSpec) -> Result<()> {
        let annotations = json!({DELETION_COST: i32::MIN.to_string()});
        let patch = json!({"metadata": {"uid": *pod.uid.0, "annotations": annotations}});
        self.election.still_leading()?;
        Api::<Metadata<Pod>>::namespaced(self.client.clone(), pod.name.namespace())
            .patch(
                pod.name.name(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            )
            .await?;
        Ok(())
    }

    /// The ReplicaSet adopts the pod again, and drops whichever of its pods is least ready.
    pub async fn reattach(&self, pod: &Pod) -> Result<()> {
        let hash = pod
            .annotations()
            .get(SAVED_HASH)
            .with_context(|| format!("pod {} has no {SAVED_HASH}", pod.name_any()))?;
        let owners = pod
            .owner_references()
            .iter()
            .filter(|owner| owner.kind != "Deployment")
            .cloned()
            .collect();
        let labels = json!({TEMPLATE_HASH: hash, MIGRATION_LABEL: null});
        Ok(self
            .patch(
                pod,
                labels,
                json!({SAVED_HASH: null, DETACHED_FROM: null}),
                owners,
            )
            .await??)
    }

    pub async fn create(
        &self,
        namespace: &str,
        copy: &DynamicObject,
    ) -> Result<Answer<DynamicObject>> {
        self.election.still_leading()?;
        let created = untyped_pods(&self.client, namespace)
            .create(&PostParams::default(), copy)
            .await;
        Answer::of(created)
    }

    async fn patch(
        &self,
        pod: &Pod,
        labels: Value,
        annotations: Value,
        owners: Vec<OwnerReference>,
    ) -> Result<kube::Result<()>> {
        let patch = json!({"metadata": {
            "uid": pod.uid(),
            "resourceVersion": pod.resource_version(),
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": owners,
        }});
        self.election.still_leading()?;
        Ok(
            Api::<Metadata<Pod>>::namespaced(self.client.clone(), text(&pod.metadata.namespace))
                .patch(
                    &pod.name_any(),
                    &PatchParams::default(),
                    &Patch::Merge(patch),
                )
                .await
                .map(drop),
        )
    }

    fn pods(&self, pod: &Pod) -> Result<Api<Pod>> {
        self.election.still_leading()?;
        Ok(Api::namespaced(
            self.client.clone(),
            text(&pod.metadata.namespace),
        ))
    }
}
