//! A round of planning: in active mode it writes PodMigrations, and in dry run it only tells.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::PostParams;
use kube::runtime::events::EventType;
use metrics::{counter, gauge, histogram};
use rustc_hash::FxHashMap;

use super::{Leader, Mode, facts};
use crate::cluster::{Cluster, Name, PodSpec, Timestamp, Uid};
use crate::decide::rebalance::fit;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::quote::Move;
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
        if self.app.settings.mode == Mode::Off {
            return Ok(());
        }
        let (app, gate, started) = (self.app.clone(), self.gate(None), Instant::now());
        let mut cluster = app.state.cluster().clone();
        let open = self.open.clone();
        let (cluster, plan, unmovable) = tokio::task::spawn_blocking(move || {
            let unmovable = count_unmovable(&cluster, &gate);
            suppose_finished(&mut cluster, &open, gate.now);
            let plan = app.planner.lock().plan(
                &mut cluster,
                &gate,
                &mut app.valuer.lock(),
                &app.placement,
            );
            (cluster, plan, unmovable)
        })
        .await?;
        histogram!("trimtab_plan_duration_seconds").record(started.elapsed());
        gauge!("trimtab_planned_moves").set(plan.moves.len() as f64);
        gauge!("trimtab_nodes_short_of_room").set(plan.short_of_room.len() as f64);
        if let Some(cause) = &plan.fallback {
            metrics::counter!("trimtab_plan_fallbacks_total").increment(1);
            tracing::debug!(cause, "a model failed, so the analytic policy planned");
        }
        self.planning.report_unmovable(unmovable);

        for &node in &plan.short_of_room {
            self.tell_short_of_room(&cluster.node(node).spec().name);
        }
        for planned in &plan.moves {
            if self.app.settings.mode == Mode::Active {
                within_deadline(self.propose(&cluster, planned)).await?;
            } else {
                self.tell_would_move(&cluster, planned);
            }
        }
        Ok(())
    }

    /// A planned move goes the same way from here as a hand-written one.
    async fn propose(&mut self, cluster: &Cluster, planned: &Move) -> Result<()> {
        let pod = cluster.pod(planned.pod).spec();
        let spec = PodMigrationSpec {
            pod_name: pod.name.name().to_owned(),
            pod_uid: Some(pod.uid.0.to_string()),
            target_node: Some(cluster.node(planned.target).spec().name.to_string()),
            strategy: Some(planned.strategy),
        };
        let mut migration = PodMigration::new("", spec);
        migration.metadata.name = None;
        migration.metadata.generate_name = Some(
            format!("{:.50}", pod.name.name())
                .trim_end_matches(['.', '-'])
                .to_owned()
                + "-",
        );
        migration.metadata.labels = Some([(PLANNED.to_owned(), "true".to_owned())].into());
        self.app.election.still_leading()?;
        let created = Api::namespaced(self.app.client.clone(), pod.name.namespace())
            .create(&PostParams::default(), &migration)
            .await?;
        self.open.push(created);
        self.advance(self.open.len() - 1).await
    }

    fn tell_would_move(&mut self, cluster: &Cluster, planned: &Move) {
        let pod = cluster.pod(planned.pod).spec();
        if self.planning.is_news(&pod.uid.0, now()) {
            let [source, target] =
                [planned.source, planned.target].map(|node| &cluster.node(node).spec().name);
            let Move {
                strategy,
                gain,
                cost,
                ..
            } = planned;
            let note = format!(
                "dry run: would move it from {source} to {target} by {strategy:?}, for a gain of {gain:.2} against a cost of {cost:.2}"
            );
            counter!("trimtab_dry_run_moves_total").increment(1);
            self.app
                .events
                .publish(reference(pod), EventType::Normal, "WouldMigrate", &note);
        }
    }

    fn tell_short_of_room(&mut self, node: &Name) {
        if self.planning.is_news(node, now()) {
            let about = ObjectReference {
                kind: Some("Node".into()),
                name: Some(node.to_string()),
                uid: Some(node.to_string()),
                ..Default::default()
            };
            let note = "it is overloaded, and no other node is a better place for any of its pods that may move";
            self.app
                .events
                .publish(about, EventType::Warning, "ShortOfRoom", note);
        }
    }
}

fn reference(pod: &PodSpec) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(pod.name.namespace().to_owned()),
        name: Some(pod.name.name().to_owned()),
        uid: Some(pod.uid.0.to_string()),
        ..ObjectReference::default()
    }
}

fn count_unmovable(cluster: &Cluster, gate: &Gate) -> BTreeMap<Refusal, usize> {
    let mut counts = BTreeMap::new();
    for (_, pod) in cluster.pods() {
        if let Err(refusal) = gate
            .eligible(cluster, pod, None)
            .and_then(|_| fit::can_judge(cluster, pod))
        {
            *counts.entry(refusal).or_default() += 1;
        }
    }
    counts
}

/// So that a node does not shed a second pod for load that is already leaving it.
fn suppose_finished(cluster: &mut Cluster, open: &[PodMigration], now: Timestamp) {
    for migration in open {
        let Some(plan) = migration.plan_in_flight() else {
            continue;
        };
        let uid = Uid(plan.pod_uid.as_str().into());
        match (cluster.pod_id(&uid), cluster.node_id(&plan.target)) {
            _ if facts::successor(cluster, migration, plan).is_some() => {
                cluster.remove_pod(&uid, now)
            }
            (Some(pod), Some(target)) => cluster.relocate(pod, target, now),
            _ => {}
        }
    }
}
