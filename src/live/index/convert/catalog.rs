//! Budgets, volumes and the progress of workloads.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PodTemplateSpec};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::entry;
use super::selectors::{label_selector, node_term};
use crate::cluster::{
    NodeTerm, ObjectName, Operator, Pdb, Pvc, RolloutStatus, Selector, Timestamp, WorkloadKey,
};
use crate::live::api::names::TEMPLATE_HASH;
use crate::live::runtime::clock::timestamp;
use crate::live::runtime::object::{list, text};

/// Older volumes state their reach in these labels, with `__` between several values.
const TOPOLOGY_LABELS: [&str; 4] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// `None` for a budget without a selector, which covers no pod.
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
    let volume = spec
        .volume_name
        .as_deref()
        .filter(|_| pvc.metadata.deletion_timestamp.is_none())?;
    Some(Pvc {
        volume: volume.into(),
        exclusive: !list(&spec.access_modes)
            .iter()
            .any(|mode| mode.ends_with("Many")),
    })
}

/// The nodes that can reach a volume; `None` if all can.
pub fn reach(volume: &PersistentVolume) -> Option<Vec<NodeTerm>> {
    let spec = volume.spec.as_ref()?;
    if let Some(required) = spec
        .node_affinity
        .as_ref()
        .and_then(|affinity| affinity.required.as_ref())
    {
        return Some(required.node_selector_terms.iter().map(node_term).collect());
    }
    // Its data is on one node, and it does not say which.
    if spec.host_path.is_some() {
        return Some(Vec::new());
    }
    let test = |key: &str| {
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
    let tests: Vec<_> = TOPOLOGY_LABELS.into_iter().filter_map(test).collect();
    (!tests.is_empty()).then(|| {
        vec![NodeTerm {
            labels: Selector(tests),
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

pub fn deployment_rollout(deployment: &Deployment) -> Option<RolloutStatus> {
    let (spec, status) = (deployment.spec.as_ref()?, deployment.status.as_ref()?);
    let counts = [
        status.replicas,
        status.updated_replicas,
        status.available_replicas,
    ];
    Some(RolloutStatus {
        settled: status.observed_generation >= deployment.metadata.generation
            && all_wanted(&counts, spec.replicas),
        pinned: is_pinned(&spec.template),
        may_overlap: spec
            .strategy
            .as_ref()
            .is_none_or(|strategy| text(&strategy.type_) != "Recreate"),
    })
}

/// `None` for one of a Deployment, which speaks for it.
pub fn replica_set_rollout(set: &ReplicaSet) -> Option<RolloutStatus> {
    let (spec, status) = (set.spec.as_ref()?, set.status.as_ref()?);
    let counts = [Some(status.replicas), status.available_replicas];
    entry(&set.metadata.labels, TEMPLATE_HASH)
        .is_none()
        .then(|| RolloutStatus {
            settled: status.observed_generation >= set.metadata.generation
                && all_wanted(&counts, spec.replicas),
            pinned: spec.template.as_ref().is_some_and(is_pinned),
            may_overlap: false,
        })
}

fn all_wanted(counts: &[Option<i32>], wanted: Option<i32>) -> bool {
    counts
        .iter()
        .all(|count| count.unwrap_or(0) == wanted.unwrap_or(1))
}

pub fn stateful_set_rollout(set: &StatefulSet) -> Option<RolloutStatus> {
    let (spec, status) = (set.spec.as_ref()?, set.status.as_ref()?);
    let counts = [
        Some(status.replicas),
        status.updated_replicas,
        status.available_replicas,
    ];
    Some(RolloutStatus {
        settled: status.observed_generation >= set.metadata.generation
            && all_wanted(&counts, spec.replicas),
        pinned: is_pinned(&spec.template),
        may_overlap: false,
    })
}

pub fn last_scaling(autoscaler: &HorizontalPodAutoscaler) -> Option<(WorkloadKey, Timestamp)> {
    let (target, status) = (
        &autoscaler.spec.as_ref()?.scale_target_ref,
        autoscaler.status.as_ref()?,
    );
    // One that cannot read its metrics reports a wish for zero.
    let wants_to = status.desired_replicas > 0
        && status
            .current_replicas
            .is_some_and(|current| current != status.desired_replicas);
    let at = if wants_to {
        Timestamp::from_millis(i64::MAX)
    } else {
        timestamp(status.last_scale_time.as_ref()?.0)
    };
    let name = ObjectName::new(text(&autoscaler.metadata.namespace), &target.name);
    Some((
        WorkloadKey {
            kind: target.kind.as_str().into(),
            name,
        },
        at,
    ))
}
