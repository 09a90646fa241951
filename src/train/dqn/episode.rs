//! What each node goes through in one run of the product's controller, as transitions for DQN.

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::{Hyperparameters, State, Transition};
use crate::decide::features;
use crate::decide::objective::Weights;
use crate::decide::scorer::Scorer;
use crate::decide::value::{Averages, NodeState, Outlook};
use crate::sim::controller::Controller;
use crate::sim::simulation::{Cause, Simulation};
use crate::sim::world::World;

/// One node during one scored step. Costs are for each of its cores.
struct NodeStep {
    /// The state that Q scores: the step's pods are placed, but their usage is not yet measured.
    state: State,
    /// The node bears half the cost of each move to or from it.
    move_cost: f32,
    /// The cost above that of an evenly loaded cluster, which no placement changes.
    cost: f32,
    /// Whether exploration chose the state.
    explored: bool,
}

pub struct Episode {
    node_steps: Vec<Vec<NodeStep>>,
    /// Minus the reward, for each core and step.
    pub mean_cost: f64,
}

impl Episode {
    /// With chance `epsilon` a round of moves is skipped, which shows what staying would have cost.
    pub fn play(world: &World, scorer: Scorer, epsilon: f64) -> Self {
        let reward = scorer.weights();
        let rng = &mut Pcg64::seed_from_u64(!world.seed);
        let mut controller = Controller::new(world, scorer);
        let mut simulation = Simulation::new(world, &mut controller);
        let mut node_steps: Vec<Vec<NodeStep>> = world.nodes.iter().map(|_| Vec::new()).collect();
        let (mut total, mut weight) = (0.0, 0.0);
        for step in 0..world.scenario.steps() {
            let explored = rng.random_bool(epsilon);
            let pod_nodes = simulation.pod_nodes().to_vec();
            let mut ends = vec![0.0; world.nodes.len()];
            for placement in simulation
                .act(&mut controller, !explored)
                .iter()
                .filter(|placement| placement.cause == Cause::Move)
            {
                ends[pod_nodes[placement.pod]] += 0.5;
                ends[placement.node] += 0.5;
            }
            let before = if step >= world.scenario.history_steps() {
                controller.averages()
            } else {
                None
            };
            let state =
                |node| before.map(|before| state(&controller.node_state(node), &before, &reward));
            let states: Vec<_> = (0..world.nodes.len()).filter_map(state).collect();
            simulation.measure(&mut controller);

            let Some(after) = controller.averages() else {
                continue;
            };
            let mean = after.per_core.latest;
            let states = states.into_iter().enumerate();
            for (index, state) in states.filter(|&(node, _)| simulation.scheduler().has_node(node))
            {
                let node = controller.node_state(index);
                let size = node.capacity.cpu / after.mean_capacity.cpu;
                let cost = reward.node_cost(node.cpu(), mean);
                let move_cost = ends[index] * reward.move_cost() / size;
                total += f64::from(size * (cost + move_cost));
                weight += f64::from(size);
                node_steps[index].push(NodeStep {
                    state,
                    move_cost,
                    cost: cost - reward.node_cost(mean, mean),
                    explored,
                });
            }
        }
        Self {
            node_steps,
            mean_cost: total / weight,
        }
    }

    /// Only greedy choices follow a transition's first state, which takes the maximum over actions.
    /// The end of an episode is a time limit, not a terminal state: no transition crosses it.
    pub fn transitions(&self, settings: &Hyperparameters) -> impl Iterator<Item = Transition> {
        let gamma = settings.discount;
        let steps = settings.return_steps;
        let windows = self
            .node_steps
            .iter()
            .flat_map(move |node| node.windows(steps + 1));
        windows
            .filter(|window| !window[1..].iter().any(|node_step| node_step.explored))
            .map(move |window| Transition {
                from: window[0].state,
                cost: window.windows(2).rfold(0.0, |later, pair| {
                    pair[0].cost + gamma * (pair[1].move_cost + later)
                }),
                to: window[steps].state,
            })
    }
}

fn state(node: &NodeState, averages: &Averages, reward: &Weights) -> State {
    let cluster = &averages.per_core;
    let cores = node.capacity.cpu;
    let even_cost = reward.node_cost(cluster.latest, cluster.latest);
    State {
        features: features::encode(node, averages),
        analytic: Outlook::default().cost(node, averages, reward) - even_cost,
        context: [
            averages.mean_capacity.cpu / cores,
            cluster.latest,
            cluster.mean_1d(),
            (cluster.jitter / cores).max(0.0).sqrt() * 5.0,
            (cluster.swing / cores).max(0.0).sqrt(),
            features::turbulence(averages),
            even_cost,
        ],
    }
}
