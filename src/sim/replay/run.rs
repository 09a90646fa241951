//! One run through a window of a recording.

use std::sync::Arc;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::Window;
use super::checker::ConstraintChecker;
use crate::cluster::{NodeSpec, Timestamp, Usage};
use crate::decide::objective::Objective;
use crate::sim::metrics::{RunMetrics, loads};
use crate::sim::policy::{DefaultScheduler, Measurement, Policy};
use crate::sim::scheduler;
use crate::sim::simulation::{Cause, Episode, Placement, Run};
use crate::sim::world::World;

pub struct Replay<'a> {
    world: &'a World<'a>,
    window: &'a Window<'a>,
    pub(super) checker: ConstraintChecker<'a>,
    /// The policy places pods from this step on. Earlier pods go to their recorded nodes.
    takeover_step: usize,
    step: usize,
    /// The current spec of each node, or `None` if it does not exist.
    specs: Vec<Option<&'a Arc<NodeSpec>>>,
    capacities: Vec<Usage>,
    pod_nodes: Vec<usize>,
    pub(super) running_pods: Vec<usize>,
    /// How many pods have started. The world's pods are sorted by start time.
    started_pods: usize,
    next_node: usize,
    tie_breaks: Pcg64Mcg,
    unfit_pods: usize,
    scored: Vec<RunMetrics>,
    pod_steps: usize,
    placements: Vec<Placement>,
    loads: Vec<Vec<f32>>,
}

impl<'a> Replay<'a> {
    /// Starts from the recorded layout.
    pub fn new(world: &'a World, window: &'a Window, policy: &mut dyn Policy) -> Self {
        let mut replay = Self {
            world,
            window,
            checker: ConstraintChecker::new(window),
            takeover_step: world.scenario.history_steps().max(1),
            step: 0,
            specs: vec![None; world.nodes.len()],
            capacities: world.capacities(),
            pod_nodes: window
                .pod_histories
                .iter()
                .map(|history| history.node)
                .collect(),
            running_pods: Vec::new(),
            started_pods: 0,
            next_node: 0,
            tie_breaks: Pcg64Mcg::seed_from_u64(world.seed),
            unfit_pods: 0,
            scored: Vec::new(),
            pod_steps: 0,
            placements: Vec::new(),
            loads: Vec::new(),
        };
        replay.follow_recording(policy);
        replay.checker.set_clock(Timestamp::default());
        replay
    }

    /// A replay in which every pod runs on its recorded node.
    pub fn as_recorded(world: &'a World, window: &'a Window) -> Self {
        Self {
            takeover_step: usize::MAX,
            ..Self::new(world, window, &mut DefaultScheduler)
        }
    }

    /// Applies this step's recorded events: pod deletions, then node changes, then pod creations.
    fn follow_recording(&mut self, policy: &mut dyn Policy) {
        let (window, step) = (self.window, self.step);
        let has_ended = |pod: &mut usize| window.pod_histories[*pod].end() <= window.first + step;
        for pod in self.running_pods.extract_if(.., has_ended) {
            self.checker.stop(pod);
            policy.pod_stopped(pod);
        }
        for node in 0..self.specs.len() {
            let spec = window.node(step, node).map(|node| &node.spec);
            if spec.map(Arc::as_ptr) != self.specs[node].map(Arc::as_ptr) {
                self.specs[node] = spec;
                if let Some(present) = window.node(step, node) {
                    self.capacities[node] = present.capacity();
                }
                let spec = spec.map_or_else(|| window.absent(node), |it| NodeSpec::clone(it));
                policy.node_updated(&spec);
                self.checker.update_node(spec);
            }
        }
        let stranded = self.running_pods.iter().copied();
        let stranded: Vec<_> = stranded
            .filter(|&pod| !self.has_node(self.pod_nodes[pod]))
            .collect();
        for pod in stranded {
            self.place(pod, Cause::Drain, policy);
        }
        let due = |history: &&&super::PodHistory| history.first <= window.first + step;
        let due = window.pod_histories[self.started_pods..]
            .iter()
            .take_while(due)
            .count();
        let mut new_pods: Vec<_> = (self.started_pods..self.started_pods + due).collect();
        // DaemonSet and static pods are placed first, because they cannot run elsewhere.
        new_pods.sort_by_key(|&pod| !window.is_node_bound(pod));
        self.started_pods += due;
        for pod in new_pods {
            self.running_pods.push(pod);
            self.place(pod, Cause::Start, policy);
        }
    }

    fn place(&mut self, pod: usize, cause: Cause, policy: &mut dyn Policy) {
        if self.checker.is_running(pod) {
            self.checker.stop(pod);
            policy.pod_stopped(pod);
        }
        let chosen = (self.step >= self.takeover_step).then(|| self.choose(pod, policy));
        // The recorded node exists for as long as the pod does.
        let fallback = if cause == Cause::Move {
            self.pod_nodes[pod]
        } else {
            self.window.pod_histories[pod].node
        };
        let node = chosen.flatten().unwrap_or(fallback);
        self.checker.start(pod, node);
        policy.pod_started(pod, node);
        self.pod_nodes[pod] = node;
        self.placements.push(Placement {
            step: self.step,
            pod,
            node,
            cause,
        });
    }

