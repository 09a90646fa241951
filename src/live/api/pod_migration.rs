//! The PodMigration resource. `manifests/crds/` is generated from these types.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns repeat their types"
)]

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::names::{FINISHED, MAKES_ROOM, PLANNED, STEERED};
use crate::cluster::{ObjectName, Timestamp, Uid, WorkloadKey};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::history::MoveId;
use crate::decide::rebalance::migration::Phase;
use crate::live::runtime::clock::micro_time;
use crate::live::runtime::clock::timestamp;
use crate::live::runtime::object::{object_name, text};

/// A message may quote what a user or a webhook wrote.
const MAX_MESSAGE_CHARS: usize = 2048;
const MAX_PART_BYTES: usize = 4096;
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(3600);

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
#[kube(
    doc = "One move of a pod to another node. Unless its strategy is Checkpoint, a move is a restart."
)]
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
    #[schemars(length(max = 128))]
    #[serde(rename = "podUID", skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<String>,
    /// The best node if absent.
    #[schemars(length(max = 253))]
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
    /// For Recreate, the pod as JSON, if the move ended and it could not be created again. trimtab never creates a pod from this.
    pub saved_pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
}

/// What has become of the pod's memory, under the experimental strategy Checkpoint.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub state: CheckpointState,
    /// Why it was lost.
    pub cause: Option<String>,
    /// When the container was frozen, by its node's clock.
    pub frozen: Option<MicroTime>,
    pub size_bytes: Option<i64>,
    pub transfer_millis: Option<i64>,
    /// From then until the restored container ran, by the other node's clock.
    pub pause_millis: Option<i64>,
    /// How long the old container ran after its checkpoint. It is 0 if it stayed frozen to its end.
    pub lost_work_millis: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum CheckpointState {
    #[default]
    Taking,
    Transferred,
    Restored,
    Lost,
}

impl Checkpoint {
    pub fn is_lost(&self) -> bool {
        self.state == CheckpointState::Lost
    }

    /// Whether it has been restored or lost.
    pub fn is_settled(&self) -> bool {
        self.is_lost() || self.state == CheckpointState::Restored
    }

    pub fn lost(self, cause: &str) -> Self {
        Self {
            state: CheckpointState::Lost,
            cause: Some(format!("{cause:.MAX_MESSAGE_CHARS$}")),
            ..self
        }
    }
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
        self.message = Some(format!("{message:.MAX_MESSAGE_CHARS$}"));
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

    /// As `time_in_phase`, but a stamp that is missing or far ahead gives way to the object's age.
    pub fn time_finished(&self, now: Timestamp) -> Duration {
        let created = self.creation_timestamp().map(|time| timestamp(time.0));
        let stamp = self
            .phase_since()
            .filter(|stamp| stamp.since(now) < MAX_CLOCK_SKEW);
        now.since(stamp.or(created).unwrap_or_default())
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
        self.labels()
            .get(FINISHED)
            .is_some_and(|value| value == "true")
    }

    /// Whether it says that the planner created it. Any user can say so, so this may only restrict a move.
    pub fn is_planned(&self) -> bool {
        self.labels().contains_key(PLANNED)
    }

    pub fn makes_room(&self) -> bool {
        self.labels().contains_key(MAKES_ROOM)
    }

    pub fn move_id(&self) -> MoveId {
        MoveId {
            migration: self.name(),
            uid: self.metadata.uid.as_deref().map(Into::into),
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.status.as_ref()?.checkpoint.as_ref()
    }

    /// Whether its pod may be frozen, or its memory on the way to the copy.
    pub fn carries_memory(&self) -> bool {
        self.checkpoint().is_some_and(|it| !it.is_settled())
    }

    pub fn saved_pod(&self) -> Option<&str> {
        self.status.as_ref()?.saved_pod.as_deref()
    }

    /// What is worth keeping in memory. Users choose how large the rest is.
    pub fn summary(mut self) -> Self {
        let shorten = |text: &mut String| *text = format!("{text:.MAX_MESSAGE_CHARS$}");
        let mut labels = self.metadata.labels.take().unwrap_or_default();
        labels.retain(|key, _| [FINISHED, PLANNED, MAKES_ROOM].contains(&key.as_str()));
        let mut annotations = self.metadata.annotations.take().unwrap_or_default();
        annotations.retain(|key, _| key == STEERED);
        annotations.values_mut().for_each(shorten);
        self.metadata = ObjectMeta {
            labels: Some(labels),
            annotations: Some(annotations),
            managed_fields: None,
            owner_references: None,
            finalizers: None,
            ..self.metadata
        };
        self.spec
            .pod_uid
            .iter_mut()
            .chain(&mut self.spec.target_node)
            .for_each(shorten);
        if let Some(status) = &mut self.status {
            status
                .reason
                .iter_mut()
                .chain(&mut status.message)
                .for_each(shorten);
            if let Some(saved_pod) = &mut status.saved_pod {
                *saved_pod = String::new();
            }
            if let Some(plan) = &mut status.plan
                && is_oversized(plan)
            {
                plan.youngest_uids = Vec::new();
            }
            status.checkpoint.take_if(|it| is_oversized(it));
            status.plan.take_if(|plan| is_oversized(plan));
            status
                .replacement
                .take_if(|replacement| is_oversized(replacement));
        }
        self
    }

    pub fn workload(&self, plan: &Plan) -> WorkloadKey {
        WorkloadKey {
            kind: plan.workload_kind.as_str().into(),
            name: ObjectName::new(self.namespace_name(), &plan.workload_name),
        }
    }
}

fn is_oversized(part: &impl Serialize) -> bool {
    serde_json::to_vec(part).is_ok_and(|json| json.len() > MAX_PART_BYTES)
}

#[cfg(test)]
mod tests {
    use super::PodMigration;
    use crate::live::api::assert_crd_is_shipped;

    #[test]
    fn a_summary_is_small_whatever_its_author_wrote() {
        let huge = "x".repeat(1 << 20);
        let migration: PodMigration = serde_json::from_value(serde_json::json!({
            "metadata": {"annotations": {"note": huge, "trimtab.dev/steered": huge}, "finalizers": [huge]},
            "spec": {"podName": "web", "podUID": huge, "targetNode": huge},
            "status": {"phase": "Failed", "reason": huge, "message": huge, "savedPod": huge, "replacement": {"name": huge}},
        }))
        .unwrap();
        let summary = migration.summary();
        assert!(serde_json::to_vec(&summary).unwrap().len() < 16 << 10);
        assert!(summary.saved_pod().is_some());
    }

    #[test]
    fn the_shipped_crd_is_the_one_that_the_types_generate() {
        assert_crd_is_shipped::<PodMigration>("src/live/api/pod_migration.rs");
    }
}
