//! What advice on requests needs beyond a pod's totals: its containers, and what governs their requests.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::cluster::{Name, Resources, Usage, WorkloadKey};

/// A workload's containers, as its next pod would have them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadResources {
    pub workload: WorkloadKey,
    /// Init containers and sidecars are in the order in which they start.
    pub containers: Vec<Container>,
    /// What its RuntimeClass adds to each pod.
    #[serde(default)]
    pub overhead: Resources,
    /// The HPAs that scale it on utilization.
    #[serde(default)]
    pub hpas: Vec<Hpa>,
    /// The most that any HPA may scale it to, or zero.
    #[serde(default)]
    pub max_replicas: u64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: Name,
    #[serde(default)]
    pub role: Role,
    /// Its pods have it, and its template does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub injected: bool,
    /// These two include the defaults of the API server and of LimitRanges. Zero means unset.
    #[serde(default)]
    pub requests: Resources,
    #[serde(default)]
    pub limits: Resources,
    /// What would undo a patch of this request, or be misled by it, such as `VerticalPodAutoscaler web`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_managed_by: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_managed_by: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    App,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    Init,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Hpa {
    pub name: Name,
    /// All of `spec.metrics` in `autoscaling/v2`, since a patch replaces the whole list.
    pub metrics: Vec<serde_json::Value>,
}

/// A metric of an HPA whose target is a percentage of requests.
pub struct UtilizationTarget<'a> {
    /// A JSON pointer to the percentage, from the list of metrics.
    pub pointer: String,
    pub resource: &'a str,
    /// `None` is the whole pod.
    pub container: Option<&'a str>,
    pub percent: u64,
}

impl Hpa {
    pub fn utilization_targets(&self) -> impl Iterator<Item = UtilizationTarget<'_>> {
        self.metrics
            .iter()
            .enumerate()
            .filter_map(|(index, metric)| {
                let key = match metric["type"].as_str()? {
                    "Resource" => "resource",
                    "ContainerResource" => "containerResource",
                    _ => return None,
                };
                let source = &metric[key];
                Some(UtilizationTarget {
                    pointer: format!("/{index}/{key}/target/averageUtilization"),
                    resource: source["name"].as_str()?,
                    container: source["container"].as_str(),
                    percent: source["target"]["averageUtilization"].as_u64()?,
                })
            })
    }
}

/// The tightest bounds of a namespace's LimitRanges and ResourceQuotas.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceLimits {
    pub name: Name,
    #[serde(default)]
    pub cpu: Bounds,
    #[serde(default)]
    pub memory: Bounds,
}

/// Amounts are in millicores or in bytes.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bounds {
    pub container: LimitRange,
    pub pod: LimitRange,
    /// How much more the namespace's pods may request.
    pub quota_left: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LimitRange {
    pub min: Option<u64>,
    pub max: Option<u64>,
    pub max_limit_request_ratio: Option<f64>,
}

/// What a frame says about manifests. An entry stays valid until a later frame replaces it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifests {
    pub workloads: Vec<WorkloadResources>,
    pub namespaces: Vec<NamespaceLimits>,
}

/// One container of a workload, over all its replicas.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ContainerKey {
    pub workload: WorkloadKey,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerReading {
    pub container: ContainerKey,
    /// The replicas' mean CPU, and the most memory that any of them held.
    pub usage: Option<Usage>,
    /// A replica was OOM-killed in this interval, or still shows that it was before.
    pub oom_killed: bool,
}

/// Sums up a container's readings, over its replicas or over the frames of a step.
#[derive(Clone, Copy, Default)]
pub struct ContainerTally {
    cpu_sum: f32,
    count: u32,
    memory: f32,
    pub oom_killed: bool,
}

impl ContainerTally {
    pub fn add(&mut self, usage: Usage) {
        self.cpu_sum += usage.cpu;
        self.count += 1;
        self.memory = self.memory.max(usage.memory);
    }

    pub fn usage(&self) -> Option<Usage> {
        (self.count > 0).then(|| Usage {
            cpu: self.cpu_sum / self.count as f32,
            memory: self.memory,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerHistory {
    /// The steps in which it was measured, in order. Each has the mean CPU and the highest memory.
    pub readings: Vec<(u32, Usage)>,
    /// The first step that shows an OOM kill.
    pub oom_killed_at: Option<usize>,
}

/// The latest that a recording says about its workloads and namespaces, and their containers' use.
#[derive(Default)]
pub struct ResourceCatalog {
    pub workloads: FxHashMap<WorkloadKey, WorkloadResources>,
    pub namespaces: FxHashMap<Name, NamespaceLimits>,
    pub containers: FxHashMap<ContainerKey, ContainerHistory>,
}

impl ResourceCatalog {
    pub(super) fn update(&mut self, manifests: &Manifests) {
        for it in &manifests.workloads {
            self.workloads.insert(it.workload.clone(), it.clone());
        }
        for it in &manifests.namespaces {
            self.namespaces.insert(it.name.clone(), it.clone());
        }
    }

    pub(super) fn add_reading(&mut self, step: usize, key: ContainerKey, tally: ContainerTally) {
        let history = self.containers.entry(key).or_default();
        let reading = tally.usage().map(|usage| (step as u32, usage));
        history.readings.extend(reading);
        if tally.oom_killed {
            history.oom_killed_at.get_or_insert(step);
        }
    }

    pub(super) fn objects(&self) -> usize {
        self.workloads.len() + self.namespaces.len() + self.containers.len()
    }
}
