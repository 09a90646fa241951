//! Which of the worthwhile moves are made, and in what order, within the caps.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::evaluator::{Evaluator, Move};
use super::fit;
use super::gate::{Gate, InFlight, Rivals, Strategy};
use super::history::AdmittedMove;
use super::plan::Horizon;
use super::refusal::Refusal;
use crate::cluster::{Cluster, NodeId, PodId};

/// The target must be this much emptier now, so that a spike that has passed moves nothing.
const PRESENT_GAP: f32 = 0.05;
/// This part of the hourly cap is kept for nodes that are overloaded, or about to be.
pub const RESERVED_FOR_RELIEF: f32 = 0.25;

#[derive(Default)]
pub struct Selection {
    pub moves: Vec<Move>,
    pub held_by_cap: BTreeSet<NodeId>,
}

/// Whether only urgent moves may still be made this hour.
pub fn is_rationed(gate: &Gate) -> bool {
    let reserve = RESERVED_FOR_RELIEF * gate.settings.limits.per_hour as f32;
    gate.moves_left_this_hour() <= reserve as usize
}

pub fn helps_now(cluster: &Cluster, evaluator: &mut Evaluator, candidate: &Move) -> bool {
    let ends = [candidate.source, candidate.target];
    let [source, target] = ends.map(|node| evaluator.state(cluster, node));
    source.cpu() > target.cpu() + PRESENT_GAP
        || evaluator.foresees_overload(cluster, candidate.source)
        || (evaluator.is_overloaded(cluster, candidate.source)
            && source.memory() > target.memory() + PRESENT_GAP)
        || cluster.is_spare(candidate.source)
        || evaluator
            .view_for(cluster, candidate.pod)
            .is_ok_and(|view| {
                let pod = (cluster.pod(candidate.pod), &view.averages);
                let [here, there] = evaluator.peer_distance_costs(cluster, pod, ends);
                here > there
            })
}

/// Takes the best moves one by one, pricing again those that an earlier one has touched.
pub fn select(
    cluster: &mut Cluster,
    gate: &Gate,
    evaluator: &mut Evaluator,
    mut candidates: Vec<Move>,
    horizon: Horizon,
) -> Selection {
    let (mut gate, mut selection) = (gate.clone(), Selection::default());
    // How many moves had been chosen when a pod was last priced, with the moves in flight counted.
    let mut priced_at = FxHashMap::default();
    let rivals = &mut Rivals::default();
    while gate.has_room()
        && horizon != Horizon::InTurn(selection.moves.len())
        && let Some(index) = next_move(cluster, &candidates)
    {
        let (candidate, chosen) = (candidates.swap_remove(index), selection.moves.len());
        let strategy = match admit(cluster, &gate, &candidate, rivals) {
            Ok(strategy) => strategy,
            Err(Refusal::HourlyCap | Refusal::NamespaceHourlyCap) => {
                selection.held_by_cap.insert(candidate.source);
                continue;
            }
            Err(_) => continue,
        };
        if priced_at.insert(candidate.pod, chosen) != Some(chosen) {
            candidates.extend(reprice(cluster, &gate, evaluator, &candidate, strategy));
            continue;
        }
        let (step, rest) = first_step(candidate);
        if rest.is_some() && !may_start(cluster, &gate, &step, rivals) {
            continue;
        }
        candidates.retain(|other| other.pod != step.pod);
        candidates.extend(rest);
        count(cluster, &mut gate, &step, horizon);
        cluster.relocate(step.pod, step.target, gate.now);
        evaluator.forget_targets();
        selection.moves.push(step);
    }
    for undone in selection.moves.iter().rev() {
        cluster.relocate(undone.pod, undone.source, gate.now);
    }
    selection
}

fn admit(
    cluster: &Cluster,
    gate: &Gate,
    candidate: &Move,
    rivals: &mut Rivals,
) -> Result<Strategy, Refusal> {
    let pod = cluster.pod(candidate.pod);
    let strategy = gate.admit_in_round(cluster, pod, None, rivals)?;
    let requests = fit::replacement_requests(cluster, &pod.spec().template);
    if gate.moves_left_this_hour() <= candidate.clearing.len()
        || (is_rationed(gate) && !candidate.purpose.is_urgent())
    {
        Err(Refusal::HourlyCap)
    } else if candidate.clearing.is_empty() && gate.awaits_room(cluster, candidate.target, requests)
    {
        // It waits for the room that is being made, and does not settle for a lesser node.
        Err(Refusal::NodeCap)
    } else {
        Ok(strategy)
    }
}

/// A move that was approved at a loss stands for as long as it gets no worse.
fn reprice(
    cluster: &mut Cluster,
    gate: &Gate,
    evaluator: &mut Evaluator,
    candidate: &Move,
    strategy: Strategy,
) -> Option<Move> {
    let holds = |repriced: &Move| repriced.profit() >= candidate.profit().min(0.0);
    let direct = evaluator.best_move(cluster, gate, candidate.pod, strategy, None);
    let mut repriced = direct.ok().filter(holds);
    if repriced.is_none() && !candidate.clearing.is_empty() {
        let (unhindered, pod) = (gate.without_caps(), candidate.pod);
        let targets = evaluator.full_targets(cluster, &unhindered, pod, strategy)?;
        let chain = evaluator.best_chain(cluster, &unhindered, pod, strategy, targets);
        repriced = chain.filter(holds);
    }
    // An earlier move may have relieved its node already.
    repriced.filter(|repriced| {
        (repriced.purpose.is_urgent() || !gate.settings.only_overloaded)
            && helps_now(cluster, evaluator, repriced)
    })
}

/// Splits a chain's first step, which bears the figures of the whole, from what is left of it.
fn first_step(mut chain: Move) -> (Move, Option<Move>) {
    if chain.clearing.is_empty() {
        return (chain, None);
    }
    let first = chain.clearing.remove(0);
    let (gain, cost) = (chain.gain, chain.cost);
    chain.gain -= first.gain;
    chain.cost -= first.cost;
    (
        Move {
            gain,
            cost,
            ..first
        },
        Some(chain),
    )
}

/// A chain is priced without the caps, which its first step has to keep.
fn may_start(cluster: &Cluster, gate: &Gate, step: &Move, rivals: &mut Rivals) -> bool {
    admit(cluster, gate, step, rivals).is_ok() && gate.admit_node(cluster, step.target).is_ok()
}

fn count(cluster: &Cluster, gate: &mut Gate, step: &Move, horizon: Horizon) {
    let pod = cluster.pod(step.pod).spec();
    let name = |node| cluster.node(node).spec().name.clone();
    let admitted = AdmittedMove::of(pod, name(step.source));
    (gate.history).add_finished(admitted, gate.settings.cooldown, gate.now);
    if horizon == Horizon::Now {
        gate.in_flight.push(InFlight {
            workload: pod.template.workload.clone(),
            source: name(step.source),
            target: name(step.target),
            is_parked: false,
        });
    }
}

/// The most profitable move, of the urgent ones if there are any. Where a node's busiest pod has to stay,
/// its neighbours go lowest tier first.
fn next_move(cluster: &Cluster, candidates: &[Move]) -> Option<usize> {
    let by_worth = |a: &usize, b: &usize| {
        let (a, b) = (&candidates[*a], &candidates[*b]);
        let by_urgency = a.purpose.is_urgent().cmp(&b.purpose.is_urgent());
        by_urgency.then(a.profit().total_cmp(&b.profit()))
    };
    let best = (0..candidates.len()).max_by(by_worth)?;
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
    by_tier.into_values().next()?.into_iter().max_by(by_worth)
}
