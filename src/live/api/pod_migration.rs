//! The PodMigration resource. `manifests/crds/` is generated from these types.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns repeat their types"
)]

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{FINISHED, PLANNED};
use crate::cluster::{ObjectName, Timestamp, Uid, WorkloadKey};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::Phase;
use crate::live::runtime::clock::micro_time;
use crate::live::runtime::clock::timestamp;
use crate::live::runtime::object::{object_name, text};

/// Which pod to move, and optionally where and how. It cannot be changed.
#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "trimtab.dev",
    version = "v1alpha1",
    kind = "PodMigration",
    namespaced,
    status = "Status",
    shortname = "pmig"
)]
#[kube(doc = "One move of a pod to another node. A move is a restart.")]
#[kube(printcolumn(name = "Pod", type_ = "string", json_path = ".spec.podName"))]
#[kube(printcolumn(
    name = "Strategy",
    type_ = "string",
    json_path = ".status.plan.strategy"
))]
#[kube(printcolumn(name = "From", type_ = "string", json_path = ".status.plan.source"))]
#[kube(printcolumn(name = "To", type_ = "string", json_path = ".status.plan.target"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"))]
#[kube(printcolumn(
    name = "Landed",
    type_ = "string",
    json_path = ".status.replacement.node",
    priority = "1"
))]
#[kube(printcolumn(
    name = "Predicted",
    type_ = "number",
    json_path = ".status.predictedGain",
    priority = "1"
))]
#[kube(printcolumn(
    name = "Measured",
    type_ = "number",
    json_path = ".status.measuredGain",
    priority = "1"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[x_kube(validation = Rule::new("self == oldSelf").message("the spec of a PodMigration is immutable"))]
#[serde(rename_all = "camelCase")]
pub struct PodMigrationSpec {
    /// A pod in the namespace of this PodMigration.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9][-a-z0-9.]*$"))]
    pub pod_name: String,
    /// If given, no other pod of that name is moved.
    #[serde(rename = "podUID", skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    /// The best node if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_node: Option<String>,
    /// The one that suits the pod if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    pub phase_since: Option<MicroTime>,
    /// Why the move waits, or how it ended, in one word.
    pub reason: Option<String>,
    pub message: Option<String>,
    pub plan: Option<Plan>,
    pub replacement: Option<Replacement>,
    /// The fall in the cluster's cost that the model expected. docs/reference/migration.md gives the unit.
    pub predicted_gain: Option<f64>,
    /// The fall in the cost of the two nodes, from the plan until a while after the move.
    pub measured_gain: Option<f64>,
    /// Whether the gain and the workload's health have been looked at.
    pub reviewed: Option<bool>,
    /// For Recreate, the pod as JSON, until it has been created again.
    pub saved_pod: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub made: MicroTime,
    pub strategy: Strategy,
    pub source: String,
    pub target: String,
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    pub workload_kind: String,
    pub workload_name: String,
    #[serde(rename = "controllerUID")]
    pub controller_uid: Option<String>,
    pub scheduler: String,
    /// How many pods the workload had.
    pub replicas: u32,
    /// When the workload's youngest pods were created. The replacement is a pod that came after them.
    pub youngest_created: MicroTime,
    #[serde(rename = "youngestUIDs")]
    pub youngest_uids: Vec<String>,
    /// The cost of the two nodes when the plan was made.
    pub cost_before: f64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Replacement {
    pub name: String,
    pub node: Option<String>,
    /// When it was first seen on its node.
    pub bound: Option<MicroTime>,
}

impl Status {
    /// Stamps the phase only if it is new.
    pub fn set(&mut self, phase: Phase, reason: String, message: String, now: Timestamp) {
        if self.phase != phase || self.phase_since.is_none() {
            self.phase_since = Some(micro_time(now));
        }
        self.phase = phase;
        self.reason = Some(reason);
        self.message = Some(message);
    }
}

impl Plan {
    pub fn pod(&self) -> Uid {
        Uid(self.pod_uid.as_str().into())
    }
}

impl PodMigration {
    pub fn name(&self) -> ObjectName {
        object_name(&self.metadata)
    }

    pub fn namespace_name(&self) -> &str {
        text(&self.metadata.namespace)
    }

    pub fn phase(&self) -> Phase {
        self.status
            .as_ref()
            .map(|status| status.phase)
            .unwrap_or_default()
    }

    pub fn reason(&self) -> &str {
        self.status
            .as_ref()
            .and_then(|status| status.reason.as_deref())
            .unwrap_or_default()
    }

    pub fn phase_since(&self) -> Option<Timestamp> {
        Some(timestamp(self.status.as_ref()?.phase_since.as_ref()?.0))
    }

    /// By the stored stamp, which another replica's clock may have made.
    pub fn time_in_phase(&self, now: Timestamp) -> Duration {
        now.since(self.phase_since().unwrap_or_default())
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.status.as_ref()?.plan.as_ref()
    }

    pub fn plan_in_flight(&self) -> Option<&Plan> {
        self.plan().filter(|_| self.phase().is_in_flight())
    }

    pub fn replacement(&self) -> Option<&Replacement> {
        self.status.as_ref()?.replacement.as_ref()
    }

    /// Whether the replacement is on the planned node. `None` while it is on none.
    pub fn is_on_target(&self) -> Option<bool> {
        Some(*self.replacement()?.node.as_ref()? == self.plan()?.target)
    }

    pub fn is_finished(&self) -> bool {
        self.labels().contains_key(FINISHED)
    }

    /// Rather than written by hand.
    pub fn is_planned(&self) -> bool {
        self.labels().contains_key(PLANNED)
    }

    pub fn workload(&self, plan: &Plan) -> WorkloadKey {
        WorkloadKey {
            kind: plan.workload_kind.as_str().into(),
            name: ObjectName::new(self.namespace_name(), &plan.workload_name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PodMigration;
    use crate::live::api::assert_crd_is_shipped;

    #[test]
    fn the_shipped_crd_is_the_one_that_the_types_generate() {
        assert_crd_is_shipped::<PodMigration>("src/live/api/pod_migration.rs");
    }
}
