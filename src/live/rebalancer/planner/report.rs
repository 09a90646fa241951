//! What the planner tells people: metrics, and Events on pods and nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::EventType;
use metrics::{counter, gauge, histogram};
use rustc_hash::FxHashMap;

use super::round::{PlannedMove, Round};
use crate::cluster::{Name, Timestamp};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::runtime::clock::now;
use crate::live::runtime::error::describe;
use crate::live::runtime::events::Events;

/// How long before an object gets the same Event again.
const REPEAT_AFTER: Duration = Duration::from_secs(600);

pub struct Reporter {
    events: Events,
    /// When each Event was last published, by its reason and its object's UID.
    published: FxHashMap<(&'static str, Option<String>), Timestamp>,
    unmovable: BTreeMap<Refusal, usize>,
}

impl Reporter {
    pub fn new(events: Events) -> Self {
        Self {
            events,
            published: FxHashMap::default(),
            unmovable: BTreeMap::new(),
        }
    }

    pub fn round(&mut self, round: &Round) {
        histogram!("trimtab_plan_duration_seconds").record(round.duration);
        gauge!("trimtab_planned_moves").set(round.moves.len() as f64);
        gauge!("trimtab_nodes_short_of_room").set(round.short_of_room.len() as f64);
        if let Some(cause) = &round.fallback {
            counter!("trimtab_plan_fallbacks_total").increment(1);
            tracing::debug!(cause, "a model failed, so the analytic policy planned");
        }
        // Reasons that no longer apply go to zero.
        self.unmovable.values_mut().for_each(|count| *count = 0);
        self.unmovable.extend(&round.unmovable);
        for (reason, &count) in &self.unmovable {
            gauge!("trimtab_unmovable_pods", "reason" => reason.name()).set(count as f64);
        }

        let now = now();
        self.published.retain(|_, at| now.since(*at) < REPEAT_AFTER);
        for node in &round.short_of_room {
            let note = "it is overloaded, and no other node is a better place for any of its pods that may move";
            self.publish(
                node_reference(node),
                EventType::Warning,
                "ShortOfRoom",
                note,
            );
        }
        for (node, reasons) in &round.immovable {
            let note = format!("it is overloaded, and none of its pods may move: {reasons:?}");
            self.publish(
                node_reference(node),
                EventType::Warning,
                "NothingMayMove",
                &note,
            );
        }
    }

    pub fn would_move(&mut self, planned: &PlannedMove) {
        let PlannedMove {
            source,
            target,
            strategy,
            gain,
            cost,
            reason,
            ..
        } = planned;
        let mut note = format!(
            "dry run: would move it from {source} to {target} by {strategy:?}, for a gain of {gain:.2} against a cost of {cost:.2}, to {reason}"
        );
        if planned.needs_hand_over {
            note += "; its pods must first be under a scheduler that calls trimtab";
        }
        if self.publish(
            pod_reference(planned),
            EventType::Normal,
            "WouldMigrate",
            &note,
        ) {
            counter!("trimtab_dry_run_moves_total").increment(1);
        }
    }

    pub fn cannot_create(&mut self, planned: &PlannedMove, cause: &anyhow::Error) {
        let note = format!(
            "cannot create a PodMigration for it: {}",
            describe(&**cause)
        );
        self.publish(
            pod_reference(planned),
            EventType::Warning,
            "FailedCreateMigration",
            &note,
        );
    }

    /// Returns false, and publishes nothing, if the object has had this Event lately.
    fn publish(
        &mut self,
        about: ObjectReference,
        type_: EventType,
        reason: &'static str,
        note: &str,
    ) -> bool {
        let key = (reason, about.uid.clone());
        let is_new = !self.published.contains_key(&key);
        if is_new {
            self.published.insert(key, now());
            self.events.publish(about, type_, reason, note);
        }
        is_new
    }
}

/// The kubelet, too, gives a node's name as its UID, and `kubectl describe node` looks for that.
fn node_reference(node: &Name) -> ObjectReference {
    ObjectReference {
        kind: Some("Node".into()),
        name: Some(node.to_string()),
        uid: Some(node.to_string()),
        ..ObjectReference::default()
    }
}

fn pod_reference(planned: &PlannedMove) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(planned.pod.namespace().to_owned()),
        name: Some(planned.pod.name().to_owned()),
        uid: Some(planned.uid.0.to_string()),
        ..ObjectReference::default()
    }
}
