//! One round of planning: which pods should move now, and where.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::candidates::candidates;
use super::evaluator::{Evaluator, Move};
use super::gate::{Gate, InFlight};
use super::history::AdmittedMove;
use super::proposal::{self, MigrationPolicy};
use crate::cluster::{Cluster, NodeId, PodId, Timestamp, Uid};
use crate::decide::place;
use crate::decide::scorer::Scorer;

/// Pods priced in a round, for each move that may be in flight.
const EVALUATIONS_PER_MOVE: usize = 8;
/// Pods with nowhere to go are cheap to turn down, but not free.
const ATTEMPTS_PER_EVALUATION: usize = 8;
/// The target must be this much emptier now, so that a spike that has passed moves nothing.
const PRESENT_GAP: f32 = 0.05;

#[derive(Debug, Default)]
pub struct RebalancePlan {
    /// In the order chosen. Each was priced as if those before it had happened.
    pub moves: Vec<Move>,
    /// Nodes past a ceiling with pods that may move, none of which has a better place.
    pub short_of_room: Vec<NodeId>,
    /// Why a model failed, so that the analytic policy stood in for it.
    pub fallback: Option<String>,
}

#[derive(Default)]
pub struct Planner {
    /// Decides the close calls. Without one, a pod moves if its Q gains more than the move costs.
    policy: Option<Box<dyn MigrationPolicy>>,
    /// Since which sample of its node a pod's move has been worthwhile without a break.
    worthwhile_since: FxHashMap<Uid, Timestamp>,
}

impl Planner {
    pub fn with_policy(policy: impl MigrationPolicy + 'static) -> Self {
        Self {
            policy: Some(Box::new(policy)),
            ..Self::default()
        }
    }

    pub fn set_policy(&mut self, policy: Option<Box<dyn MigrationPolicy>>) {
        self.policy = policy;
    }

    /// After a break in planning, no move has been worthwhile all along.
    pub fn forget(&mut self) {
        self.worthwhile_since.clear();
    }

    /// Tries moves out on `cluster`, and leaves it as it was.
    pub fn plan(
        &mut self,
        cluster: &mut Cluster,
        gate: &Gate,
        scorer: &mut Scorer,
        placement: &place::Settings,
    ) -> RebalancePlan {
        let earlier = std::mem::take(&mut self.worthwhile_since);
        let Ok(mut evaluator) = Evaluator::new(cluster, scorer, placement, gate.now) else {
            return RebalancePlan::default();
        };
        for (workload, node) in gate.history.departures(gate.settings.cooldown, gate.now) {
            if let Some(node) = cluster.node_id(node) {
                evaluator.departures.insert(workload.clone(), node);
            }
        }
        let (best, mut overloaded_nodes) = best_moves(cluster, gate, &mut evaluator);
        let policy = self.policy.as_deref_mut();
        let worthwhile = proposal::approve(best, policy, cluster, &mut evaluator);
        for candidate in &worthwhile {
            overloaded_nodes.remove(&candidate.source);
        }

        let mut sustained = Vec::new();
        for candidate in worthwhile {
            // By the clock of the samples, so that one sample served again and again sustains nothing.
            let sampled = cluster
                .node(candidate.source)
                .sampled_at()
                .unwrap_or_default();
            let uid = &cluster.pod(candidate.pod).spec().uid;
            let since = earlier.get(uid).copied().unwrap_or(sampled);
            self.worthwhile_since.insert(uid.clone(), since);
            if sampled.since(since) >= gate.settings.sustain {
                sustained.push(candidate);
            }
        }
        let moves = choose(cluster, gate.clone(), &mut evaluator, sustained);
        RebalancePlan {
            moves,
            short_of_room: overloaded_nodes.into_iter().collect(),
            fallback: evaluator.fallback,
        }
    }
}

/// The best move of each promising pod, were it the only one, and the overloaded nodes that they are on.
fn best_moves(
    cluster: &Cluster,
    gate: &Gate,
    evaluator: &mut Evaluator,
) -> (Vec<Move>, BTreeSet<NodeId>) {
    // Moves in flight delay a move, but do not make it any less worthwhile.
    let unhindered = Gate {
        in_flight: Vec::new(),
        ..gate.clone()
    };
    let mut evaluations_left = EVALUATIONS_PER_MOVE.saturating_mul(gate.settings.limits.in_flight);
    let attempts = evaluations_left.saturating_mul(ATTEMPTS_PER_EVALUATION);
    let eligibility = gate.eligibility(cluster).collect();
    let candidates = candidates(cluster, gate, &eligibility, evaluator).into_iter();
    let eligible = candidates.filter_map(|id| Some((id, eligibility[id].ok()?)));

    let (mut best, mut overloaded_nodes) = (Vec::new(), BTreeSet::new());
    for (id, strategy) in eligible.take(attempts) {
        if evaluations_left == 0 {
            break;
        }
        overloaded_nodes.insert(cluster.pod(id).node());
        if let Ok(candidate) = evaluator.best_move(cluster, &unhindered, id, strategy, None) {
            evaluations_left -= 1;
            best.extend(helps_now(cluster, evaluator, &candidate).then_some(candidate));
        }
    }
    overloaded_nodes.retain(|&node| evaluator.is_overloaded(cluster, node));
    (best, overloaded_nodes)
}