    fn choose(&mut self, pod: usize, policy: &mut dyn Policy) -> Option<usize> {
        let (count, first) = (self.specs.len(), self.next_node);
        let max_nodes = scheduler::feasible_nodes_to_find(self.specs.iter().flatten().count());
        let nodes = (first..count).chain(0..first);
        let feasible = self.checker.feasible(pod, nodes, max_nodes)?;
        let Some(&last) = feasible.last() else {
            self.unfit_pods += 1;
            return None;
        };
        self.next_node = (last + 1) % count;
        let policy = if self.window.is_in_scope(pod) {
            policy
        } else {
            &mut DefaultScheduler
        };
        let kept = policy.filter(pod, &feasible);
        let nodes = if kept.is_empty() { feasible } else { kept };
        let plugins = self.checker.plugin_score(pod, &nodes).into_iter();
        let scores = policy.scores(pod, &nodes);
        scheduler::select_node(&nodes, plugins, &scores, &mut self.tie_breaks)
    }

    fn rebalance(&mut self, policy: &mut dyn Policy) {
        let pods = policy.moves(&|pod| self.checker.refusal(pod).is_none());
        let mut left = self.world.scenario.moves_per_step;
        for pod in pods {
            if left > 0 && self.checker.admit(pod) {
                left -= 1;
                self.place(pod, Cause::Move, policy);
            }
        }
    }

    /// What each node uses during this step, with the pods where they are.
    pub(super) fn node_usage(&self) -> Vec<Usage> {
        let background_usage = self
            .window
            .recording
            .background_usage
            .iter()
            .zip(&self.specs);
        let mut nodes: Vec<_> = background_usage
            .map(|(&usage, spec)| spec.map_or_else(Usage::default, |_| usage))
            .collect();
        for &pod in &self.running_pods {
            nodes[self.pod_nodes[pod]] += self.world.pods[pod].usage(self.step);
        }
        nodes
    }

    fn score(&mut self, used: &[Usage]) {
        let mut occupied = vec![false; used.len()];
        for &pod in self
            .running_pods
            .iter()
            .filter(|&&pod| !self.window.is_node_bound(pod))
        {
            occupied[self.pod_nodes[pod]] = true;
        }
        let in_use = occupied.iter().filter(|&&occupied| occupied).count();
        let all_count = self.world.scenario.objective == Objective::Balance || in_use == 0;
        let (capacities, counted): (Vec<_>, Vec<_>) = (0..used.len())
            .filter(|&node| self.has_node(node) && (all_count || occupied[node]))
            .map(|node| (self.capacities[node], used[node]))
            .unzip();
        self.scored
            .push(RunMetrics::of_step(&capacities, &counted, in_use));
        self.pod_steps += self.running_pods.len();
        self.loads.push(loads(&self.capacities, used));
    }
}

impl Episode for Replay<'_> {
    fn step(&self) -> usize {
        self.step
    }

    fn is_over(&self) -> bool {
        self.step >= self.world.scenario.steps()
    }

    fn pod_nodes(&self) -> &[usize] {
        &self.pod_nodes
    }

    fn has_node(&self, node: usize) -> bool {
        self.specs[node].is_some()
    }

    fn act(&mut self, policy: &mut dyn Policy, with_moves: bool) -> &[Placement] {
        let earlier = self.placements.len();
        self.follow_recording(policy);
        if with_moves && self.step >= self.takeover_step && self.world.scenario.moves_per_step > 0 {
            self.rebalance(policy);
        }
        &self.placements[earlier..]
    }

    fn measure(&mut self, policy: &mut dyn Policy) {
        let (world, step, nodes) = (self.world, self.step, self.node_usage());
        if step >= world.scenario.history_steps() {
            self.score(&nodes);
        }
        self.step += 1;
        self.checker
            .set_clock(Timestamp::default() + world.scenario.step * self.step as u32);
        let pods = world.pods.iter().map(|pod| pod.usage(step)).collect();
        policy.observe(&Measurement { step, nodes, pods });
    }

    fn finish(self: Box<Self>) -> Run {
        let steps = self.scored.len().max(1) as f64;
        let window = self.window;
        let nodes = 0..self.specs.len();
        let present = |step| {
            nodes
                .clone()
                .filter_map(move |node| window.node(step, node))
        };
        let scored = self.world.scenario.history_steps()..self.step;
        let size = (
            scored.flat_map(present).count() as f64 / steps,
            self.pod_steps.max(1) as f64 / steps,
        );
        let metrics = RunMetrics {
            unfit_pods: self.unfit_pods as f64,
            ..RunMetrics::of_run(self.world, &self.scored, &self.placements, size)
        };
        Run {
            metrics,
            placements: self.placements,
            snapshots: self.loads,
        }
    }
}
