//! One round of planning: which pods should move now, and where.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::candidates::{self, Candidate};
use super::evaluator::{Evaluator, Move};
use super::gate::Gate;
use super::proposal::{self, MigrationPolicy};
use super::selection::{self, helps_now};
use crate::cluster::{Cluster, NodeId, Timestamp, Uid};
use crate::decide::place;
use crate::decide::scorer::Scorer;

/// Pods priced in a round, for each move that it may hold.
const EVALUATIONS_PER_MOVE: usize = 8;
/// Pods with nowhere to go are cheap to turn down, but not free.
const ATTEMPTS_PER_EVALUATION: usize = 4;
/// A search for a chain prices several pods.
const EVALUATIONS_PER_CHAIN: usize = 4;
/// So that a node which no chain can help leaves searches for the others.
const MAX_CHAINS_PER_NODE: usize = 4;
/// Any tenant can add pools, so past this many they share the work of this many.
const MAX_POOLS_IN_FULL: usize = 32;

/// How far a plan goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Horizon {
    /// The moves that may start now, side by side.
    Now,
    /// Up to this many moves, each starting once the last has landed, so that no cap on moves in flight binds.
    InTurn(usize),
}

#[derive(Debug, Default)]
pub struct RebalancePlan {
    /// In the order chosen. Each was priced as if those before it had happened.
    pub moves: Vec<Move>,
    /// Nodes past a ceiling with pods that may move, none of which has a better place.
    pub short_of_room: Vec<NodeId>,
    /// Nodes with a move that only the hourly cap holds back.
    pub held_by_cap: BTreeSet<NodeId>,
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
        horizon: Horizon,
    ) -> RebalancePlan {
        let earlier = std::mem::take(&mut self.worthwhile_since);
        let mut evaluator = Evaluator::new(cluster, scorer, placement, gate.now);
        for (workload, node) in gate.history.departures(gate.settings.cooldown, gate.now) {
            if let Some(node) = cluster.node_id(node) {
                evaluator.departures.insert(workload.clone(), node);
            }
        }
        let (best, mut overloaded_nodes) = best_moves(cluster, gate, &mut evaluator, horizon);
        let policy = self.policy.as_deref_mut();
        let worthwhile = proposal::approve(best, policy, cluster, &mut evaluator);
        for candidate in &worthwhile {
            overloaded_nodes.remove(&candidate.source);
        }

        let mut sustained = Vec::new();
        for candidate in worthwhile {
            // By the clock of the samples, so that one sample served again and again sustains nothing.
            let source = cluster.node(candidate.source);
            let sampled = source.sampled_at().unwrap_or_default();
            let uid = &cluster.pod(candidate.pod).spec().uid;
            let since = earlier.get(uid).copied().unwrap_or(sampled);
            self.worthwhile_since.insert(uid.clone(), since);
            if sampled.since(since) >= gate.settings.sustain
                && shows_last_move(cluster, gate, candidate.source)
            {
                sustained.push(candidate);
            }
        }
        let selection = selection::select(cluster, gate, &mut evaluator, sustained, horizon);
        RebalancePlan {
            moves: selection.moves,
            short_of_room: overloaded_nodes.into_iter().collect(),
            held_by_cap: selection.held_by_cap,
            fallback: evaluator.fallback,
        }
    }
}

/// A sample is a mean over some time, so one that is taken just after a pod has gone still holds it.
fn shows_last_move(cluster: &Cluster, gate: &Gate, id: NodeId) -> bool {
    let (node, within) = (cluster.node(id), cluster.settings().stale_after);
    cluster.is_sampled_since_last_termination(node)
        || !gate.history.has_left(&node.spec().name, within, gate.now)
}

/// The best move of each promising pod, were it the only one, and the overloaded nodes that they are on.
fn best_moves(
    cluster: &mut Cluster,
    gate: &Gate,
    evaluator: &mut Evaluator,
    horizon: Horizon,
) -> (Vec<Move>, BTreeSet<NodeId>) {
    let unhindered = gate.without_caps();
    let pools = candidates::by_pool(cluster, gate, evaluator);
    let limits = &gate.settings.limits;
    let further_moves = match horizon {
        Horizon::InTurn(moves) => moves.min(limits.per_hour),
        // This shows how far the cap is from enough.
        Horizon::Now if selection::is_rationed(gate) => limits.per_hour,
        Horizon::Now => 0,
    };
    // Every pool gets a round's worth, so that none can use up another's.
    let moves_per_pool = limits.in_flight.max(further_moves / pools.len().max(1));
    let in_full = EVALUATIONS_PER_MOVE.saturating_mul(moves_per_pool);
    let share = in_full.saturating_mul(MAX_POOLS_IN_FULL) / pools.len().max(1);
    let evaluations = in_full.min(share.max(EVALUATIONS_PER_CHAIN));

    let (mut best, mut overloaded_nodes) = (Vec::new(), BTreeSet::new());
    for pods in pools {
        let (mut evaluations_left, mut chains_left) =
            (evaluations, evaluations / EVALUATIONS_PER_CHAIN);
        let mut chains_by_node = FxHashMap::<NodeId, usize>::default();
        let attempts = evaluations.saturating_mul(ATTEMPTS_PER_EVALUATION);
        for Candidate { pod, strategy } in pods.into_iter().take(attempts) {
            if evaluations_left == 0 {
                break;
            }
            let source = cluster.pod(pod).node();
            overloaded_nodes.insert(source);
            let mut found = evaluator
                .best_move(cluster, &unhindered, pod, strategy, None)
                .ok();
            evaluations_left -= usize::from(found.is_some());
            let chains_here = chains_by_node.entry(source).or_default();
            if chains_left > 0
                && *chains_here < MAX_CHAINS_PER_NODE
                && found.as_ref().is_none_or(|direct| direct.profit() <= 0.0)
                && let Some(targets) = evaluator.full_targets(cluster, &unhindered, pod, strategy)
            {
                chains_left -= 1;
                *chains_here += 1;
                let chain = evaluator.best_chain(cluster, &unhindered, pod, strategy, targets);
                found = chain.filter(|chain| chain.profit() > 0.0).or(found);
            }
            best.extend(found.filter(|found| helps_now(cluster, evaluator, found)));
        }
    }
    overloaded_nodes.retain(|&node| evaluator.is_overloaded(cluster, node));
    (best, overloaded_nodes)
}
