//! One round of planning on a snapshot. Its results are names, so that the snapshot ends with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slotmap::SecondaryMap;

use crate::cluster::{Cluster, Name, Node, ObjectName, PodId, Timestamp, Uid, WorkloadKey};
use crate::decide::place;
use crate::decide::rebalance::evaluator::{Move, Purpose};
use crate::decide::rebalance::fit;
use crate::decide::rebalance::gate::{Gate, Strategy};
use crate::decide::rebalance::plan::{Horizon, Planner};
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::scorer::Scorer;
use crate::decide::value::NodeState;
use crate::live::api::pod_migration::PodMigration;
use crate::live::rebalancer::in_flight::arrival;

pub struct Round {
    pub moves: Vec<PlannedMove>,
    /// Overloaded nodes with pods that may move, but with no better place for them.
    pub short_of_room: Vec<Name>,
    /// Overloaded nodes on which no pod may move, each with the reasons.
    pub immovable: Vec<(Name, BTreeSet<Refusal>)>,
    /// How many pods may not move, by reason.
    pub unmovable: BTreeMap<Refusal, usize>,
    /// Nodes with a move that only the hourly cap holds back.
    pub held_by_cap: Vec<Name>,
    /// Why a model failed, if one did.
    pub fallback: Option<String>,
    pub duration: Duration,
}

impl Round {
    /// Blocks for up to a second in a large cluster.
    pub fn plan(
        mut cluster: Cluster,
        gate: &Gate,
        in_flight: &[Arc<PodMigration>],
        planner: &mut Planner,
        scorer: &mut Scorer,
        placement: &place::Settings,
        horizon: Horizon,
    ) -> Self {
        let started = Instant::now();
        let refusals = refusals(&cluster, gate);
        let mut immovable = immovable_nodes(&cluster, &refusals, gate.now, placement);
        assume_finished(&mut cluster, in_flight, gate.now);
        let plan = planner.plan(&mut cluster, gate, scorer, placement, horizon);

        let describe = |planned| PlannedMove::carry_out(&mut cluster, planned, gate.now);
        let moves = plan.moves.iter().map(describe).collect();

        // A node that is shedding pods is judged once they have landed.
        let shedding = |name: &Name| gate.in_flight.iter().any(|other| other.source == *name);
        immovable.retain(|(node, _)| !shedding(node));
        let name = |&node| cluster.node(node).spec().name.clone();
        let short_of_room = plan.short_of_room.iter().map(name);
        Self {
            moves,
            held_by_cap: plan.held_by_cap.iter().map(name).collect(),
            short_of_room: short_of_room.filter(|node| !shedding(node)).collect(),
            immovable,
            unmovable: count_unmovable(&refusals),
            fallback: plan.fallback,
            duration: started.elapsed(),
        }
    }
}

/// A move of the last plan, by names.
#[derive(Clone)]
pub struct PlannedMove {
    pub pod: ObjectName,
    pub uid: Uid,
    pub workload: WorkloadKey,
    pub source: Name,
    pub target: Name,
    pub strategy: Strategy,
    /// For a step of a chain, these are those of the rest of the chain.
    pub gain: f32,
    pub cost: f32,
    /// Each node's CPU utilization before the move and after it.
    pub source_cpu: [f32; 2],
    pub target_cpu: [f32; 2],
    /// It follows "in order to".
    pub reason: String,
    pub makes_room: bool,
    pub scheduler: Name,
    /// Its scheduler does not call trimtab yet, so only a dry run lists it.
    pub needs_hand_over: bool,
}

impl PlannedMove {
    /// Moves the pod in `cluster`, so that the next move is described as it will find the nodes.
    fn carry_out(cluster: &mut Cluster, planned: &Move, now: Timestamp) -> Self {
        let ends = [planned.source, planned.target];
        let cpu =
            |cluster: &Cluster| ends.map(|id| NodeState::of(cluster, cluster.node(id), now).cpu());
        let before = cpu(cluster);
        cluster.relocate(planned.pod, planned.target, now);
        let after = cpu(cluster);
        let [source, target] = ends.map(|node| cluster.node(node).spec().name.clone());
        let pod = cluster.pod(planned.pod).spec();
        Self {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            workload: pod.template.workload.clone(),
            source,
            target,
            strategy: planned.strategy,
            gain: planned.gain,
            cost: planned.cost,
            source_cpu: [before[0], after[0]],
            target_cpu: [before[1], after[1]],
            reason: match planned.purpose {
                Purpose::Balance => "balance load and latency".into(),
                Purpose::Pack => "empty a spare node".into(),
                Purpose::Relieve => "relieve a node at or near a ceiling".into(),
                Purpose::MakeRoomFor(hot) => {
                    format!("make room for {}", cluster.pod(hot).spec().name)
                }
            },
            makes_room: matches!(planned.purpose, Purpose::MakeRoomFor(_)),
            scheduler: pod.template.mobility.scheduler.clone(),
            needs_hand_over: false,
        }
    }
}

/// The pods that may not move, each with the reason.
type Refusals = SecondaryMap<PodId, Refusal>;

fn refusals(cluster: &Cluster, gate: &Gate) -> Refusals {
    let refusal = |(id, eligible): (PodId, Result<Strategy, Refusal>)| {
        let judged = eligible.and_then(|_| fit::can_evaluate(cluster, cluster.pod(id)));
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
fn assume_finished(cluster: &mut Cluster, in_flight: &[Arc<PodMigration>], now: Timestamp) {
    for migration in in_flight {
        let Some(plan) = migration.plan_in_flight() else {
            continue;
        };
        match arrival(cluster, migration) {
            Some(arrival) => cluster.relocate(arrival.pod, arrival.target, now),
            None => cluster.remove_pod(&plan.pod(), now),
        }
    }
}

fn immovable_nodes(
    cluster: &Cluster,
    refusals: &Refusals,
    now: Timestamp,
    placement: &place::Settings,
) -> Vec<(Name, BTreeSet<Refusal>)> {
    let overloaded = cluster.nodes().filter(|(_, node)| {
        cluster.is_measured(node, now)
            && placement
                .on(node)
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
