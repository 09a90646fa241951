//! A run of a synthetic world. Each step applies moves, then restarts, then usage. Every policy has
//! the same limits.

use std::time::Duration;

use super::{Cause, Episode, Placement, Run, SNAPSHOTS};
use crate::cluster::Usage;
use crate::decide::objective::Objective;
use crate::decide::rebalance::settings::Settings;
use crate::sim::autoscaler;
use crate::sim::metrics::{RunMetrics, loads};
use crate::sim::policy::{DefaultScheduler, Measurement, Policy};
use crate::sim::scheduler::Scheduler;
use crate::sim::world::World;

const REVERSAL_WITHIN: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default)]
struct PodState {
    started: usize,
    moved: Option<usize>,
    /// The node that a move or a drain took it from, when it last started.
    left: Option<usize>,
}

pub struct SyntheticRun<'a> {
    world: &'a World<'a>,
    capacities: Vec<Usage>,
    scheduler: Scheduler,
    pod_nodes: Vec<usize>,
    pod_states: Vec<PodState>,
    step: usize,
    scored: Vec<RunMetrics>,
    placements: Vec<Placement>,
    snapshots: Vec<Vec<f32>>,
    reversals: usize,
}

impl<'a> SyntheticRun<'a> {
    /// Starts from the default scheduler's layout.
    pub fn new(world: &'a World, policy: &mut dyn Policy) -> Self {
        let mut scheduler = Scheduler::new(world);
        let pod_nodes: Vec<_> = (0..world.pods.len())
            .map(|pod| scheduler.place(pod, &mut DefaultScheduler))
            .collect();
        let start = |(pod, &node)| {
            policy.pod_started(pod, node);
            Placement {
                step: 0,
                pod,
                node,
                cause: Cause::Start,
            }
        };
        Self {
            world,
            capacities: world.capacities(),
            scheduler,
            placements: pod_nodes.iter().enumerate().map(start).collect(),
            pod_states: vec![PodState::default(); pod_nodes.len()],
            pod_nodes,
            step: 0,
            scored: Vec::new(),
            snapshots: Vec::new(),
            reversals: 0,
        }
    }

    fn rebalance(&mut self, policy: &mut dyn Policy) {
        let scenario = &self.world.scenario;
        if scenario.moves_per_step == 0 {
            return;
        }
        let Settings {
            cooldown,
            min_pod_age,
            ..
        } = Settings::default();
        let since = |step: usize| scenario.step * (self.step - step) as u32;
        let may_move = |pod: usize| {
            let state = self.pod_states[pod];
            since(state.started) >= min_pod_age
                && state.moved.is_none_or(|moved| since(moved) >= cooldown)
        };
        let mut pods = policy.moves(&may_move);
        pods.retain(|&pod| may_move(pod));
        for pod in pods.into_iter().take(scenario.moves_per_step) {
            self.replace(pod, Cause::Move, policy);
            self.pod_states[pod].moved = Some(self.step);
        }
    }

    fn consolidate(&mut self, policy: &mut dyn Policy) {
        if self.world.scenario.autoscaler
            && let Some(node) =
                autoscaler::removable_node(self.world, &self.scheduler.nodes, &self.pod_nodes)
        {
            self.scheduler.nodes[node].present = false;
            policy.node_changed(node, false);
            for pod in autoscaler::pods_on(self.world, &self.pod_nodes, node) {
                self.replace(pod, Cause::Drain, policy);
            }
        }
    }