fn helps_now(cluster: &Cluster, evaluator: &Evaluator, candidate: &Move) -> bool {
    let [source, target] =
        [candidate.source, candidate.target].map(|node| evaluator.state(cluster, node));
    let load = cluster.load_of(cluster.pod(candidate.pod));
    let peer_distance_cost =
        |node| evaluator.peer_distance_cost(cluster, candidate.pod, &load, node);
    source.cpu() > target.cpu() + PRESENT_GAP
        || (source.memory() > target.memory() + PRESENT_GAP
            && evaluator.is_overloaded(cluster, candidate.source))
        || peer_distance_cost(candidate.source) > peer_distance_cost(candidate.target)
        || evaluator.spare.contains(candidate.source)
}

/// Takes the best moves one by one, pricing again those that an earlier one has touched.
fn choose(
    cluster: &mut Cluster,
    mut gate: Gate,
    evaluator: &mut Evaluator,
    mut candidates: Vec<Move>,
) -> Vec<Move> {
    let mut chosen: Vec<Move> = Vec::new();
    // How many moves had been chosen when a pod was last priced, with the moves in flight counted.
    let mut priced_at = FxHashMap::default();
    while gate.has_room()
        && let Some(index) = next_move(cluster, &candidates)
    {
        let candidate = candidates.swap_remove(index);
        let pod = cluster.pod(candidate.pod);
        let Ok(strategy) = gate.admit(cluster, pod, None) else {
            continue;
        };
        if priced_at.insert(candidate.pod, chosen.len()) != Some(chosen.len()) {
            let repriced = evaluator
                .best_move(cluster, &gate, candidate.pod, strategy, None)
                .ok();
            // A move that was approved at a loss stands for as long as it gets no worse.
            let least = candidate.profit().min(0.0);
            candidates.extend(repriced.filter(|repriced| {
                repriced.profit() >= least && helps_now(cluster, evaluator, repriced)
            }));
            continue;
        }
        let (spec, name) = (pod.spec(), |node| cluster.node(node).spec().name.clone());
        let admitted = AdmittedMove::of(spec, name(candidate.source));
        gate.history
            .begin(admitted, gate.settings.cooldown, gate.now);
        gate.in_flight.push(InFlight {
            workload: spec.template.workload.clone(),
            source: name(candidate.source),
            target: name(candidate.target),
            is_parked: false,
        });
        cluster.relocate(candidate.pod, candidate.target, gate.now);
        evaluator.sort_targets(cluster);
        chosen.push(candidate);
    }
    for undone in chosen.iter().rev() {
        cluster.relocate(undone.pod, undone.source, gate.now);
    }
    chosen
}

/// The most profitable move. Where a node's busiest pod has to stay, its neighbours go lowest tier first.
fn next_move(cluster: &Cluster, candidates: &[Move]) -> Option<usize> {
    let by_profit =
        |a: &usize, b: &usize| candidates[*a].profit().total_cmp(&candidates[*b].profit());
    let best = (0..candidates.len()).max_by(by_profit)?;
    let source = candidates[best].source;
    let cores = |id: &&PodId| cluster.load_of(cluster.pod(**id)).latest;
    let busiest = cluster
        .node(source)
        .pods()
        .iter()
        .max_by(|a, b| cores(a).total_cmp(&cores(b)))?;

    let mut by_tier = BTreeMap::<_, Vec<_>>::new();
    for (index, candidate) in candidates
        .iter()
        .enumerate()
        .filter(|(_, candidate)| candidate.source == source)
    {
        if candidate.pod == *busiest {
            return Some(best);
        }
        by_tier
            .entry(cluster.pod(candidate.pod).spec().template.mobility.tier)
            .or_default()
            .push(index);
    }
    by_tier.into_values().next()?.into_iter().max_by(by_profit)
}
