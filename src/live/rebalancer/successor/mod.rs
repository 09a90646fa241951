//! Establishes, before a pod is touched, that its successor can be created and can start.
//!
//! Where trimtab may create pods, the API server judges a dry run. Elsewhere trimtab repeats the checks
//! of the built-in admission plugins. A check whose objects it may not read is skipped.

mod job;
mod limit_range;
mod manifest;
mod pod_security;
mod quota;
mod references;
#[cfg(test)]
#[cfg(all(feature = "sandbox", target_os = "linux"))]
mod tests;

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{LimitRange, LimitRangeSpec, Namespace, Pod};
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::manifest::unbound;
use super::actuator::{Answer, untyped_pods};
use crate::cluster::Template;
use crate::cluster::is_object_name;
use crate::live::api::pod_migration::Plan;
use crate::live::index::convert;
use crate::live::runtime::lean::{self, Lean, Metadata};
use crate::live::runtime::object::{list, text};

#[derive(Debug, thiserror::Error)]
enum Failure {
    /// The successor could not run, for this reason.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Unknown(#[from] anyhow::Error),
}

impl From<kube::Error> for Failure {
    fn from(cause: kube::Error) -> Self {
        Self::Unknown(cause.into())
    }
}

type Checked<T = ()> = Result<T, Failure>;

fn refuse_if(cause: Option<String>) -> Checked {
    cause.map_or(Ok(()), |cause| Err(Failure::Refused(cause)))
}

/// Gives what the successor will ask of the scheduler. The pods `ahead` will be replaced before it.
pub async fn preflight(
    client: &Client,
    pod: &Pod,
    plan: &Plan,
    ahead: &[Pod],
) -> Result<Answer<Template>> {
    let preflight = Preflight {
        client,
        namespace: text(&pod.metadata.namespace),
        pod,
        plan,
        ahead,
    };
    match preflight.run().await {
        Ok(successor) => Ok(Answer::Done(Template::clone(
            &convert::pod(&successor)?.template,
        ))),
        Err(Failure::Refused(why)) => Ok(Answer::Refused(why)),
        Err(Failure::Unknown(cause)) => Err(cause),
    }
}

/// Gives a bare pod's saved copy as admission would leave it. The pod still has the name, so this takes another.
pub async fn dry_run_copy(client: &Client, copy: &DynamicObject) -> Result<Answer<Pod>> {
    let mut copy = copy.clone();
    copy.metadata.generate_name = copy.metadata.name.take();
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let pods = untyped_pods(client, text(&copy.metadata.namespace));
    Ok(match Answer::of(pods.create(&params, &copy).await)? {
        Answer::Done(admitted) => Answer::Done(serde_json::from_value(json!(admitted))?),
        Answer::Refused(why) => Answer::Refused(why),
    })
}

struct Preflight<'a> {
    client: &'a Client,
    namespace: &'a str,
    pod: &'a Pod,
    plan: &'a Plan,
    ahead: &'a [Pod],
}

