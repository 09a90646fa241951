//! A run of a drawn world: moves, restarts, then the step's use. It holds every policy to the same limits.

use std::time::Duration;

use super::{Cause, Placement, Play, Run, SNAPSHOTS};
use crate::cluster::Usage;
use crate::decide::objective::Objective;
use crate::decide::rebalance::settings::Settings;
use crate::sim::autoscaler;
use crate::sim::figures::{Figures, loads};
use crate::sim::policy::{Measurement, Policy, Stock};
use crate::sim::scheduler::Scheduler;
use crate::sim::world::World;

const REVERSAL_WITHIN: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default)]
struct Past {
    started: usize,
    moved: Option<usize>,
    /// The node that a move or a drain took it from, when it last started.
    left: Option<usize>,
}

pub struct Simulation<'a> {
    world: &'a World<'a>,
    capacities: Vec<Usage>,
    scheduler: Scheduler,
    homes: Vec<usize>,
    pasts: Vec<Past>,
    step: usize,
    scored: Vec<Figures>,
    placements: Vec<Placement>,
    snapshots: Vec<Vec<f32>>,
    reversals: usize,
}

impl<'a> Simulation<'a> {
    /// Starts from the default scheduler's layout.
    pub fn new(world: &'a World, policy: &mut dyn Policy) -> Self {
        let mut scheduler = Scheduler::new(world);
        let homes: Vec<_> = (0..world.pods.len())
            .map(|pod| scheduler.place(pod, &mut Stock))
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
            placements: homes.iter().enumerate().map(start).collect(),
            pasts: vec![Past::default(); homes.len()],
            homes,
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
            let past = self.pasts[pod];
            since(past.started) >= min_pod_age
                && past.moved.is_none_or(|moved| since(moved) >= cooldown)
        };
        let mut pods = policy.moves(&may_move);
        pods.retain(|&pod| may_move(pod));
        for pod in pods.into_iter().take(scenario.moves_per_step) {
            self.replace(pod, Cause::Move, policy);
            self.pasts[pod].moved = Some(self.step);
        }
    }

    fn consolidate(&mut self, policy: &mut dyn Policy) {
        if self.world.scenario.autoscaler
            && let Some(node) =
                autoscaler::removable(self.world, &self.scheduler.nodes, &self.homes)
        {
            self.scheduler.nodes[node].present = false;
            policy.node_changed(node, false);
            for pod in autoscaler::tenants(self.world, &self.homes, node) {
                self.replace(pod, Cause::Drain, policy);
            }
        }
    }

    fn replace(&mut self, pod: usize, cause: Cause, policy: &mut dyn Policy) {
        let (step, from) = (self.step, self.homes[pod]);
        self.scheduler.release(pod, from);
        policy.pod_stopped(pod);
        if self.world.scenario.autoscaler
            && let Some(node) =
                autoscaler::wanted(&self.scheduler.nodes, self.world.pods[pod].request)
        {
            self.scheduler.nodes[node].present = true;
            policy.node_changed(node, true);
        }
        let node = self.scheduler.place(pod, policy);
        policy.pod_started(pod, node);
        self.homes[pod] = node;
        self.placements.push(Placement {
            step,
            pod,
            node,
            cause,
        });

        let past = &mut self.pasts[pod];
        let lately = step - past.started < self.world.scenario.steps_in(REVERSAL_WITHIN);
        self.reversals += usize::from(cause != Cause::Restart && lately && past.left == Some(node));
        past.started = step;
        past.left = (cause != Cause::Restart && node != from).then_some(from);
    }

    /// Where nodes come and go, only those in use count.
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
        self.scored.push(Figures {
            round_trip_ms: self.world.network.mean_round_trip(&self.homes).into(),
            ..Figures::of_step(&capacities, &used, in_use)
        });
    }
}

impl Play for Simulation<'_> {
    fn step(&self) -> usize {
        self.step
    }

    fn is_over(&self) -> bool {
        self.step >= self.world.restarts.len()
    }

    fn homes(&self) -> &[usize] {
        &self.homes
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
        for (&usage, &home) in pods.iter().zip(&self.homes) {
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
        let figures = Figures {
            unfit_pods: self.scheduler.unfit_pods() as f64,
            reversals: self.reversals as f64,
            ..Figures::of_run(world, &self.scored, &self.placements, size)
        };
        Run {
            figures,
            placements: self.placements,
            snapshots: self.snapshots,
        }
    }
}
