//! One run of the product's controller under the exploring policy, and what each choice earned.

use std::collections::BTreeMap;
use std::sync::mpsc;

use rand::SeedableRng;
use rand_pcg::Pcg64;

use super::{Choice, sample};
use crate::decide::objective::{Weights, tier_factor};
use crate::decide::rebalance::plan::Planner;
use crate::decide::rebalance::proposal::{MigrationPolicy, Proposal};
use crate::decide::scorer::{ModelError, Scorer};
use crate::model::{Dense, MigrationNetwork};
use crate::sim::controller::Controller;
use crate::sim::simulation::Simulation;
use crate::sim::world::World;

/// A move's saving in load is followed for this many steps.
const SAVING_STEPS: usize = 24;
/// A move's saving in round trips lasts until a peer restarts or moves.
const LOCALITY_STEPS: f32 = 144.0;

/// The policy as it trains: it samples its actions, and sends each one to the episode.
struct Explorer {
    network: MigrationNetwork,
    rng: Pcg64,
    sender: mpsc::Sender<(Proposal, f32, bool)>,
}

impl MigrationPolicy for Explorer {
    fn decide(&mut self, proposals: &[Proposal]) -> Result<Vec<bool>, ModelError> {
        let odds = self.network.log_odds(proposals)?;
        let draw = |(proposal, log_odds): (&Proposal, f32)| {
            let migrates = sample(log_odds, &mut self.rng);
            self.sender
                .send((proposal.clone(), log_odds, migrates))
                .map_err(|error| ModelError(error.to_string()))?;
            Ok(migrates)
        };
        proposals.iter().zip(odds).map(draw).collect()
    }
}

/// The end of an episode is a time limit, not a terminal state: paths still open there are dropped.
pub fn play(world: &World, scorer: Scorer, actor: Dense, discount: f32) -> Vec<Vec<Choice>> {
    let (sender, receiver) = mpsc::channel();
    let reward = scorer.weights();
    let explorer = Explorer {
        network: MigrationNetwork::from_dense(actor),
        rng: Pcg64::seed_from_u64(!world.seed),
        sender,
    };
    let mut controller =
        Controller::new(world, scorer).with_planner(Planner::with_policy(explorer));
    let mut simulation = Simulation::new(world, &mut controller);
    let mut finished = Vec::new();
    let mut open = BTreeMap::<usize, Vec<Choice>>::new();
    for step in 0..world.scenario.steps().saturating_sub(SAVING_STEPS) {
        let pod_nodes = simulation.pod_nodes().to_vec();
        let running = controller.pod_indices().clone();
        simulation.advance(&mut controller);
        let mut waiting = std::mem::take(&mut open);
        for (proposal, log_odds, migrated) in receiver.try_iter() {
            let pod = running[proposal.candidate.pod];
            let target = if migrated {
                controller.node_index(proposal.candidate.target)
            } else {
                None
            };
            let saved = |target| saving(world, &pod_nodes, (pod, target), step, discount, &reward);
            let mut path = waiting.remove(&pod).unwrap_or_default();
            path.push(Choice {
                features: proposal.features,
                prior: proposal.prior(),
                log_odds,
                migrated,
                reward: target.map_or(0.0, |target| {
                    (saved(target) - reward.move_cost() * tier_factor(world.pods[pod].tier()))
                        / Weights::default().move_cost()
                }),
            });
            if migrated {
                finished.push(path);
            } else {
                open.insert(pod, path);
            }
        }
        finished.extend(waiting.into_values());
    }
    finished
}

/// What moving one pod at `step` saves, if every other pod stays where it is.
fn saving(
    world: &World,
    pod_nodes: &[usize],
    (pod, target): (usize, usize),
    step: usize,
    discount: f32,
    reward: &Weights,
) -> f32 {
    let capacities = world.capacities();
    let mean_cores =
        capacities.iter().map(|capacity| capacity.cpu).sum::<f32>() / capacities.len() as f32;
    let in_load = |(node, sign): (usize, f32)| {
        let node_pods: Vec<_> = world
            .pods
            .iter()
            .zip(pod_nodes)
            .filter(|&(_, &home)| home == node)
            .collect();
        let cores = capacities[node].cpu;
        // The cluster's mean cancels between the two nodes.
        let cost = |used: f32| cores / mean_cores * reward.node_cost(used / cores, 0.0);
        (step..step + SAVING_STEPS).rfold(0.0, |later, step| {
            let used: f32 = node_pods.iter().map(|(pod, _)| pod.usage(step).cpu).sum();
            cost(used) - cost(used + sign * world.pods[pod].usage(step).cpu) + discount * later
        })
    };
    let mut moved = pod_nodes.to_vec();
    moved[pod] = target;
    let round_trip_saving =
        world.network.mean_round_trip(pod_nodes) - world.network.mean_round_trip(&moved);
    in_load((pod_nodes[pod], -1.0))
        + in_load((target, 1.0))
        + LOCALITY_STEPS * capacities.len() as f32 * reward.round_trip_cost(round_trip_saving)
}
