//! A round of planning: in active mode it writes PodMigrations, and in dry run it only tells.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::PostParams;
use kube::runtime::events::EventType;
use metrics::{counter, gauge, histogram};
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::{Leader, Mode, facts};
use crate::cluster::{Cluster, Name, Node, ObjectName, PodId, PodSpec, Timestamp, Uid};
use crate::decide::place;
use crate::decide::rebalance::fit;
use crate::decide::rebalance::gate::{Gate, Strategy};
use crate::decide::rebalance::quote::Move;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::value::NodeState;
use crate::live::migration::{PLANNED, PodMigration, PodMigrationSpec};
use crate::live::state::now;
use crate::live::within_deadline;

/// How long before the same advice is given again.
const QUIET_FOR: Duration = Duration::from_secs(600);

/// A move of the last plan, by names.
#[derive(Clone)]
pub struct Planned {
    pub pod: ObjectName,
    pub source: Name,
    pub target: Name,
    pub strategy: Strategy,
    pub gain: f32,
    pub cost: f32,
}

impl Planned {
    fn of(cluster: &Cluster, planned: &Move) -> Self {
        let [source, target] =
            [planned.source, planned.target].map(|node| cluster.node(node).spec().name.clone());
        let &Move {
            strategy,
            gain,
            cost,
            ..
        } = planned;
        Self {
            pod: cluster.pod(planned.pod).spec().name.clone(),
            source,
            target,
            strategy,
            gain,
            cost,
        }
    }
}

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
        let mut cluster = app.state.snapshot();
        let open = self.open.clone();
        let (cluster, plan, unmovable, immovable) = tokio::task::spawn_blocking(move || {
            let refusals = refusals(&cluster, &gate);
            let unmovable = count_unmovable(&refusals);
            let mut immovable =
                immovable_nodes(&cluster, &refusals, gate.now, &app.config.placement);
            suppose_finished(&mut cluster, &open, gate.now);
            let mut plan = app.planner.lock().plan(
                &mut cluster,
                &gate,
                &mut app.valuer.lock(),
                &app.config.placement,
            );
            // A node that is shedding pods is judged once they have landed.
            let shedding = |name: &Name| gate.in_flight.iter().any(|other| other.source == *name);
            plan.short_of_room
                .retain(|&node| !shedding(&cluster.node(node).spec().name));
            immovable.retain(|(node, _)| !shedding(node));
            (cluster, plan, unmovable, immovable)
        })
        .await?;
        drop(turn);
        histogram!("trimtab_plan_duration_seconds").record(started.elapsed());
        gauge!("trimtab_planned_moves").set(plan.moves.len() as f64);
        gauge!("trimtab_nodes_short_of_room").set(plan.short_of_room.len() as f64);
        *self.app.last_plan.lock() = plan
            .moves
            .iter()
            .map(|planned| Planned::of(&cluster, planned))
            .collect();
        if let Some(cause) = &plan.fallback {
            metrics::counter!("trimtab_plan_fallbacks_total").increment(1);
            tracing::debug!(cause, "a model failed, so the analytic policy planned");
        }
        self.planning.report_unmovable(unmovable);

        for &node in &plan.short_of_room {
            let note = "it is overloaded, and no other node is a better place for any of its pods that may move";
            self.tell_of_node(&cluster.node(node).spec().name, "ShortOfRoom", note);
        }
        for (node, reasons) in immovable {
            self.tell_of_node(
                &node,
                "NothingMayMove",
                &format!("it is overloaded, and none of its pods may move: {reasons:?}"),
            );
        }
        for planned in &plan.moves {
            if self.app.config.rebalancer.mode == Mode::Active {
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
            let Planned {
                source,
                target,
                strategy,
                gain,
                cost,
                ..
            } = Planned::of(cluster, planned);
            let note = format!(
                "dry run: would move it from {source} to {target} by {strategy:?}, for a gain of {gain:.2} against a cost of {cost:.2}"
            );
            counter!("trimtab_dry_run_moves_total").increment(1);
            self.app
                .events
                .publish(reference(pod), EventType::Normal, "WouldMigrate", &note);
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

/// The pods that may not move, each with the reason.
type Refusals = SecondaryMap<PodId, Refusal>;

fn refusals(cluster: &Cluster, gate: &Gate) -> Refusals {
    let refusal = |(id, eligible): (PodId, Result<Strategy, Refusal>)| {
        let judged = eligible.and_then(|_| fit::can_judge(cluster, cluster.pod(id)));
        Some((id, judged.err()?))
    };
    gate.eligibility(cluster).filter_map(refusal).collect()
}

fn count_unmovable(refusals: &Refusals) -> BTreeMap<Refusal, usize> {
    let mut counts = BTreeMap::new();
    for &reason in refusals.values() {
        *counts.entry(reason).or_default() += 1;
    }
    counts
}

/// So that a node does not shed a second pod for load that is already leaving it.
fn suppose_finished(cluster: &mut Cluster, open: &[PodMigration], now: Timestamp) {
    for migration in open {
        let Some(plan) = migration.plan_in_flight() else {
            continue;
        };
        match facts::arrival(cluster, migration) {
            Some(arrival) => cluster.relocate(arrival.pod, arrival.target, now),
            None => cluster.remove_pod(&Uid(plan.pod_uid.as_str().into()), now),
        }
    }
}

/// Overloaded nodes on which no pod may move, each with the reasons.
fn immovable_nodes(
    cluster: &Cluster,
    refusals: &Refusals,
    now: Timestamp,
    placement: &place::Settings,
) -> Vec<(Name, BTreeSet<Refusal>)> {
    let overloaded = cluster.nodes().filter(|(_, node)| {
        cluster.is_measured(node, now)
            && placement
                .overload(&NodeState::of(cluster, node, now))
                .is_some()
    });
    let reasons = |node: &Node| {
        node.pods()
            .iter()
            .map(|&id| refusals.get(id).copied())
            .collect::<Option<_>>()
    };
    overloaded
        .filter_map(|(_, node)| Some((node.spec().name.clone(), reasons(node)?)))
        .collect()
}
