//! Relief where every cool node is full by requests: cooler pods leave one first, to make room.
//!
//! Each step fits and stays under the ceilings by itself, so it is safe to stop after any. Nothing is
//! stored: once the room is there, the next round finds a plain move.

use super::evaluator::{Evaluator, Move, Purpose};
use super::fit;
use super::gate::{Gate, Strategy};
use crate::cluster::{Cluster, NodeId, PodId, Resources};

/// How many of the coolest nodes that lack only room are tried.
const MAX_TARGETS: usize = 4;
/// How many pods may leave to make room for one.
const MAX_CLEARING: usize = 2;
/// How many pods are priced for each of those steps.
const MAX_TRIES: usize = 3;

impl Evaluator<'_> {
    /// The most profitable chain that ends in this pod's move to one of `targets`. Leaves `cluster` as it was.
    pub fn best_chain(
        &mut self,
        cluster: &mut Cluster,
        gate: &Gate,
        id: PodId,
        strategy: Strategy,
        targets: Vec<NodeId>,
    ) -> Option<Move> {
        let chains = targets.into_iter().filter_map(|target| {
            let mut clearing = Vec::new();
            let last = self.clear(cluster, gate, id, target, &mut clearing);
            let last = last.and_then(|()| {
                self.best_move(cluster, gate, id, strategy, Some(target))
                    .ok()
            });
            for step in clearing.iter().rev() {
                cluster.relocate(step.pod, step.source, gate.now);
            }
            let last = last?;
            Some(Move {
                gain: last.gain + clearing.iter().map(|step| step.gain).sum::<f32>(),
                cost: last.cost + clearing.iter().map(|step| step.cost).sum::<f32>(),
                clearing,
                ..last
            })
        });
        chains.max_by(|a, b| a.profit().total_cmp(&b.profit()))
    }

    /// The coolest nodes that would take the pod, but for its requests, if there are any and its node needs relief.
    pub fn full_targets(
        &mut self,
        cluster: &Cluster,
        gate: &Gate,
        id: PodId,
        strategy: Strategy,
    ) -> Option<Vec<NodeId>> {
        if self.purpose(cluster, cluster.pod(id).node()) != Purpose::Relieve {
            return None;
        }
        let (pod, view) = (cluster.pod(id), self.view_for(cluster, id).ok()?);
        let (load, template) = (cluster.load_of(pod), &pod.spec().template);
        let requests = fit::replacement_requests(cluster, template);
        let left = self.departures.get(&template.workload).copied();
        let fit = self.fit(cluster, pod, strategy).ok()?;
        let by_coolness = self.targets(cluster, &view);
        let full = by_coolness.iter().copied().filter(|&target| {
            Some(target) != left
                && !cluster.node(target).has_room_for(requests)
                && self.stays_under_ceilings(cluster, target, &load)
                && gate.admit_node(cluster, target).is_ok()
                && fit.check_with_room_made(target).is_ok()
        });
        Some(Vec::from_iter(full.take(MAX_TARGETS))).filter(|it| !it.is_empty())
    }

    /// Moves pods off `target` in `cluster`, and notes them in `clearing`, until this one has room there.
    fn clear(
        &mut self,
        cluster: &mut Cluster,
        gate: &Gate,
        id: PodId,
        target: NodeId,
        clearing: &mut Vec<Move>,
    ) -> Option<()> {
        let requests = fit::replacement_requests(cluster, &cluster.pod(id).spec().template);
        while !cluster.node(target).has_room_for(requests) {
            let node = cluster.node(target);
            let lacking = node.requested() + requests - node.allocatable();
            let tries = self.pods_to_clear(cluster, gate, (id, target), lacking, clearing);
            let steps = (tries.into_iter()).filter_map(|(pod, strategy)| {
                self.best_move(cluster, gate, pod, strategy, None).ok()
            });
            let step = (steps.take(MAX_TRIES)).max_by(|a, b| a.profit().total_cmp(&b.profit()))?;
            cluster.relocate(step.pod, step.target, gate.now);
            clearing.push(Move {
                purpose: Purpose::MakeRoomFor(id),
                ..step
            });
        }
        Some(())
    }

    /// The pods whose leaving frees the most of what is lacking, and of those the coolest first.
    fn pods_to_clear(
        &mut self,
        cluster: &Cluster,
        gate: &Gate,
        (hot, target): (PodId, NodeId),
        lacking: Resources,
        clearing: &[Move],
    ) -> Vec<(PodId, Strategy)> {
        let workload = |id| &cluster.pod(id).spec().template.workload;
        let cores = |id| cluster.load_of(cluster.pod(id)).latest;
        let steps_left = MAX_CLEARING - clearing.len();
        let mut pods = Vec::new();
        for &id in cluster.node(target).pods() {
            let (pod, requests) = (cluster.pod(id), cluster.pod(id).spec().template.requests);
            let freed = share_of(lacking, requests);
            // A workload's first move starts its cooldown, which would hold up its second.
            let mut moving = clearing.iter().map(|step| step.pod).chain([hot]);
            if freed * steps_left as f32 >= 1.0
                && cores(id) < cores(hot)
                && moving.all(|other| workload(other) != workload(id))
                && let Ok(strategy) = gate.eligible(cluster, pod, None)
                && let Ok(view) = self.view_for(cluster, id)
                && (self.targets(cluster, &view).iter())
                    .any(|&other| other != target && cluster.node(other).has_room_for(requests))
            {
                pods.push((freed, id, strategy));
            }
        }
        pods.sort_by(|a, b| b.0.total_cmp(&a.0).then(cores(a.1).total_cmp(&cores(b.1))));
        // A pod that frees all that is lacking saves a move over any that does not.
        if pods.first().is_some_and(|first| first.0 >= 1.0) {
            pods.retain(|it| it.0 >= 1.0);
        }
        pods.truncate(2 * MAX_TRIES);
        pods.into_iter().map(|(_, id, how)| (id, how)).collect()
    }
}

/// The part of what is lacking that `freed` covers in the resource where it covers least, at most 1.
fn share_of(lacking: Resources, freed: Resources) -> f32 {
    let share = |lacking: u64, freed: u64| {
        if freed >= lacking {
            1.0
        } else {
            freed as f32 / lacking as f32
        }
    };
    share(lacking.millicores, freed.millicores).min(share(lacking.bytes, freed.bytes))
}
