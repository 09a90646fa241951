//! One round of planning: which pods should move now, and where.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::gate::{Gate, InFlight};
use super::quote::{Appraiser, Move};
use crate::cluster::{Cluster, Node, NodeId, PodId, Profile, Timestamp, Uid, Usage};
use crate::decide::place;
use crate::decide::value::Valuer;

/// Pods priced in a round, for each move that may be in flight.
const QUOTES_PER_MOVE: usize = 32;
/// Pods with nowhere to go are cheap to turn down, but not free.
const ATTEMPTS_PER_QUOTE: usize = 8;
/// The part of a node that is added to it to find the slope of its cost.
const PROBE: f32 = 0.02;
/// The target must be this much emptier now, so that a spike that has passed moves nothing.
const PRESENT_GAP: f32 = 0.05;

#[derive(Debug, Default)]
pub struct Plan {
    /// In the order chosen. Each was priced as if those before it had happened.
    pub moves: Vec<Move>,
    /// Nodes past a ceiling with pods that may move, none of which has a better place.
    pub short_of_room: Vec<NodeId>,
}

#[derive(Debug, Default)]
pub struct Planner {
    /// Since which sample of its node a pod's move has been worthwhile without a break.
    worthwhile_since: FxHashMap<Uid, Timestamp>,
}

impl Planner {
    /// Tries moves out on `cluster`, and leaves it as it was.
    pub fn plan(
        &mut self,
        cluster: &mut Cluster,
        gate: &Gate,
        valuer: &mut Valuer,
        placement: &place::Settings,
    ) -> Plan {
        let earlier = std::mem::take(&mut self.worthwhile_since);
        let Ok(mut appraiser) = Appraiser::new(cluster, valuer, placement, gate.now) else {
            return Plan::default();
        };
        let (worthwhile, short_of_room) = survey(cluster, gate, &mut appraiser);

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
        Plan {
            moves: choose(cluster, gate.clone(), &mut appraiser, sustained),
            short_of_room,
        }
    }
}

/// Every move that would pay if it were the only one, and the nodes that are short of room.
fn survey(cluster: &Cluster, gate: &Gate, appraiser: &mut Appraiser) -> (Vec<Move>, Vec<NodeId>) {
    // Moves in flight delay a move, but do not make it any less worthwhile.
    let unhindered = Gate {
        in_flight: Vec::new(),
        ..gate.clone()
    };
    let mut quotes_left = QUOTES_PER_MOVE.saturating_mul(gate.settings.limits.in_flight);
    let attempts = quotes_left.saturating_mul(ATTEMPTS_PER_QUOTE);
    let prospects = prospects(cluster, gate, appraiser).into_iter();
    let eligible =
        prospects.filter_map(|id| Some((id, gate.eligible(cluster, cluster.pod(id), None).ok()?)));

    let (mut worthwhile, mut strained) = (Vec::new(), BTreeSet::new());
    for (id, strategy) in eligible.take(attempts) {
        if quotes_left == 0 {
            break;
        }
        strained.insert(cluster.pod(id).node());
        if let Ok(candidate) = appraiser.quote(cluster, &unhindered, id, strategy, None) {
            quotes_left -= 1;
            worthwhile.extend(pays(cluster, appraiser, &candidate).then_some(candidate));
        }
    }
    let relieved: BTreeSet<_> = worthwhile
        .iter()
        .map(|candidate: &Move| candidate.source)
        .collect();
    let short_of_room = strained
        .difference(&relieved)
        .copied()
        .filter(|&node| appraiser.is_overloaded(cluster, node))
        .collect();
    (worthwhile, short_of_room)
}