impl Preflight<'_> {
    async fn run(&self) -> Checked<Pod> {
        let takes_the_name =
            self.plan.strategy.recreates() || self.plan.workload_kind.starts_with("StatefulSet");
        if takes_the_name && !self.pod.finalizers().is_empty() {
            refuse_if(Some(
                "the pod has finalizers, which could hold its name indefinitely".into(),
            ))?;
        }
        let live = Api::<Lean<Pod, Value>>::namespaced(self.client.clone(), self.namespace);
        let (live, template, limit_ranges, quotas, may_create) = tokio::try_join!(
            async { Ok(live.get(&self.pod.name_any()).await?) },
            self.template(),
            self.list::<Lean<LimitRange, LimitRangeSpec>>(),
            self.list::<quota::Quota>(),
            self.may_create_pods(),
        )?;
        let estimate = manifest::estimate(&live, template.as_ref(), &limit_ranges);
        let mut successor = typed(&estimate)?;
        // The old pod counts against a quota until it is gone, which is after its successor is due.
        refuse_if(quota::violation(&quotas, &successor, self.ahead)?)?;
        if may_create {
            successor = self
                .dry_run(manifest::as_submitted(&live, template.as_ref()))
                .await?;
        } else {
            refuse_if(limit_range::violation(&limit_ranges, &successor)?)?;
            tokio::try_join!(
                self.check_pod_security(&estimate["spec"]),
                self.check_admission_references(&successor)
            )?;
        }
        refuse_if(why_not_steerable(&successor))?;
        tokio::try_join!(
            self.check_config_maps(&successor),
            self.check_images(&successor)
        )?;
        Ok(successor)
    }

    /// The pod template of its controller. Without one, the pod stands for its successor.
    async fn template(&self) -> Checked<Option<Value>> {
        let mut owners = self.pod.owner_references().iter();
        let controller = owners.find(|owner| owner.controller == Some(true));
        let Some(owner) = controller.filter(|owner| is_object_name(&owner.name)) else {
            return Ok(None);
        };
        let found = match (&*owner.api_version, &*owner.kind) {
            ("apps/v1", "ReplicaSet") => self.owner::<ReplicaSet>(&owner.name, &owner.uid).await?,
            ("apps/v1", "StatefulSet") => {
                self.owner::<StatefulSet>(&owner.name, &owner.uid).await?
            }
            ("batch/v1", "Job") => {
                let found = self.owner::<Job>(&owner.name, &owner.uid).await?;
                refuse_if(
                    found
                        .as_ref()
                        .and_then(|(spec, status)| job::why_not_replaced(spec, status)),
                )?;
                found
            }
            _ => None,
        };
        Ok(found.map(|(mut spec, _)| spec["template"].take()))
    }

    /// The controller's spec and status.
    async fn owner<K>(&self, name: &str, uid: &str) -> Checked<Option<(Value, Value)>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug,
    {
        let api = Api::<Lean<K, Value, Value>>::namespaced(self.client.clone(), self.namespace);
        let Some(found) = unless_forbidden(lean::find(&api, name).await)? else {
            return Ok(None);
        };
        let is_current = |it: &Lean<K, _, _>| {
            text(&it.metadata.uid) == uid && it.metadata.deletion_timestamp.is_none()
        };
        match found.filter(is_current) {
            Some(owner) => Ok(Some((
                owner.spec.unwrap_or_default(),
                owner.status.unwrap_or_default(),
            ))),
            None => Err(Failure::Refused(format!(
                "its {} {name} is gone",
                K::kind(&())
            ))),
        }
    }

    async fn list<K>(&self) -> Checked<Vec<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned,
    {
        let api = Api::<K>::namespaced(self.client.clone(), self.namespace);
        let listed = unless_forbidden(api.list(&ListParams::default()).await)?;
        Ok(listed.map(|list| list.items).unwrap_or_default())
    }

    /// Asked beforehand, since RBAC and admission both refuse with 403.
    async fn may_create_pods(&self) -> Checked<bool> {
        if self.plan.strategy.recreates() {
            return Ok(true);
        }
        let attributes = json!({"verb": "create", "resource": "pods", "namespace": self.namespace});
        let review = typed(&json!({"spec": {"resourceAttributes": attributes}}))?;
        let reviews = Api::<SelfSubjectAccessReview>::all(self.client.clone());
        let answer = unless_forbidden(reviews.create(&PostParams::default(), &review).await)?;
        Ok(answer.and_then(|it| it.status).is_some_and(|it| it.allowed))
    }

    /// Gives the pod as admission would leave it.
    async fn dry_run(&self, manifest: Value) -> Checked<Pod> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let created = untyped_pods(self.client, self.namespace)
            .create(&params, &typed(&manifest)?)
            .await;
        match Answer::of(created)? {
            Answer::Done(admitted) => typed(&json!(admitted)),
            Answer::Refused(why) => Err(Failure::Refused(why)),
        }
    }

    async fn check_pod_security(&self, spec: &Value) -> Checked {
        let namespaces = Api::<Metadata<Namespace>>::all(self.client.clone());
        let namespace = unless_forbidden(namespaces.get(self.namespace).await)?;
        refuse_if(
            namespace
                .and_then(|it| pod_security::violation(it.labels(), self.pod.annotations(), spec)),
        )
    }
}

fn why_not_steerable(successor: &Pod) -> Option<String> {
    let spec = successor.spec.as_ref()?;
    if spec.node_name.is_some() {
        return Some("its template names a node".into());
    }
    let gate = list(&spec.scheduling_gates).first()?;
    Some(format!(
        "its replacement would wait for the scheduling gate {}",
        gate.name
    ))
}

fn unless_forbidden<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(None),
        other => other.map(Some),
    }
}

/// serde's own message could quote a secret, so only the field is named.
fn typed<T: DeserializeOwned>(manifest: &Value) -> Checked<T> {
    serde_path_to_error::deserialize(manifest).map_err(|error| {
        Failure::Refused(format!(
            "its replacement has a value that cannot be read in {}",
            error.path()
        ))
    })
}

/// The elements of a JSON list that may be missing.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
