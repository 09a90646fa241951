//! Lists each workload's containers, and everything that a change of their requests must respect.
//!
//! A patch that overlooked an HPA or a LimitRange would do harm. So a listing fails unless every kind can be
//! listed, and an object that cannot be read leaves its namespace out.

mod autoscalers;
mod limits;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet, StatefulSetUpdateStrategy};
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{self as core, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::ApiResource;
use kube::{Api, Client};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use self::autoscalers::Autoscalers;
use self::limits::{Limits, resources_of};
use super::list::for_each;
use crate::cluster::{Name, Resources, WorkloadKey};
use crate::live::index::convert;
use crate::live::runtime::error::is_not_found;
use crate::live::runtime::lean::Lean;
use crate::live::runtime::object::{list, object_name, text};
use crate::live::runtime::readable::Readable;
use crate::live::runtime::within_deadline;
use crate::store::recording::resources::{
    Container, ContainerKey, Manifests, Role, WorkloadResources,
};

/// Objects with this label are put back as they were by the cluster's provider.
const ADDON_MODE_LABEL: &str = "addonmanager.kubernetes.io/mode";

#[derive(Default)]
pub struct Listing {
    pub manifests: Arc<Manifests>,
    /// The containers of which a pod shows an OOM kill.
    pub oom_killed: BTreeSet<ContainerKey>,
}

type Object<Spec, Status = IgnoredAny> = Lean<kube::api::DynamicObject, Spec, Status>;

/// The spec of a Deployment, StatefulSet, DaemonSet or CronJob, or of what such a spec nests.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OwnerSpec {
    template: Option<Nested<PodSpec>>,
    job_template: Option<Nested<Box<Self>>>,
    paused: Option<bool>,
    /// A DaemonSet's has the same shape, as far as it is read.
    update_strategy: Option<StatefulSetUpdateStrategy>,
}

/// A workload's next pod.
#[derive(Default)]
struct PodTemplate {
    containers: Vec<Container>,
    overhead: Resources,
    /// A change of the template restarts every pod.
    rolls: bool,
}

#[derive(Clone, Debug, Deserialize)]
struct Nested<Spec> {
    spec: Option<Spec>,
}

impl OwnerSpec {
    fn rolls(&self) -> bool {
        let is_held = self.update_strategy.as_ref().is_some_and(|it| {
            let partition = it.rolling_update.as_ref().and_then(|it| it.partition);
            text(&it.type_) == "OnDelete" || partition > Some(0)
        });
        !is_held && self.paused != Some(true)
    }

    fn into_pod_spec(self) -> Option<PodSpec> {
        match self.job_template {
            Some(job) => job.spec?.into_pod_spec(),
            None => self.template?.spec,
        }
    }
}

struct Lister<'a> {
    client: &'a Client,
    unreadable_namespaces: BTreeSet<String>,
}

impl Lister<'_> {
    /// A kind that the cluster does not serve has no objects.
    async fn each<Spec, Status>(
        &mut self,
        kind: ApiResource,
        mut each: impl FnMut(ObjectMeta, Spec, Option<Status>),
    ) -> Result<()>
    where
        Spec: Clone + Debug + DeserializeOwned,
        Status: Clone + Debug + DeserializeOwned,
    {
        let api = Api::<Readable<Object<Spec, Status>>>::all_with(self.client.clone(), &kind);
        let listed = for_each(&api, |object| match object.0 {
            Ok(Lean {
                metadata,
                spec: Some(spec),
                status,
                ..
            }) => each(metadata, spec, status),
            Ok(_) => {}
            Err(unreadable) => self
                .unreadable_namespaces
                .extend(unreadable.metadata.namespace),
        });
        match listed.await {
            // The API server checks permissions first, so only discovery shows that a kind is absent.
            Err(_) if self.lacks(&kind).await => Ok(()),
            listed => listed.with_context(|| {
                let kind = &kind.plural;
                format!("cannot list {kind}, so `trimtab advise` can write no patches from this recording")
            }),
        }
    }

    async fn lacks(&self, kind: &ApiResource) -> bool {
        if kind.group.is_empty() {
            return false;
        }
        let served = async {
            Ok(self
                .client
                .list_api_group_resources(&kind.api_version)
                .await?)
        };
        match within_deadline(served).await {
            Ok(served) => served.resources.iter().all(|it| it.name != kind.plural),
            Err(cause) => is_not_found(&cause),
        }
    }
}

impl Listing {
    pub async fn of(client: &Client) -> Result<Self> {
        let mut lister = Lister {
            client,
            unreadable_namespaces: BTreeSet::new(),
        };
        let limits = Limits::list(&mut lister).await?;
        let autoscalers = Autoscalers::list(&mut lister).await?;
        let mut workloads = templates(&mut lister, &limits).await?;
        let pods = Pods::list(&mut lister, &limits).await?;
        for (key, (_, running)) in pods.newest {
            match workloads.get_mut(&key) {
                Some(template) => {
                    template.overhead = running.overhead;
                    add_injected(&mut template.containers, running.containers);
                }
                None => _ = workloads.insert(key, running),
            }
        }
        workloads.retain(|key, _| !lister.unreadable_namespaces.contains(key.name.namespace()));

        let namespaces = BTreeSet::from_iter(workloads.keys().map(|key| key.name.namespace()));
        let namespaces = Vec::from_iter(namespaces.into_iter().map(|name| limits.of(name)));
        let describe = |(workload, template): (_, PodTemplate)| {
            let mut resources = WorkloadResources {
                workload,
                containers: template.containers,
                overhead: template.overhead,
                hpas: Vec::new(),
                max_replicas: 0,
            };
            autoscalers.apply_to(&mut resources);
            if !template.rolls && !resources.hpas.is_empty() {
                let by =
                    "its owner, since a patch would change its HPA and not restart its pods".into();
                resources
                    .containers
                    .iter_mut()
                    .for_each(|it| manage(it, &by));
            }
            resources
        };
        Ok(Self {
            manifests: Arc::new(Manifests {
                workloads: workloads.into_iter().map(describe).collect(),
                namespaces,
            }),
            oom_killed: pods.oom_killed,
        })
    }
}

