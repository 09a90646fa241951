//! One run of a world under a policy, a step at a time. `synthetic` runs a world sampled from a
//! scenario, and `replay` runs a recorded one.

mod synthetic;

use serde::Serialize;

use super::metrics::RunMetrics;
use super::policy::Policy;
use super::replay::Replay;
use super::world::World;
use synthetic::SyntheticRun;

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

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub metrics: RunMetrics,
    pub placements: Vec<Placement>,
    /// Each node's utilization, at even intervals of the scored time; in a replay, at every step.
    pub snapshots: Vec<Vec<f32>>,
}

/// A simulation in progress, either synthetic or replayed.
pub trait Episode {
    /// The step that comes next.
    fn step(&self) -> usize;

    fn is_over(&self) -> bool;

    /// Each pod's node.
    fn pod_nodes(&self) -> &[usize];

    /// Whether the node exists now.
    fn has_node(&self, node: usize) -> bool;

    /// The first half of a step. Returns its placements.
    fn act(&mut self, policy: &mut dyn Policy, with_moves: bool) -> &[Placement];

    /// The second half of a step: the pods run, and the policy observes their usage.
    fn measure(&mut self, policy: &mut dyn Policy);

    fn finish(self: Box<Self>) -> Run;

    /// Runs one step. Returns false once there are none left.
    fn advance(&mut self, policy: &mut dyn Policy) -> bool {
        let goes_on = !self.is_over();
        if goes_on {
            self.act(policy, true);
            self.measure(policy);
        }
        goes_on
    }

    fn run_to_end(mut self: Box<Self>, policy: &mut dyn Policy) -> Run {
        while self.advance(policy) {}
        self.finish()
    }
}

pub fn begin<'a>(world: &'a World, policy: &mut dyn Policy) -> Box<dyn Episode + 'a> {
    match &world.recorded {
        Some(window) => Box::new(Replay::new(world, window, policy)),
        None => Box::new(SyntheticRun::new(world, policy)),
    }
}

pub fn run(world: &World, policy: &mut dyn Policy) -> Run {
    begin(world, policy).run_to_end(policy)
}
