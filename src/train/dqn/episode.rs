//! One run of the product's controller, as transitions for DQN.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::{Action, Hyperparameters, Transition};
use crate::cluster::{Cluster, NodeId, PodId, Timestamp};
use crate::decide::features::{MAX_FEATURES, Schema};
use crate::decide::locality::{DISTANCE_OUTLASTS_LOAD, round_trip_cost_per_ms};
use crate::decide::objective::{IMBALANCE_COST, Weights, tier_factor};
use crate::decide::scorer::Scorer;
use crate::decide::value::{Averages, Heuristic, NodeState};
use crate::sim::controller::Controller;
use crate::sim::simulation::{Cause, Simulation};
use crate::sim::world::World;

const TRANSITIONS_PER_STEP: usize = 8;
/// This share of the transitions tries any node that has room. The rest try one of the few coolest.
const RANDOM_TARGETS: f64 = 0.4;
const COOL_NODES: usize = 4;
/// Memory and room are not in the objective. At their full analytic value they cause moves that gain nothing.
const CONSTRAINT_WEIGHT: f32 = 0.6;

/// A pod that may stay on `source` or move to `target`, before the step's use is known.
struct Choice {
    pod: PodId,
    nodes: [NodeId; 2],
    actions: [Action; 2],
    scale: f32,
}

/// With chance `epsilon`, a step also moves a random pod to a random node.
pub fn play(
    world: &World,
    scorer: Scorer,
    schema: Schema,
    epsilon: f64,
    settings: &Hyperparameters,
) -> Vec<Transition> {
    let rng = &mut Pcg64::seed_from_u64(!world.seed);
    let mut controller = Controller::new(world, scorer);
    let mut simulation = Simulation::new(world, &mut controller);
    let mut transitions = Vec::new();
    for step in 0..world.scenario.steps() {
        let is_scored = step >= world.scenario.history_steps();
        if is_scored && rng.random_bool(epsilon) {
            let pods = Vec::from_iter(simulation.running_pods());
            let nodes = Vec::from_iter(simulation.scheduler().present_nodes());
            if let Some((&pod, &node)) = pods.choose(rng).zip(nodes.choose(rng)) {
                controller.force_move(pod, node);
            }
        }
        simulation.act(&mut controller, true);
        let before = View::of(&controller, schema, settings);
        let choices = if is_scored {
            before.choices(rng)
        } else {
            Vec::new()
        };
        simulation.measure(&mut controller);
        let after = View::of(&controller, schema, settings);
        transitions.extend(choices.into_iter().filter_map(|it| after.transition(it)));
    }
    transitions
}

/// Minus the reward, for each node and step. With the default weights it is the objective.
pub fn mean_cost(world: &World, mut controller: Controller, reward: &Weights) -> f64 {
    let mut simulation = Simulation::new(world, &mut controller);
    let (mut total, mut steps) = (0.0, 0);
    for step in 0..world.scenario.steps() {
        let placements = simulation.act(&mut controller, true).iter();
        let moves = placements.filter(|it| it.cause == Cause::Move);
        let moves: f32 = moves.map(|it| tier_factor(world.pods[it.pod].tier())).sum();
        let used = simulation.measure(&mut controller);
        let Some(used) = used.filter(|_| step >= world.scenario.history_steps()) else {
            continue;
        };
        let scheduler = simulation.scheduler();
        let node = |node: usize| (used.nodes[node].cpu, scheduler.node(node).capacity().cpu);
        let nodes = Vec::from_iter(scheduler.present_nodes().map(node));
        let capacity: f32 = nodes.iter().map(|it| it.1).sum();
        let mean = nodes.iter().map(|it| it.0).sum::<f32>() / capacity;
        let costs = nodes
            .iter()
            .map(|(used, cores)| cores * reward.node_cost(used / cores, mean));
        total += f64::from(
            costs.sum::<f32>() / capacity
                + reward.round_trip_cost(world.network.mean_round_trip(simulation.pod_nodes()))
                + reward.move_cost() * moves / nodes.len() as f32,
        );
        steps += 1;
    }
    total / f64::from(steps)
}

/// The cluster as the controller sees it at one moment.
struct View<'a> {
    cluster: &'a Cluster,
    now: Timestamp,
    reward: Weights,
    schema: Schema,
    settings: &'a Hyperparameters,
}

impl<'a> View<'a> {
    fn of(controller: &'a Controller, schema: Schema, settings: &'a Hyperparameters) -> Self {
        Self {
            cluster: controller.cluster(),
            now: controller.now(),
            reward: settings.reward(),
            schema,
            settings,
        }
    }