async fn templates(
    lister: &mut Lister<'_>,
    limits: &Limits,
) -> Result<BTreeMap<WorkloadKey, PodTemplate>> {
    let mut templates = BTreeMap::new();
    for kind in [
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<DaemonSet>(&()),
        ApiResource::erase::<CronJob>(&()),
    ] {
        let kind_name = Name::from(&*kind.kind);
        let add = |metadata: ObjectMeta, spec: OwnerSpec, _: Option<IgnoredAny>| {
            let rolls = spec.rolls();
            let Some(pod) = spec.into_pod_spec() else {
                return;
            };
            let mut containers = containers(&pod, text(&metadata.namespace), limits);
            if let Some(manager) = manager_of(&metadata) {
                containers.iter_mut().for_each(|it| manage(it, &manager));
            }
            let (kind, name) = (kind_name.clone(), object_name(&metadata));
            let template = PodTemplate {
                containers,
                rolls,
                ..PodTemplate::default()
            };
            templates.insert(WorkloadKey { kind, name }, template);
        };
        lister.each(kind, add).await?;
    }
    Ok(templates)
}

fn manager_of(metadata: &ObjectMeta) -> Option<Name> {
    let mode = metadata
        .labels
        .as_ref()
        .and_then(|it| it.get(ADDON_MODE_LABEL));
    match convert::controller(metadata) {
        Some(owner) => Some(format!("{:.63} {:.253}", owner.kind, owner.name).into()),
        None => mode
            .is_some_and(|it| it == "Reconcile")
            .then(|| "the add-on manager".into()),
    }
}

#[derive(Default)]
struct Pods {
    /// Each workload's newest pod, with the time of its creation.
    newest: BTreeMap<WorkloadKey, (Option<Time>, PodTemplate)>,
    oom_killed: BTreeSet<ContainerKey>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodStatus {
    phase: Option<String>,
    container_statuses: Option<Vec<core::ContainerStatus>>,
    init_container_statuses: Option<Vec<core::ContainerStatus>>,
}

impl Pods {
    async fn list(lister: &mut Lister<'_>, limits: &Limits) -> Result<Self> {
        let mut pods = Self::default();
        let add = |metadata: ObjectMeta, spec: PodSpec, status: Option<PodStatus>| {
            let workload = convert::workload(&metadata);
            let statuses = status.iter().flat_map(|status| {
                (list(&status.container_statuses).iter())
                    .chain(list(&status.init_container_statuses))
            });
            let killed = statuses
                .filter(|it| was_oom_killed(it))
                .map(|it| ContainerKey {
                    workload: workload.clone(),
                    name: it.name.as_str().into(),
                });
            pods.oom_killed.extend(killed);

            let has_ended =
                status.is_some_and(|it| matches!(text(&it.phase), "Succeeded" | "Failed"));
            let created = metadata.creation_timestamp.clone();
            let is_newest = (pods.newest.get(&workload)).is_none_or(|(other, _)| *other < created);
            if is_newest && !has_ended {
                let pod = PodTemplate {
                    containers: containers(&spec, text(&metadata.namespace), limits),
                    overhead: resources_of(&spec.overhead),
                    rolls: &*workload.kind != "ReplicaSet",
                };
                pods.newest.insert(workload, (created, pod));
            }
        };
        lister.each(ApiResource::erase::<Pod>(&()), add).await?;
        Ok(pods)
    }
}

fn was_oom_killed(status: &core::ContainerStatus) -> bool {
    let states = status.state.iter().chain(&status.last_state);
    let mut ends = states.filter_map(|state| state.terminated.as_ref());
    ends.any(|end| text(&end.reason) == "OOMKilled")
}

fn containers(pod: &PodSpec, namespace: &str, limits: &Limits) -> Vec<Container> {
    let init = list(&pod.init_containers)
        .iter()
        .map(|it| match text(&it.restart_policy) {
            "Always" => (it, Role::Sidecar),
            _ => (it, Role::Init),
        });
    let all = init.chain(pod.containers.iter().map(|it| (it, Role::App)));
    let has_pod_level = (pod.resources.as_ref()).is_some_and(|it| *it != Default::default());
    let describe = |(container, role): (&core::Container, Role)| {
        let effective = limits.with_defaults(namespace, container.resources.as_ref());
        let mut container = Container {
            name: container.name.as_str().into(),
            role,
            injected: false,
            requests: resources_of(&effective.requests),
            limits: resources_of(&effective.limits),
            cpu_managed_by: None,
            memory_managed_by: None,
        };
        if has_pod_level {
            manage(&mut container, &"the pod's own `resources`".into());
        }
        container
    };
    all.map(describe).collect()
}

/// Adds the containers that only the pod has, such as a service mesh's proxy.
fn add_injected(template: &mut Vec<Container>, running: Vec<Container>) {
    for mut container in running {
        if template.iter().all(|it| it.name != container.name) {
            manage(&mut container, &"the webhook that injects it".into());
            template.push(Container {
                injected: true,
                ..container
            });
        }
    }
}

fn manage(container: &mut Container, by: &Name) {
    container.cpu_managed_by = Some(by.clone());
    container.memory_managed_by = Some(by.clone());
}
