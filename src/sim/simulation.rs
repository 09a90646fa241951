//! One run of a world under a policy, a step at a time. In each, pods and nodes come and go, the policy
//! and the autoscaler move pods, pods restart, and then they all use what they use.

mod moves;
mod scorecard;

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use self::moves::MoveRules;
use self::scorecard::Scorecard;
use super::autoscaler;
use super::metrics::RunMetrics;
use super::policy::{DefaultScheduler, Measurement, Policy};
use super::scheduler::{Scheduler, Unplaced};
use super::world::World;
use crate::cluster::{NodeSpec, Timestamp, Usage};

/// How many utilization snapshots of a run are kept for its heat map.
pub const SNAPSHOTS: usize = 144;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Start,
    Restart,
    Move,
    /// Its node was removed.
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Placement {
    /// The first step that the pod spends there.
    pub step: usize,
    pub pod: usize,
    pub node: usize,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct NodeChange {
    pub step: usize,
    pub node: usize,
    pub present: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub metrics: RunMetrics,
    pub placements: Vec<Placement>,
    pub node_changes: Vec<NodeChange>,
    /// Each node's utilization, at even intervals of the scored time; in a replay, at every step.
    pub snapshots: Vec<Vec<f32>>,
}

pub struct Simulation<'a> {
    world: &'a World<'a>,
    scheduler: Scheduler<'a>,
    rules: MoveRules,
    scorecard: Scorecard<'a>,
    /// The policy acts from this step on. Earlier pods go to their recorded nodes, or by the default scheduler.
    takeover_step: usize,
    step: usize,
    now: Timestamp,
    /// The current spec of each node, or `None` if it does not exist.
    specs: Vec<Option<&'a Arc<NodeSpec>>>,
    pod_nodes: Vec<usize>,
    /// The pods whose life has begun and not ended. A DaemonSet's runs only while its node exists.
    alive: Vec<usize>,
    /// How many of the world's pods have begun their life.
    begun: usize,
}

impl<'a> Simulation<'a> {
    pub fn new(world: &'a World, policy: &mut dyn Policy) -> Self {
        let rules = MoveRules::new(world);
        let mut simulation = Self {
            world,
            scheduler: Scheduler::new(world),
            scorecard: Scorecard::new(world),
            takeover_step: world.scenario.history_steps().max(1),
            step: 0,
            now: rules.gate.now,
            rules,
            specs: vec![None; world.nodes.len()],
            pod_nodes: Vec::from_iter(world.pods.iter().map(|pod| pod.home.unwrap_or(0))),
            alive: Vec::new(),
            begun: 0,
        };
        for node in 0..world.initial_nodes {
            simulation.set_node(node, Some(&world.nodes[node]), policy);
        }
        simulation.follow_world(policy);
        simulation.set_clock();
        simulation
    }

    /// A replay in which every pod runs on its recorded node.
    pub fn as_recorded(world: &'a World) -> Self {
        Self {
            takeover_step: usize::MAX,
            ..Self::new(world, &mut DefaultScheduler)
        }
    }

    /// The step that comes next.
    pub fn step(&self) -> usize {
        self.step
    }

    /// Each pod's node.
    pub fn pod_nodes(&self) -> &[usize] {
        &self.pod_nodes
    }