    /// Large pods are drawn more often, since their moves are the ones that pay.
    fn choices(&self, rng: &mut Pcg64) -> Vec<Choice> {
        let cluster = self.cluster;
        let pods = cluster
            .pods()
            .filter(|(_, it)| !it.spec().template.is_node_bound());
        let size = |(id, pod)| {
            let load = cluster.load_of(pod);
            let has_peers = !cluster.peers(&pod.spec().template).by_node.is_empty();
            (
                id,
                load.latest + load.mean_1h + load.peak / 4.0 + 0.1 * f32::from(has_peers),
            )
        };
        let pods = Vec::from_iter(pods.map(size));
        let mut choose = |_| {
            let pod = pods.choose_weighted(rng, |it| it.1).ok()?.0;
            let (averages, mut targets) = self.targets(pod)?;
            if !rng.random_bool(RANDOM_TARGETS) {
                targets.truncate(COOL_NODES);
            }
            let nodes = [cluster.pod(pod).node(), *targets.choose(rng)?];
            let actions = nodes.map(|node| self.action(pod, node, &averages));
            let load = cluster.load_of(cluster.pod(pod));
            let share = load.latest.max(load.peak / 2.0) / averages.mean_capacity.cpu;
            let spread = [
                self.settings.move_threshold(),
                actions[0].analytic - actions[1].analytic,
                IMBALANCE_COST * share.powi(2),
            ];
            let scale = spread.iter().map(|it| it * it).sum::<f32>().sqrt();
            Some(Choice {
                pod,
                nodes,
                actions,
                scale,
            })
        };
        (0..TRANSITIONS_PER_STEP).filter_map(&mut choose).collect()
    }

    /// The other nodes of the pod's pool that have room for it, the coolest first.
    fn targets(&self, id: PodId) -> Option<(Averages, Vec<NodeId>)> {
        let (cluster, pod) = (self.cluster, self.cluster.pod(id));
        let (template, pool) = (&pod.spec().template, cluster.pool_of(&pod.spec().template));
        let averages = Averages::of_pool(cluster, &pool, self.now)?;
        let mut targets = pool.nodes().to_vec();
        targets.retain(|&it| {
            let node = cluster.node(it);
            it != pod.node()
                && node.has_room_for(template.requests)
                && cluster.is_measured(node, self.now)
        });
        let excess = |&id: &NodeId| {
            let node = cluster.node(id);
            node.load().latest - averages.per_core.latest * node.capacity().cpu
        };
        targets.sort_by(|a, b| excess(a).total_cmp(&excess(b)));
        Some((averages, targets))
    }

    /// The node without the pod and with it, as the planner would pass them to the network.
    fn states(&self, id: PodId, node: NodeId, averages: &Averages) -> ([NodeState; 2], f32) {
        let (cluster, pod) = (self.cluster, self.cluster.pod(id));
        let peers = cluster.peers(&pod.spec().template);
        let round_trip = if peers.by_node.is_empty() {
            0.0
        } else {
            round_trip_cost_per_ms(&peers, averages, &self.reward)
                * cluster.distances(&peers).from(node)
        };
        let (present, load) = (
            NodeState::of(cluster, cluster.node(node), self.now),
            cluster.load_of(pod),
        );
        let states = if node == pod.node() {
            [present.changed_by(&load, round_trip, -1.0), present]
        } else {
            [present, present.changed_by(&load, round_trip, 1.0)]
        };
        (states, round_trip)
    }

    fn action(&self, pod: PodId, node: NodeId, averages: &Averages) -> Action {
        let (states, round_trip) = self.states(pod, node, averages);
        let [without, with] =
            states.map(|it| Heuristic::default().weighted_cost(&it, averages, &self.reward));
        let encode = |state: NodeState| {
            let mut row = Vec::with_capacity(MAX_FEATURES);
            self.schema
                .encode(&state, state.load.moments(), averages, &mut row);
            self.settings
                .ablated()
                .iter()
                .for_each(|&feature| row[feature] = 0.0);
            std::array::from_fn(|feature| row.get(feature).copied().unwrap_or(0.0))
        };
        Action {
            features: states.map(encode),
            size: states[0].capacity.cpu / averages.mean_capacity.cpu,
            analytic: with - without + DISTANCE_OUTLASTS_LOAD * round_trip,
        }
    }

    /// What the pod added to the objective on this node in the step that has just ended.
    fn cost(&self, pod: PodId, node: NodeId, averages: &Averages) -> f32 {
        let (states, round_trip) = self.states(pod, node, averages);
        // Memory, room and distance do not fade as a gap in CPU does. This weight makes their discounted
        // sums equal to their analytic values, whatever the discount.
        let lasting = (1.0 - self.settings.discount) * self.settings.steps_per_value();
        let [without, with] = states.map(|it| {
            let size = it.capacity.cpu / averages.mean_capacity.cpu;
            size * self.reward.node_cost(it.cpu(), averages.per_core.latest)
                + CONSTRAINT_WEIGHT * lasting * Heuristic::default().constraint_cost(&it, averages)
        });
        with - without + lasting * DISTANCE_OUTLASTS_LOAD * round_trip
    }

    fn transition(&self, choice: Choice) -> Option<Transition> {
        let Choice {
            pod,
            nodes,
            actions,
            scale,
        } = choice;
        let (averages, targets) = self.targets(pod)?;
        let mut others = targets.into_iter().filter(|it| !nodes.contains(it));
        let others = [(); 2].map(|()| others.next().unwrap_or(nodes[1]));
        let tier = self.cluster.pod(pod).spec().template.mobility.tier;
        Some(Transition {
            actions,
            costs: nodes.map(|node| self.cost(pod, node, &averages)),
            next: [nodes[0], nodes[1], others[0], others[1]]
                .map(|node| self.action(pod, node, &averages)),
            move_cost: self.reward.move_cost() * tier_factor(tier),
            scale,
        })
    }
}
