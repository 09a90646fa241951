//! The ways to move a pod, and which of them its owner and the opt-ins allow.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gate::require;
use super::refusal::Refusal;
use super::settings::Allow;
use crate::cluster::{Cluster, PodSpec};

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Eq, Serialize)]
pub enum Strategy {
    Evict,
    Surge,
    Recreate,
    Checkpoint,
}

impl Strategy {
    /// Whether trimtab itself creates the pod again.
    pub fn recreates(self) -> bool {
        matches!(self, Self::Recreate | Self::Checkpoint)
    }

    /// `asked` is the strategy of a hand-written move.
    pub(super) fn choose(
        allow: &Allow,
        cluster: &Cluster,
        pod: &PodSpec,
        asked: Option<Self>,
    ) -> Result<Self, Refusal> {
        let key = &pod.template.workload;
        let opted_in = pod.template.mobility.disruption.opted_in;
        let allowed = |everywhere: bool| require(everywhere || opted_in, Refusal::OwnerNotAllowed);
        let lone = cluster.pods_of(key).nth(1).is_none();
        let surges = if lone {
            allow.surge || opted_in
        } else {
            allow.surge_replicated
        };
        let unless_lone = || {
            if lone {
                Err(Refusal::LoneReplica)
            } else {
                Ok(Self::Evict)
            }
        };
        let strategy = match &*key.kind {
            "Pod" => {
                let granted = allow
                    .recreate_in
                    .iter()
                    .any(|namespace| **namespace == *pod.name.namespace());
                require(opted_in && granted, Refusal::BarePod)?;
                let by_annotation = pod.template.mobility.keeps_memory;
                // A pod that asks to keep its memory is not restarted in its place.
                if asked.map_or(by_annotation, |asked| asked == Self::Checkpoint) {
                    require(allow.checkpoint, Refusal::CheckpointOff).map(|()| Self::Checkpoint)
                } else {
                    Ok(Self::Recreate)
                }
            }
            "Deployment" if asked.map_or(surges, |asked| asked == Self::Surge) => {
                let catalog = &cluster.catalog;
                let shareable = pod
                    .template
                    .rules
                    .pvcs
                    .iter()
                    .all(|name| catalog.pvcs.get(name).is_some_and(|pvc| !pvc.exclusive));
                let may_overlap = catalog
                    .rollouts
                    .get(key)
                    .is_some_and(|rollout| rollout.may_overlap);
                require(shareable && may_overlap, Refusal::UnsuitableStrategy).map(|()| Self::Surge)
            }
            "Deployment" | "ReplicaSet" => unless_lone(),
            // A Job serves nobody, so its only pod may go.
            "Job" | "CronJob" => allowed(allow.jobs).map(|()| Self::Evict),
            "StatefulSet" => allowed(allow.stateful_sets).and_then(|()| unless_lone()),
            _ => {
                // Another group's kind of the same name is as stateful, or as costly to restart.
                let as_its_namesake = match key.kind_without_group() {
                    "StatefulSet" => allow.stateful_sets,
                    "Job" | "CronJob" => allow.jobs,
                    _ => true,
                };
                allowed(allow.other_owners && as_its_namesake).and_then(|()| unless_lone())
            }
        }?;
        require(
            asked.is_none_or(|asked| asked == strategy),
            Refusal::UnsuitableStrategy,
        )
        .map(|()| strategy)
    }
}
