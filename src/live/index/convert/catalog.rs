//! PDBs, PVCs, PVs, HPAs and the rollout status of workloads.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PodTemplateSpec};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::pod::kind_of;
use super::requests::template_request;
use super::selectors::{label_selector, node_term};
use super::{entry, resources};
use crate::cluster::{
    NodeTerm, ObjectName, Operator, Pdb, Pvc, Resources, RolloutStatus, Selector, Timestamp,
    WorkloadKey,
};
use crate::live::api::names::TEMPLATE_HASH;
use crate::live::runtime::clock::timestamp;
use crate::live::runtime::object::{list, text};

/// Older volumes state their topology in these labels, with `__` between several values.
const TOPOLOGY_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// Returns `None` for a PDB without a selector, which covers no pod.
pub fn pdb(pdb: &PodDisruptionBudget) -> Option<Pdb> {
    let spec = pdb.spec.as_ref()?;
    let is = |field: &Option<IntOrString>, percent: &str| matches!(field, Some(IntOrString::String(value)) if value == percent);
    let current = pdb
        .status
        .as_ref()
        .filter(|status| status.observed_generation >= pdb.metadata.generation);
    Some(Pdb {
        pods: label_selector(spec.selector.as_ref()?),
        disruptions_allowed: current
            .and_then(|status| status.disruptions_allowed.try_into().ok())
            .unwrap_or(0),
        forbids_all: spec.max_unavailable == Some(IntOrString::Int(0))
            || is(&spec.max_unavailable, "0%")
            || is(&spec.min_available, "100%"),
    })
}

pub fn pvc(pvc: &PersistentVolumeClaim) -> Option<Pvc> {
    let spec = pvc.spec.as_ref()?;
    if pvc.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let volume = spec.volume_name.as_deref()?;
    Some(Pvc {
        volume: volume.into(),
        exclusive: !list(&spec.access_modes)
            .iter()
            .any(|mode| mode.ends_with("Many")),
    })
}

/// Returns a volume's node affinity, or `None` if every node can mount it.
pub fn reach(volume: &PersistentVolume) -> Option<Vec<NodeTerm>> {
    let spec = volume.spec.as_ref()?;
    if let Some(required) = spec
        .node_affinity
        .as_ref()
        .and_then(|affinity| affinity.required.as_ref())
    {
        return Some(required.node_selector_terms.iter().map(node_term).collect());
    }
    // A hostPath volume's data is on one node that it does not name, so no node matches.
    if spec.host_path.is_some() {
        return Some(Vec::new());
    }
    let requirement = |key: &str| {
        Some((
            key.into(),
            Operator::In(
                entry(&volume.metadata.labels, key)?
                    .split("__")
                    .map(Into::into)
                    .collect(),
            ),
        ))
    };
    let requirements: Vec<_> = TOPOLOGY_LABELS
        .into_iter()
        .filter_map(requirement)
        .collect();
    (!requirements.is_empty()).then(|| {
        vec![NodeTerm {
            labels: Selector(requirements),
            name: Vec::new(),
        }]
    })
}

fn is_pinned(template: &PodTemplateSpec) -> bool {
    template
        .spec
        .as_ref()
        .is_some_and(|spec| !text(&spec.node_name).is_empty())
}

/// A request that cannot be read fits no node.
fn requests(template: &PodTemplateSpec) -> Resources {
    let Some(spec) = &template.spec else {
        return Resources::default();
    };
    resources(|resource| template_request(spec, resource)).unwrap_or(Resources {
        millicores: u64::MAX,
        bytes: u64::MAX,
    })
}

pub fn deployment_rollout(deployment: &Deployment) -> Option<RolloutStatus> {
    let spec = deployment.spec.as_ref()?;
    let status = deployment.status.as_ref()?;
    let counts = [
        status.replicas,
        status.updated_replicas,
        status.available_replicas,
    ];
    Some(RolloutStatus {
        settled: status.observed_generation >= deployment.metadata.generation
            && all_at_desired(&counts, spec.replicas),
        pinned: is_pinned(&spec.template),
        may_overlap: spec
            .strategy
            .as_ref()
            .is_none_or(|strategy| text(&strategy.type_) != "Recreate"),
        requests: requests(&spec.template),
    })
}

/// Returns `None` for a Deployment's ReplicaSet, since the Deployment's status covers it.
pub fn replica_set_rollout(set: &ReplicaSet) -> Option<RolloutStatus> {
    let spec = set.spec.as_ref()?;
    let status = set.status.as_ref()?;
    let counts = [Some(status.replicas), status.available_replicas];
    entry(&set.metadata.labels, TEMPLATE_HASH)
        .is_none()
        .then(|| RolloutStatus {
            settled: status.observed_generation >= set.metadata.generation
                && all_at_desired(&counts, spec.replicas),
            pinned: spec.template.as_ref().is_some_and(is_pinned),
            may_overlap: false,
            requests: spec.template.as_ref().map(requests).unwrap_or_default(),
        })
}

fn all_at_desired(counts: &[Option<i32>], desired: Option<i32>) -> bool {
    counts
        .iter()
        .all(|count| count.unwrap_or(0) == desired.unwrap_or(1))
}

pub fn stateful_set_rollout(set: &StatefulSet) -> Option<RolloutStatus> {
    let spec = set.spec.as_ref()?;
    let status = set.status.as_ref()?;
    let counts = [
        Some(status.replicas),
        status.updated_replicas,
        status.available_replicas,
    ];
    Some(RolloutStatus {
        settled: status.observed_generation >= set.metadata.generation
            && all_at_desired(&counts, spec.replicas),
        pinned: is_pinned(&spec.template),
        may_overlap: false,
        requests: requests(&spec.template),
    })
}

pub fn last_scaling(hpa: &HorizontalPodAutoscaler) -> Option<(WorkloadKey, Timestamp)> {
    let target = &hpa.spec.as_ref()?.scale_target_ref;
    let status = hpa.status.as_ref()?;
    // An HPA that cannot read its metrics reports 0 desired replicas.
    let is_scaling = status.desired_replicas > 0
        && status
            .current_replicas
            .is_some_and(|current| current != status.desired_replicas);
    let at = if is_scaling {
        Timestamp::from_millis(i64::MAX)
    } else {
        timestamp(status.last_scale_time.as_ref()?.0)
    };
    let name = ObjectName::new(text(&hpa.metadata.namespace), &target.name);
    Some((
        WorkloadKey {
            kind: kind_of(text(&target.api_version), &target.kind).into(),
            name,
        },
        at,
    ))
}
