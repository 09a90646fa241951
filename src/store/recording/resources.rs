//! What advice on requests needs beyond a pod's totals: its containers, and what governs their requests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cluster::{Name, Resources, Usage, WorkloadKey};

/// A workload's containers, as its next pod would have them.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadResources {
    pub workload: WorkloadKey,
    /// Init containers come first, in the order in which they start.
    pub containers: Vec<Container>,
    /// What its RuntimeClass adds to the pod's requests.
    #[serde(default)]
    pub overhead: Resources,
    /// The HPAs that scale it on utilization.
    #[serde(default)]
    pub hpas: Vec<Hpa>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: Name,
    #[serde(default)]
    pub role: Role,
    /// These two include the defaults of the API server and of LimitRanges. Zero means unset.
    #[serde(default)]
    pub requests: Resources,
    #[serde(default)]
    pub limits: Resources,
    /// What would undo a patch of this request, or be misled by it, such as `VerticalPodAutoscaler web`.
    #[serde(default)]
    pub cpu_managed_by: Option<Name>,
    #[serde(default)]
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

/// One container of a workload in one interval, over all its replicas.
#[derive(Clone, Debug, PartialEq)]
pub struct ContainerReading {
    pub workload: WorkloadKey,
    pub container: Name,
    /// The replicas' mean CPU, and the most memory that any of them held.
    pub usage: Option<Usage>,
    /// A replica was OOM-killed in this interval, or still shows that it was before.
    pub oom_killed: bool,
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
    pub workloads: BTreeMap<WorkloadKey, WorkloadResources>,
    pub namespaces: BTreeMap<Name, NamespaceLimits>,
    pub containers: BTreeMap<(WorkloadKey, Name), ContainerHistory>,
}