/// The pods worth pricing, most promising first, by a generous estimate from the slope of each node's cost.
fn prospects(cluster: &Cluster, gate: &Gate, appraiser: &mut Appraiser) -> Vec<PodId> {
    let nodes: Vec<_> = cluster
        .nodes()
        .filter(|(_, node)| cluster.is_measured(node, gate.now))
        .collect();
    let probes = nodes.iter().flat_map(|&(id, node)| {
        let (state, Usage { cpu, memory }) = (appraiser.state(cluster, id), node.capacity());
        let more = |cpu, memory| state.with(&Profile::steady(Usage { cpu, memory }));
        [state, more(PROBE * cpu, 0.0), more(0.0, PROBE * memory)]
    });
    let probes: Vec<_> = probes.collect();
    let (costs, _) = appraiser.valuer.costs(probes, &appraiser.surroundings);
    let slope = |(cost, (_, node)): (&[f32], &(_, &Node))| Usage {
        cpu: (cost[1] - cost[0]) / (PROBE * node.capacity().cpu),
        memory: (cost[2] - cost[0]) / (PROBE * node.capacity().memory),
    };
    let slopes: Vec<_> = costs.chunks_exact(3).zip(&nodes).map(slope).collect();
    let flattest = slopes
        .iter()
        .copied()
        .reduce(Usage::min)
        .unwrap_or_default();

    let mut prospects = Vec::new();
    for (&(source, node), slope) in nodes.iter().zip(slopes) {
        let (steeper, overloaded) = (
            slope.saturating_sub(flattest),
            appraiser.is_overloaded(cluster, source),
        );
        for &id in node.pods() {
            let pod = cluster.pod(id);
            let load = cluster.load_of(pod);
            let cores = load.latest.max(load.mean_1h).max(load.mean_1d());
            let at_most = steeper.cpu * cores
                + steeper.memory * load.memory
                + appraiser.remoteness(cluster, id, &load, source);
            let hope = at_most - appraiser.cost(pod.spec(), &load, gate.settings.payback);
            // Overloaded nodes are always looked at, to learn whether the cluster is short of room.
            if hope > 0.0 || overloaded {
                prospects.push((hope, id));
            }
        }
    }
    prospects.sort_by(|a, b| b.0.total_cmp(&a.0));
    prospects.into_iter().map(|(_, id)| id).collect()
}

fn pays(cluster: &Cluster, appraiser: &Appraiser, candidate: &Move) -> bool {
    let [source, target] =
        [candidate.source, candidate.target].map(|node| appraiser.state(cluster, node));
    let remoteness = |node| {
        appraiser.remoteness(
            cluster,
            candidate.pod,
            &cluster.load_of(cluster.pod(candidate.pod)),
            node,
        )
    };
    candidate.profit() > 0.0
        && (source.cpu() > target.cpu() + PRESENT_GAP
            || (source.memory() > target.memory() + PRESENT_GAP
                && appraiser.is_overloaded(cluster, candidate.source))
            || remoteness(candidate.source) > remoteness(candidate.target))
}

/// Takes the best moves one by one, pricing again those that an earlier one has touched.
fn choose(
    cluster: &mut Cluster,
    mut gate: Gate,
    appraiser: &mut Appraiser,
    mut candidates: Vec<Move>,
) -> Vec<Move> {
    let mut chosen: Vec<Move> = Vec::new();
    // How many moves had been chosen when a pod was last priced, with the moves in flight counted.
    let mut priced_at = FxHashMap::default();
    while let Some(index) = next(cluster, &candidates) {
        let candidate = candidates.swap_remove(index);
        let pod = cluster.pod(candidate.pod);
        let Ok(strategy) = gate.admit(cluster, pod, None) else {
            continue;
        };
        if priced_at.insert(candidate.pod, chosen.len()) != Some(chosen.len()) {
            let repriced = appraiser
                .quote(cluster, &gate, candidate.pod, strategy, None)
                .ok();
            candidates.extend(repriced.filter(|repriced| pays(cluster, appraiser, repriced)));
            continue;
        }
        let (spec, name) = (pod.spec(), |node| cluster.node(node).spec().name.clone());
        gate.record.begin(
            &spec.name,
            &spec.template.workload,
            gate.settings.cooldown,
            gate.now,
        );
        gate.in_flight.push(InFlight {
            workload: spec.template.workload.clone(),
            source: name(candidate.source),
            target: name(candidate.target),
        });
        cluster.relocate(candidate.pod, candidate.target, gate.now);
        chosen.push(candidate);
    }
    for undone in chosen.iter().rev() {
        cluster.relocate(undone.pod, undone.source, gate.now);
    }
    chosen
}

/// The most profitable move. Where a node's busiest pod has to stay, its neighbours go lowest tier first.
fn next(cluster: &Cluster, candidates: &[Move]) -> Option<usize> {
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