    pub fn scheduler(&self) -> &Scheduler<'a> {
        &self.scheduler
    }

    /// Runs one step. Returns false once there are none left.
    pub fn advance(&mut self, policy: &mut dyn Policy) -> bool {
        let goes_on = self.step < self.world.scenario.steps();
        if goes_on {
            self.act(policy, true);
            self.measure(policy);
        }
        goes_on
    }

    pub fn run_to_end(mut self, policy: &mut dyn Policy) -> Run {
        while self.advance(policy) {}
        self.finish()
    }

    pub fn finish(self) -> Run {
        self.scorecard.finish()
    }

    /// The first half of a step. Returns its placements.
    pub fn act(&mut self, policy: &mut dyn Policy, with_moves: bool) -> &[Placement] {
        let (world, earlier) = (self.world, self.scorecard.placements().len());
        self.follow_world(policy);
        if let Some(steps) = self.step.checked_sub(self.takeover_step) {
            let round = (world.scenario.interval).map_or(1, |it| world.scenario.steps_in(it));
            if with_moves && steps.is_multiple_of(round) {
                self.rebalance(policy);
                self.consolidate(policy);
            }
        }
        for &pod in world.restarts.get(self.step).into_iter().flatten() {
            if self.is_running(pod) {
                self.place(pod, Cause::Restart, policy);
            }
        }
        &self.scorecard.placements()[earlier..]
    }

    /// The second half of a step: the pods run, and the policy observes their usage. Returns what it saw.
    pub fn measure(&mut self, policy: &mut dyn Policy) -> Option<Measurement> {
        let (scenario, step) = (&self.world.scenario, self.step);
        self.step += 1;
        self.set_clock();
        let is_unseen = |watched| step + scenario.steps_in(watched) < scenario.history_steps();
        if scenario.watched.is_some_and(is_unseen) {
            return None;
        }
        let pods: Vec<_> = self.world.pods.iter().map(|pod| pod.usage(step)).collect();
        let mut nodes = vec![Usage::default(); self.specs.len()];
        if let Some(window) = &self.world.recorded {
            for node in self.scheduler.present_nodes() {
                nodes[node] = window.background_usage(node);
            }
        }
        for pod in self.running_pods() {
            nodes[self.pod_nodes[pod]] += pods[pod];
        }
        if step >= scenario.history_steps() {
            (self.scorecard).score(&self.scheduler, &nodes, &self.pod_nodes);
        }
        let measurement = Measurement { step, nodes, pods };
        policy.observe(&measurement);
        Some(measurement)
    }

    fn set_clock(&mut self) {
        self.now = self.world.time_of(self.step);
        self.rules.gate.now = self.now;
    }

    pub fn running_pods(&self) -> impl Iterator<Item = usize> {
        let alive = self.alive.iter().copied();
        alive.filter(|&pod| self.is_running(pod))
    }

    fn is_running(&self, pod: usize) -> bool {
        self.scheduler.pod_id(pod).is_some()
    }

    /// Applies this step's events: pod deletions, then recorded node changes, then pod creations.
    fn follow_world(&mut self, policy: &mut dyn Policy) {
        let (world, step) = (self.world, self.step);
        let has_ended = |pod: &mut usize| world.pods[*pod].life.end <= step;
        for pod in Vec::from_iter(self.alive.extract_if(.., has_ended)) {
            self.stop(pod, policy);
        }
        let is_autoscaled = world.scenario.autoscaler && step >= self.takeover_step;
        if let Some(window) = &world.recorded
            && (!is_autoscaled || step == self.takeover_step)
        {
            for node in 0..self.specs.len() {
                let spec = window.spec(step, node);
                let spec = spec.map(|it| {
                    if is_autoscaled {
                        &world.nodes[node]
                    } else {
                        it
                    }
                });
                self.set_node(node, spec, policy);
            }
            self.place_stranded(policy);
        }
        let due = world.pods[self.begun..].iter();
        let due = due.take_while(|pod| pod.life.start <= step).count();
        let mut new_pods: Vec<_> = (self.begun..self.begun + due).collect();
        // DaemonSet and static pods are placed first, because they cannot run elsewhere.
        new_pods.sort_by_key(|&pod| !world.pods[pod].template.is_node_bound());
        self.begun += due;
        for pod in new_pods {
            self.alive.push(pod);
            let own_node = world.pods[pod].own_node();
            if own_node.is_none_or(|node| self.scheduler.has_node(node)) {
                self.place(pod, Cause::Start, policy);
            }
        }
    }

    fn set_node(&mut self, node: usize, spec: Option<&'a Arc<NodeSpec>>, policy: &mut dyn Policy) {
        if spec.map(Arc::as_ptr) == self.specs[node].map(Arc::as_ptr) {
            return;
        }
        self.specs[node] = spec;
        self.scheduler.set_node(node, spec.map(|it| &**it));
        self.scorecard.node_changed(NodeChange {
            step: self.step,
            node,
            present: spec.is_some(),
        });
        policy.node_updated(self.scheduler.node(node).spec());
    }

    /// Finds another node for the pods whose own has gone, the largest first.
    fn place_stranded(&mut self, policy: &mut dyn Policy) {
        let mut stranded = self.alive.clone();
        stranded
            .retain(|&pod| self.is_running(pod) && !self.scheduler.has_node(self.pod_nodes[pod]));
        stranded.sort_by_key(|&pod| Reverse(self.world.pods[pod].requests().millicores));
        for pod in stranded {
            if self.world.pods[pod].template.is_node_bound() {
                self.stop(pod, policy);
            } else if !self.scheduler.has_node(self.pod_nodes[pod]) {
                self.place(pod, Cause::Drain, policy);
            }
        }
    }

    fn rebalance(&mut self, policy: &mut dyn Policy) {
        let mut moves_left = self.world.scenario.moves_per_step;
        if moves_left == 0 {
            return;
        }
        for pod in policy.moves(&|pod| self.rules.allow(&self.scheduler, pod)) {
            if moves_left > 0 && self.rules.admit(&self.scheduler, pod) {
                moves_left -= 1;
                self.place(pod, Cause::Move, policy);
            }
        }
    }

    fn consolidate(&mut self, policy: &mut dyn Policy) {
        if self.world.scenario.autoscaler {
            for node in autoscaler::nodes_to_remove(&self.scheduler) {
                self.set_node(node, None, policy);
                self.place_stranded(policy);
            }
        }
    }

    fn add_node(&mut self, node: usize, policy: &mut dyn Policy) {
        self.set_node(node, Some(&self.world.nodes[node]), policy);
        let mut daemons = self.alive.clone();
        daemons
            .retain(|&pod| self.world.pods[pod].own_node() == Some(node) && !self.is_running(pod));
        for pod in daemons {
            self.place(pod, Cause::Start, policy);
        }
    }

    fn stop(&mut self, pod: usize, policy: &mut dyn Policy) {
        if self.is_running(pod) {
            self.scheduler.stop(pod, self.now);
            policy.pod_stopped(pod);
        }
    }

    fn place(&mut self, pod: usize, cause: Cause, policy: &mut dyn Policy) {
        self.stop(pod, policy);
        let (step, from) = (self.step, self.pod_nodes[pod]);
        let node = match self.world.pods[pod].home {
            Some(home) if step < self.takeover_step => home,
            _ => self.schedule(pod, policy).unwrap_or_else(|why| {
                self.scorecard.unfit_pods += usize::from(why == Unplaced::NoFit);
                self.last_resort(pod, cause)
            }),
        };
        self.scheduler.start(pod, node, self.now);
        policy.pod_started(pod, node);
        self.pod_nodes[pod] = node;
        let placement = Placement {
            step,
            pod,
            node,
            cause,
        };
        self.scorecard.placed(placement, from);
    }

    fn schedule(&mut self, pod: usize, policy: &mut dyn Policy) -> Result<usize, Unplaced> {
        let is_in_charge = self.step >= self.takeover_step && self.world.is_in_scope(pod);
        let choose = |scheduler: &mut Scheduler, policy: &mut dyn Policy| {
            if is_in_charge {
                scheduler.choose(pod, policy)
            } else {
                scheduler.choose(pod, &mut DefaultScheduler)
            }
        };
        let chosen = choose(&mut self.scheduler, policy);
        if let Err(why) = chosen
            && self.world.scenario.autoscaler
            && let Some(node) = autoscaler::node_to_add(self.world, &mut self.scheduler, pod, why)
        {
            self.add_node(node, policy);
            return choose(&mut self.scheduler, policy);
        }
        chosen
    }

    /// A pod that gets no node runs all the same. Leaving it Pending would lighten the load, and so
    /// reward the policy that caused it.
    fn last_resort(&self, pod: usize, cause: Cause) -> usize {
        let own = &self.world.pods[pod];
        if cause == Cause::Move {
            return self.pod_nodes[pod];
        }
        let home = own.home.filter(|&home| self.scheduler.has_node(home));
        home.unwrap_or_else(|| {
            let overcommit = |&node: &usize| {
                let node = self.scheduler.node(node);
                let is_barred = !own.template.rules.admits(node.spec());
                (is_barred, node.requested_share_with(own.requests()))
            };
            let by_overcommit = |a: &usize, b: &usize| {
                let (a, b) = (overcommit(a), overcommit(b));
                a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
            };
            (self.scheduler.present_nodes().min_by(by_overcommit)).unwrap_or(0)
        })
    }
}

pub fn run(world: &World, policy: &mut dyn Policy) -> Run {
    Simulation::new(world, policy).run_to_end(policy)
}