    fn replace(&mut self, pod: usize, cause: Cause, policy: &mut dyn Policy) {
        let (step, from) = (self.step, self.pod_nodes[pod]);
        self.scheduler.release(pod, from);
        policy.pod_stopped(pod);
        if self.world.scenario.autoscaler
            && let Some(node) =
                autoscaler::node_to_add(&self.scheduler.nodes, self.world.pods[pod].request)
        {
            self.scheduler.nodes[node].present = true;
            policy.node_changed(node, true);
        }
        let node = self.scheduler.place(pod, policy);
        policy.pod_started(pod, node);
        self.pod_nodes[pod] = node;
        self.placements.push(Placement {
            step,
            pod,
            node,
            cause,
        });

        let state = &mut self.pod_states[pod];
        let is_recent = step - state.started < self.world.scenario.steps_in(REVERSAL_WITHIN);
        self.reversals +=
            usize::from(cause != Cause::Restart && is_recent && state.left == Some(node));
        state.started = step;
        state.left = (cause != Cause::Restart && node != from).then_some(from);
    }

    /// Removed nodes are not scored, and neither are empty nodes when the objective is to pack.
    fn score(&mut self, used: &[Usage]) {
        let (scenario, nodes) = (&self.world.scenario, &self.scheduler.nodes);
        let counts = |&node: &usize| {
            nodes[node].present
                && (nodes[node].pods > 0 || scenario.objective == Objective::Balance)
        };
        let (capacities, used): (Vec<_>, Vec<_>) = (0..nodes.len())
            .filter(counts)
            .map(|node| (self.capacities[node], used[node]))
            .unzip();
        let in_use = if scenario.autoscaler {
            used.len()
        } else {
            self.scheduler.nodes_in_use()
        };
        self.scored.push(RunMetrics {
            round_trip_ms: self.world.network.mean_round_trip(&self.pod_nodes).into(),
            ..RunMetrics::of_step(&capacities, &used, in_use)
        });
    }
}

impl Episode for SyntheticRun<'_> {
    fn step(&self) -> usize {
        self.step
    }

    fn is_over(&self) -> bool {
        self.step >= self.world.restarts.len()
    }

    fn pod_nodes(&self) -> &[usize] {
        &self.pod_nodes
    }

    fn has_node(&self, node: usize) -> bool {
        self.scheduler.nodes[node].present
    }

    fn act(&mut self, policy: &mut dyn Policy, with_moves: bool) -> &[Placement] {
        let (scenario, earlier) = (&self.world.scenario, self.placements.len());
        if let Some(steps) = self.step.checked_sub(scenario.history_steps()) {
            let round = scenario.interval.map_or(1, |it| scenario.steps_in(it));
            if with_moves && steps.is_multiple_of(round) {
                self.rebalance(policy);
                self.consolidate(policy);
            }
            for &pod in &self.world.restarts[self.step] {
                self.replace(pod, Cause::Restart, policy);
            }
        }
        &self.placements[earlier..]
    }

    fn measure(&mut self, policy: &mut dyn Policy) {
        let (world, step) = (self.world, self.step);
        let scenario = &world.scenario;
        self.step += 1;
        if scenario
            .watched
            .is_some_and(|watched| step + scenario.steps_in(watched) < scenario.history_steps())
        {
            return;
        }
        let pods: Vec<_> = world.pods.iter().map(|pod| pod.usage(step)).collect();
        let mut nodes = vec![Usage::default(); world.nodes.len()];
        for (&usage, &home) in pods.iter().zip(&self.pod_nodes) {
            nodes[home] += usage;
        }
        if let Some(steps) = step.checked_sub(scenario.history_steps()) {
            self.score(&nodes);
            if steps.is_multiple_of(scenario.steps_in(scenario.scored).div_ceil(SNAPSHOTS)) {
                self.snapshots.push(loads(&self.capacities, &nodes));
            }
        }
        policy.observe(&Measurement { step, nodes, pods });
    }

    fn finish(self: Box<Self>) -> Run {
        let world = self.world;
        let size = (world.nodes.len() as f64, world.pods.len() as f64);
        let metrics = RunMetrics {
            unfit_pods: self.scheduler.unfit_pods() as f64,
            reversals: self.reversals as f64,
            ..RunMetrics::of_run(world, &self.scored, &self.placements, size)
        };
        Run {
            metrics,
            placements: self.placements,
            snapshots: self.snapshots,
        }
    }
}
