//! What comes of a round of planning: in active mode PodMigrations, and in dry run only Events.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::PostParams;
use kube::runtime::events::EventType;
use metrics::{counter, gauge, histogram};
use rustc_hash::FxHashMap;

use super::round::{Planned, Round};
use super::{Leader, Mode};
use crate::cluster::{Name, ObjectName, Timestamp, Uid};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::migration::{PLANNED, PodMigration, PodMigrationSpec};
use crate::live::state::now;
use crate::live::within_deadline;

/// How long before the same advice is given again.
const QUIET_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Memory {
    /// When each pod or node was last the subject of an Event.
    told: FxHashMap<Name, Timestamp>,
    unmovable: BTreeMap<Refusal, usize>,
}

impl Memory {
    fn is_news(&mut self, subject: &Name, now: Timestamp) -> bool {
        self.told.retain(|_, at| now.since(*at) < QUIET_FOR);
        let news = !self.told.contains_key(subject);
        self.told.entry(subject.clone()).or_insert(now);
        news
    }

    /// Reasons that no longer apply go to zero.
    fn report_unmovable(&mut self, counts: BTreeMap<Refusal, usize>) {
        self.unmovable.values_mut().for_each(|count| *count = 0);
        self.unmovable.extend(counts);
        for (reason, &count) in &self.unmovable {
            gauge!("trimtab_unmovable_pods", "reason" => reason.name()).set(count as f64);
        }
    }
}

impl Leader {
    pub(super) async fn plan(&mut self) -> Result<()> {
        if self.app.config.rebalancer.mode == Mode::Off {
            return Ok(());
        }
        let state = self.app.state.clone();
        let turn = state.long_work.lock().await;
        let (app, gate, started) = (self.app.clone(), self.gate(None), Instant::now());
        let open = self.open.clone();
        let round = tokio::task::spawn_blocking(move || Round::plan(&app, &gate, &open)).await?;
        drop(turn);
        histogram!("trimtab_plan_duration_seconds").record(started.elapsed());
        gauge!("trimtab_planned_moves").set(round.moves.len() as f64);
        gauge!("trimtab_nodes_short_of_room").set(round.short_of_room.len() as f64);
        self.app.last_plan.lock().clone_from(&round.moves);
        if let Some(cause) = &round.fallback {
            counter!("trimtab_plan_fallbacks_total").increment(1);
            tracing::debug!(cause, "a model failed, so the analytic policy planned");
        }
        self.planning.report_unmovable(round.unmovable);

        for node in &round.short_of_room {
            let note = "it is overloaded, and no other node is a better place for any of its pods that may move";
            self.tell_of_node(node, "ShortOfRoom", note);
        }
        for (node, reasons) in &round.immovable {
            self.tell_of_node(
                node,
                "NothingMayMove",
                &format!("it is overloaded, and none of its pods may move: {reasons:?}"),
            );
        }
        for planned in &round.moves {
            if self.app.config.rebalancer.mode == Mode::Active {
                within_deadline(self.propose(planned)).await?;
            } else {
                self.tell_would_move(planned);
            }
        }
        Ok(())
    }

    /// A planned move goes the same way from here as a hand-written one.
    async fn propose(&mut self, planned: &Planned) -> Result<()> {
        let pod = &planned.pod;
        let spec = PodMigrationSpec {
            pod_name: pod.name().to_owned(),
            pod_uid: Some(planned.uid.0.to_string()),
            target_node: Some(planned.target.to_string()),
            strategy: Some(planned.strategy),
        };
        let mut migration = PodMigration::new("", spec);
        migration.metadata.name = None;
        migration.metadata.generate_name = Some(
            format!("{:.50}", pod.name())
                .trim_end_matches(['.', '-'])
                .to_owned()
                + "-",
        );
        migration.metadata.labels = Some([(PLANNED.to_owned(), "true".to_owned())].into());
        self.app.election.still_leading()?;
        let created = Api::namespaced(self.app.client.clone(), pod.namespace())
            .create(&PostParams::default(), &migration)
            .await?;
        self.open.push(created);
        self.advance(self.open.len() - 1).await
    }

    fn tell_would_move(&mut self, planned: &Planned) {
        let Planned {
            pod,
            uid,
            source,
            target,
            strategy,
            gain,
            cost,
        } = planned;
        if self.planning.is_news(&uid.0, now()) {
            let note = format!(
                "dry run: would move it from {source} to {target} by {strategy:?}, for a gain of {gain:.2} against a cost of {cost:.2}"
            );
            counter!("trimtab_dry_run_moves_total").increment(1);
            self.app.events.publish(
                reference(pod, uid),
                EventType::Normal,
                "WouldMigrate",
                &note,
            );
        }
    }

    fn tell_of_node(&mut self, node: &Name, reason: &str, note: &str) {
        if self
            .planning
            .is_news(&format!("{reason} {node}").into(), now())
        {
            let about = ObjectReference {
                kind: Some("Node".into()),
                name: Some(node.to_string()),
                uid: Some(node.to_string()),
                ..Default::default()
            };
            self.app
                .events
                .publish(about, EventType::Warning, reason, note);
        }
    }
}

fn reference(pod: &ObjectName, uid: &Uid) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.namespace().to_owned()),
        name: Some(pod.name().to_owned()),
        uid: Some(uid.0.to_string()),
        ..ObjectReference::default()
    }
}
