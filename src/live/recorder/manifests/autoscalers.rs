//! The autoscalers that set a workload's requests, or that scale it by them.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, GroupVersionKind};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Lister, manager_of};
use crate::cluster::{Name, ObjectName, WorkloadKey};
use crate::live::api::service_scaler::ServiceScaler;
use crate::live::index::convert;
use crate::live::runtime::object::text;
use crate::store::recording::resources::{Hpa, WorkloadResources};

#[derive(Default)]
pub struct Autoscalers(BTreeMap<WorkloadKey, Vec<Autoscaler>>);

enum Autoscaler {
    Hpa(Hpa),
    MaxReplicas(u64),
    /// A patch can neither change these requests nor make up for a change.
    Manager {
        name: Name,
        /// By the name of the container, or by `*` for the others.
        resources: BTreeMap<String, Vec<String>>,
    },
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Target {
    api_version: String,
    kind: String,
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HpaSpec {
    scale_target_ref: Target,
    metrics: Vec<Value>,
    max_replicas: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VpaSpec {
    target_ref: Target,
    update_policy: Value,
    resource_policy: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceScalerSpec {
    target: Target,
    mode: String,
    memory_target_percent: Option<i32>,
}

fn in_every_container(resources: Vec<String>) -> BTreeMap<String, Vec<String>> {
    [("*".to_owned(), resources)].into()
}

impl HpaSpec {
    /// `None` unless it scales on utilization.
    fn into_autoscaler(self, metadata: &ObjectMeta) -> Option<Autoscaler> {
        let hpa = Hpa {
            name: text(&metadata.name).into(),
            metrics: self.metrics,
        };
        let resources = Vec::from_iter(hpa.utilization_targets().map(|it| it.resource.to_owned()));
        if resources.is_empty() {
            return None;
        }
        // KEDA, for one, would put its HPA's target back.
        Some(match manager_of(metadata) {
            None => Autoscaler::Hpa(hpa),
            Some(name) => Autoscaler::Manager {
                name,
                resources: in_every_container(resources),
            },
        })
    }
}

impl VpaSpec {
    /// `None` if it only recommends.
    fn into_autoscaler(self, metadata: &ObjectMeta) -> Option<Autoscaler> {
        let both = || vec!["cpu".to_owned(), "memory".to_owned()];
        let mut resources = in_every_container(both());
        let policies = self.resource_policy["containerPolicies"].as_array();
        for policy in policies.into_iter().flatten() {
            let controlled = match policy["mode"].as_str() {
                Some("Off") => Vec::new(),
                _ => Vec::deserialize(&policy["controlledResources"]).unwrap_or_else(|_| both()),
            };
            let container = policy["containerName"].as_str().unwrap_or_default();
            resources.insert(container.to_owned(), controlled);
        }
        (self.update_policy["updateMode"] != "Off").then(|| Autoscaler::Manager {
            name: format!("VerticalPodAutoscaler {}", text(&metadata.name)).into(),
            resources,
        })
    }
}

impl ServiceScalerSpec {
    /// It takes a replica's requests for its capacity.
    fn into_autoscaler(self, metadata: &ObjectMeta) -> Option<Autoscaler> {
        let mut resources = vec!["cpu".to_owned()];
        resources.extend(self.memory_target_percent.map(|_| "memory".to_owned()));
        (self.mode == "Active").then(|| Autoscaler::Manager {
            name: format!("ServiceScaler {}", text(&metadata.name)).into(),
            resources: in_every_container(resources),
        })
    }
}

impl Autoscalers {
    pub(super) async fn list(lister: &mut Lister<'_>) -> Result<Self> {
        let mut all = Self::default();
        let add = |metadata, spec: HpaSpec, _: Option<IgnoredAny>| {
            let target = spec.scale_target_ref.clone();
            all.add(
                &metadata,
                &target,
                Some(Autoscaler::MaxReplicas(spec.max_replicas)),
            );
            all.add(&metadata, &target, spec.into_autoscaler(&metadata));
        };
        (lister.each(ApiResource::erase::<HorizontalPodAutoscaler>(&()), add)).await?;

        let add = |metadata, spec: VpaSpec, _: Option<IgnoredAny>| {
            let target = spec.target_ref.clone();
            all.add(&metadata, &target, spec.into_autoscaler(&metadata));
        };
        let vpa = GroupVersionKind::gvk("autoscaling.k8s.io", "v1", "VerticalPodAutoscaler");
        lister.each(ApiResource::from_gvk(&vpa), add).await?;

        let add = |metadata, spec: ServiceScalerSpec, _: Option<IgnoredAny>| {
            let target = spec.target.clone();
            all.add(&metadata, &target, spec.into_autoscaler(&metadata));
        };
        (lister.each(ApiResource::erase::<ServiceScaler>(&()), add)).await?;
        Ok(all)
    }

    fn add(&mut self, metadata: &ObjectMeta, target: &Target, autoscaler: Option<Autoscaler>) {
        let workload = WorkloadKey {
            kind: convert::kind_of(&target.api_version, &target.kind).into(),
            name: ObjectName::new(text(&metadata.namespace), &target.name),
        };
        self.0.entry(workload).or_default().extend(autoscaler);
    }

    pub fn apply_to(&self, workload: &mut WorkloadResources) {
        for autoscaler in self.0.get(&workload.workload).into_iter().flatten() {
            match autoscaler {
                Autoscaler::Hpa(hpa) => workload.hpas.push(hpa.clone()),
                Autoscaler::MaxReplicas(max) => {
                    workload.max_replicas = workload.max_replicas.max(*max)
                }
                Autoscaler::Manager { name, resources } => {
                    for container in &mut workload.containers {
                        let own = resources.get(&*container.name).or(resources.get("*"));
                        for resource in own.into_iter().flatten() {
                            match resource.as_str() {
                                "cpu" => container.cpu_managed_by = Some(name.clone()),
                                "memory" => container.memory_managed_by = Some(name.clone()),
                                _ => {}
                            }
                        }
                    }
                }
            }
        }
    }
}
