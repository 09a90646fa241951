//! A baseline that picks a random feasible node, and moves random pods at a given rate.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::sim::policy::Policy;
use crate::sim::scenario::DAY;
use crate::sim::world::World;

pub struct Random {
    rng: Pcg64,
    pods: usize,
    moves_per_round: f64,
    moves_due: f64,
}

impl Random {
    pub fn new(world: &World, moves_per_pod_day: f64) -> Self {
        let (pods, scenario) = (world.pods.len(), &world.scenario);
        let round = scenario.interval.unwrap_or(scenario.step);
        Self {
            rng: Pcg64::seed_from_u64(world.seed.rotate_left(32)),
            pods,
            moves_per_round: moves_per_pod_day * world.mean_pods() * round.div_duration_f64(DAY),
            moves_due: 0.0,
        }
    }
}

impl Policy for Random {
    fn moves(&mut self, may_move: &dyn Fn(usize) -> bool) -> Vec<usize> {
        self.moves_due += self.moves_per_round;
        let mut pods: Vec<_> = (0..self.moves_due as usize)
            .map(|_| self.rng.random_range(0..self.pods))
            .collect();
        pods.sort_unstable();
        pods.dedup();
        pods.retain(|&pod| may_move(pod));
        self.moves_due -= pods.len() as f64;
        pods
    }

    fn filter(&mut self, _: usize, nodes: &[usize]) -> Vec<usize> {
        nodes.choose(&mut self.rng).copied().into_iter().collect()
    }
}
