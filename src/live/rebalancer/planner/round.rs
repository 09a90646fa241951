//! One round of planning on a snapshot. Its results are names, so that the snapshot ends with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slotmap::SecondaryMap;

use crate::cluster::{Cluster, Name, Node, ObjectName, PodId, Timestamp, Uid, WorkloadKey};
use crate::decide::place;
use crate::decide::rebalance::evaluator::Move;
use crate::decide::rebalance::fit;
use crate::decide::rebalance::gate::{Gate, Strategy};
use crate::decide::rebalance::plan::Planner;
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
    ) -> Self {
        let started = Instant::now();
        let refusals = refusals(&cluster, gate);
        let mut immovable = immovable_nodes(&cluster, &refusals, gate.now, placement);
        assume_finished(&mut cluster, in_flight, gate.now);
        let plan = planner.plan(&mut cluster, gate, scorer, placement);

        // A node that is shedding pods is judged once they have landed.
        let shedding = |name: &Name| gate.in_flight.iter().any(|other| other.source == *name);
        immovable.retain(|(node, _)| !shedding(node));
        let name = |&node| cluster.node(node).spec().name.clone();
        let short_of_room = plan.short_of_room.iter().map(name);
        Self {
            moves: plan
                .moves
                .iter()
                .map(|planned| PlannedMove::of(&cluster, planned))
                .collect(),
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
    pub gain: f32,
    pub cost: f32,
}

impl PlannedMove {
    fn of(cluster: &Cluster, planned: &Move) -> Self {
        let [source, target] =
            [planned.source, planned.target].map(|node| cluster.node(node).spec().name.clone());
        let &Move {
            strategy,
            gain,
            cost,
            ..
        } = planned;
        let pod = cluster.pod(planned.pod).spec();
        Self {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            workload: pod.template.workload.clone(),
            source,
            target,
            strategy,
            gain,
            cost,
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
