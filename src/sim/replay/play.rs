//! One run through a window of a recording.

use std::sync::Arc;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use super::Window;
use super::checker::ConstraintChecker;
use crate::cluster::{NodeSpec, Timestamp, Usage};
use crate::decide::objective::Objective;
use crate::sim::figures::{Figures, loads};
use crate::sim::policy::{Measurement, Policy, Stock};
use crate::sim::scheduler;
use crate::sim::simulation::{Cause, Placement, Play, Run};
use crate::sim::world::World;

pub struct Replay<'a> {
    world: &'a World<'a>,
    window: &'a Window<'a>,
    pub(super) checker: ConstraintChecker<'a>,
    /// From this step on the policy places pods. Until then they go where they went.
    takeover: usize,
    step: usize,
    /// The nodes that exist, as they now are.
    specs: Vec<Option<&'a Arc<NodeSpec>>>,
    capacities: Vec<Usage>,
    homes: Vec<usize>,
    pub(super) living: Vec<usize>,
    /// The world's pods are in the order of their births.
    born: usize,
    next_node: usize,
    tie_breaks: Pcg64Mcg,
    unfit_pods: usize,
    scored: Vec<Figures>,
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
            takeover: world.scenario.history_steps().max(1),
            step: 0,
            specs: vec![None; world.nodes.len()],
            capacities: world.capacities(),
            homes: window.lives.iter().map(|life| life.node).collect(),
            living: Vec::new(),
            born: 0,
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

    /// Every pod runs where it ran.
    pub fn as_recorded(world: &'a World, window: &'a Window) -> Self {
        Self {
            takeover: usize::MAX,
            ..Self::new(world, window, &mut Stock)
        }
    }

    /// Pods end, nodes change, and pods begin.
    fn follow_recording(&mut self, policy: &mut dyn Policy) {
        let (window, step) = (self.window, self.step);
        let has_ended = |pod: &mut usize| window.lives[*pod].end() <= window.first + step;
        for pod in self.living.extract_if(.., has_ended) {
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
                policy.node_described(&spec);
                self.checker.describe(spec);
            }
        }
        let stranded = self.living.iter().copied();
        let stranded: Vec<_> = stranded
            .filter(|&pod| !self.has_node(self.homes[pod]))
            .collect();
        for pod in stranded {
            self.place(pod, Cause::Drain, policy);
        }
        let due = |life: &&&super::Life| life.first <= window.first + step;
        let due = window.lives[self.born..].iter().take_while(due).count();
        let mut newborn: Vec<_> = (self.born..self.born + due).collect();
        // Pods that have no choice take their room first.
        newborn.sort_by_key(|&pod| !window.is_of_its_node(pod));
        self.born += due;
        for pod in newborn {
            self.living.push(pod);
            self.place(pod, Cause::Start, policy);
        }
    }

    fn place(&mut self, pod: usize, cause: Cause, policy: &mut dyn Policy) {
        if self.checker.is_running(pod) {
            self.checker.stop(pod);
            policy.pod_stopped(pod);
        }
        let chosen = (self.step >= self.takeover).then(|| self.choose(pod, policy));
        // The recorded node exists for as long as the pod does.
        let fallback = if cause == Cause::Move {
            self.homes[pod]
        } else {
            self.window.lives[pod].node
        };
        let node = chosen.flatten().unwrap_or(fallback);
        self.checker.start(pod, node);
        policy.pod_started(pod, node);
        self.homes[pod] = node;
        self.placements.push(Placement {
            step: self.step,
            pod,
            node,
            cause,
        });
    }

    fn choose(&mut self, pod: usize, policy: &mut dyn Policy) -> Option<usize> {
        let (count, first) = (self.specs.len(), self.next_node);
        let enough = scheduler::sample_size(self.specs.iter().flatten().count());
        let nodes = (first..count).chain(0..first);
        let feasible = self.checker.feasible(pod, nodes, enough)?;
        let Some(&last) = feasible.last() else {
            self.unfit_pods += 1;
            return None;
        };
        self.next_node = (last + 1) % count;
        let policy = if self.window.is_in_scope(pod) {
            policy
        } else {
            &mut Stock
        };
        let kept = policy.filter(pod, &feasible);
        let nodes = if kept.is_empty() { feasible } else { kept };
        let plugins = self.checker.plugin_points(pod, &nodes).into_iter();
        let points = policy.points(pod, &nodes);
        scheduler::winner(&nodes, plugins, &points, &mut self.tie_breaks)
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
        let backgrounds = self.window.recording.backgrounds.iter().zip(&self.specs);
        let mut nodes: Vec<_> = backgrounds
            .map(|(&usage, spec)| spec.map_or_else(Usage::default, |_| usage))
            .collect();
        for &pod in &self.living {
            nodes[self.homes[pod]] += self.world.pods[pod].usage(self.step);
        }
        nodes
    }

    fn score(&mut self, used: &[Usage]) {
        let mut occupied = vec![false; used.len()];
        for &pod in self
            .living
            .iter()
            .filter(|&&pod| !self.window.is_of_its_node(pod))
        {
            occupied[self.homes[pod]] = true;
        }
        let in_use = occupied.iter().filter(|&&occupied| occupied).count();
        let all_count = self.world.scenario.objective == Objective::Balance || in_use == 0;
        let (capacities, counted): (Vec<_>, Vec<_>) = (0..used.len())
            .filter(|&node| self.has_node(node) && (all_count || occupied[node]))
            .map(|node| (self.capacities[node], used[node]))
            .unzip();
        self.scored
            .push(Figures::of_step(&capacities, &counted, in_use));
        self.pod_steps += self.living.len();
        self.loads.push(loads(&self.capacities, used));
    }
}

impl Play for Replay<'_> {
    fn step(&self) -> usize {
        self.step
    }

    fn is_over(&self) -> bool {
        self.step >= self.world.scenario.steps()
    }

    fn homes(&self) -> &[usize] {
        &self.homes
    }

    fn has_node(&self, node: usize) -> bool {
        self.specs[node].is_some()
    }

    fn act(&mut self, policy: &mut dyn Policy, with_moves: bool) -> &[Placement] {
        let earlier = self.placements.len();
        self.follow_recording(policy);
        if with_moves && self.step >= self.takeover && self.world.scenario.moves_per_step > 0 {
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
        let figures = Figures {
            unfit_pods: self.unfit_pods as f64,
            ..Figures::of_run(self.world, &self.scored, &self.placements, size)
        };
        Run {
            figures,
            placements: self.placements,
            snapshots: self.loads,
        }
    }
}
