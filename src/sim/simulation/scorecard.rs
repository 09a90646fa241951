//! What a run has done so far, and its metrics.

use std::time::Duration;

use super::{Cause, NodeChange, Placement, Run, SNAPSHOTS};
use crate::cluster::Usage;
use crate::decide::objective::Objective;
use crate::sim::metrics::{HOT_ABOVE, RunMetrics};
use crate::sim::scheduler::Scheduler;
use crate::sim::world::World;

const REVERSAL_WITHIN: Duration = Duration::from_secs(3600);

pub struct Scorecard<'a> {
    world: &'a World<'a>,
    placements: Vec<Placement>,
    node_changes: Vec<NodeChange>,
    /// For each pod, the node that a move or a drain last took it from, and at which step.
    departures: Vec<Option<(usize, usize)>>,
    reversals: usize,
    pub unfit_pods: usize,
    scored: Vec<RunMetrics>,
    snapshots: Vec<Vec<f32>>,
    node_steps: usize,
    hot_node_steps: usize,
    pod_steps: usize,
}

impl<'a> Scorecard<'a> {
    pub fn new(world: &'a World) -> Self {
        Self {
            world,
            placements: Vec::new(),
            node_changes: Vec::new(),
            departures: vec![None; world.pods.len()],
            reversals: 0,
            unfit_pods: 0,
            scored: Vec::new(),
            snapshots: Vec::new(),
            node_steps: 0,
            hot_node_steps: 0,
            pod_steps: 0,
        }
    }

    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    pub fn node_changed(&mut self, change: NodeChange) {
        self.node_changes.push(change);
    }

    pub fn placed(&mut self, placement: Placement, from: usize) {
        let Placement { step, node, .. } = placement;
        let is_forced = matches!(placement.cause, Cause::Move | Cause::Drain);
        let departure = &mut self.departures[placement.pod];
        let within = self.world.scenario.steps_in(REVERSAL_WITHIN);
        let is_back = departure.is_some_and(|(left, at)| left == node && step - at < within);
        self.reversals += usize::from(is_forced && is_back);
        *departure = (is_forced && node != from).then_some((from, step));
        self.placements.push(placement);
    }

    /// Removed nodes are not scored, and neither are empty nodes when the objective is to pack.
    pub fn score(&mut self, scheduler: &Scheduler, used: &[Usage], pod_nodes: &[usize]) {
        let (world, scenario) = (self.world, &self.world.scenario);
        let load = |node: usize| used[node].cpu / scheduler.node(node).capacity().cpu;
        let present: Vec<_> = scheduler.present_nodes().collect();
        let mut occupied = present.clone();
        occupied.retain(|&node| scheduler.node(node).workload_pods() > 0);
        let packs = scenario.objective == Objective::Pack && !occupied.is_empty();
        let counted = if packs { &occupied } else { &present };
        let in_use = if scenario.autoscaler {
            &present
        } else {
            &occupied
        };

        let nodes = || counted.iter().map(|&node| scheduler.node(node));
        let capacities: Vec<_> = nodes().map(|node| node.capacity()).collect();
        let counted_use: Vec<_> = counted.iter().map(|&node| used[node]).collect();
        let requested: u64 = nodes().map(|node| node.requested().millicores).sum();
        let allocatable: u64 = nodes().map(|node| node.allocatable().millicores).sum();

        let stride = scenario.steps_in(scenario.scored).div_ceil(SNAPSHOTS);
        if world.recorded.is_some() || self.scored.len().is_multiple_of(stride) {
            self.snapshots.push((0..used.len()).map(load).collect());
        }
        self.scored.push(RunMetrics {
            requested: requested as f64 / allocatable.max(1) as f64,
            round_trip_ms: world.network.mean_round_trip(pod_nodes).into(),
            ..RunMetrics::of_step(&capacities, &counted_use, in_use.len())
        });
        self.node_steps += present.len();
        self.hot_node_steps += present.iter().filter(|&&it| load(it) > HOT_ABOVE).count();
        self.pod_steps += scheduler.cluster().pods().len();
    }

    pub fn finish(self) -> Run {
        let steps = self.scored.len().max(1) as f64;
        let size = [self.node_steps, self.pod_steps].map(|sum| sum.max(1) as f64 / steps);
        let hours_per_step = self.world.scenario.step.as_secs_f64() / 3600.0;
        let metrics = RunMetrics {
            hot_node_hours: self.hot_node_steps as f64 * hours_per_step,
            node_hours: self.node_steps as f64 * hours_per_step,
            unfit_pods: self.unfit_pods as f64,
            reversals: self.reversals as f64,
            ..RunMetrics::of_run(self.world, &self.scored, &self.placements, size.into())
        };
        Run {
            metrics,
            placements: self.placements,
            node_changes: self.node_changes,
            snapshots: self.snapshots,
        }
    }
}
