//! One run of a world under a policy, a step at a time. `drawn` plays a scenario's world, and
//! `replay` a recorded one.

mod drawn;

use serde::Serialize;

use super::figures::Figures;
use super::policy::Policy;
use super::replay::Replay;
use super::world::World;
use drawn::Simulation;

/// How many moments of a run are kept for its heat map.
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
    pub figures: Figures,
    pub placements: Vec<Placement>,
    /// Each node's utilization, at even intervals of the scored time; in a replay, at every step.
    pub snapshots: Vec<Vec<f32>>,
}

/// A world in progress, drawn or recorded.
pub trait Play {
    /// The step that comes next.
    fn step(&self) -> usize;

    fn is_over(&self) -> bool;

    /// Each pod's node.
    fn homes(&self) -> &[usize];

    /// Whether the node exists now.
    fn has_node(&self, node: usize) -> bool;

    /// The first half of a step. Returns its placements.
    fn act(&mut self, policy: &mut dyn Policy, with_moves: bool) -> &[Placement];

    /// The second half: the pods run, and the policy hears what they used.
    fn measure(&mut self, policy: &mut dyn Policy);

    fn finish(self: Box<Self>) -> Run;

    /// Plays one step. False once there are none left.
    fn advance(&mut self, policy: &mut dyn Policy) -> bool {
        let goes_on = !self.is_over();
        if goes_on {
            self.act(policy, true);
            self.measure(policy);
        }
        goes_on
    }

    fn play_out(mut self: Box<Self>, policy: &mut dyn Policy) -> Run {
        while self.advance(policy) {}
        self.finish()
    }
}

pub fn begin<'a>(world: &'a World, policy: &mut dyn Policy) -> Box<dyn Play + 'a> {
    match &world.recorded {
        Some(window) => Box::new(Replay::new(world, window, policy)),
        None => Box::new(Simulation::new(world, policy)),
    }
}

pub fn run(world: &World, policy: &mut dyn Policy) -> Run {
    begin(world, policy).play_out(policy)
}
