//! The metrics that a run is scored by. docs/reference/simulation.md defines each one.

use serde::Serialize;

use super::scenario::DAY;
use super::simulation::{Cause, Placement};
use super::world::World;
use crate::cluster::Usage;
use crate::decide::objective::{
    COST_OF_A_MOVE_A_NODE_A_DAY, Objective, Weights, slowdown, tier_factor,
};

pub const HOT_ABOVE: f32 = 0.9;
const MEMORY_PRESSURE_ABOVE: f32 = 0.95;
/// Two-sided 95% critical values of Student's t, by degrees of freedom. Beyond these, an
/// approximation is within 0.01.
const STUDENT_T: [f64; 9] = [
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262,
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct RunMetrics {
    pub objective: f64,
    pub imbalance: f64,
    pub hot_share: f64,
    pub delay: f64,
    pub utilization: f64,
    pub moves_per_pod_day: f64,
    pub memory_pressure_share: f64,
    pub nodes_in_use: f64,
    /// Placements in a run for which no node had room by requests.
    pub unfit_pods: f64,
    pub round_trip_ms: f64,
    /// Moves in a run that took a pod back to the node that it left less than an hour before.
    pub reversals: f64,
    /// The share of CPU that is requested.
    pub requested: f64,
    /// These three are sums over a run.
    pub hot_node_hours: f64,
    pub node_hours: f64,
    pub moves: f64,
}

impl RunMetrics {
    pub fn of_step(capacity: &[Usage], used: &[Usage], nodes_in_use: usize) -> Self {
        let nodes = || capacity.iter().zip(used);
        let cores: f64 = capacity.iter().map(|node| f64::from(node.cpu)).sum();
        let by_capacity = |metric: &dyn Fn(f32) -> f32| {
            let weighted =
                nodes().map(|(node, used)| f64::from(node.cpu * metric(used.cpu / node.cpu)));
            weighted.sum::<f64>() / cores
        };
        let share = |applies: fn(&(&Usage, &Usage)) -> bool| {
            nodes().filter(applies).count() as f64 / capacity.len() as f64
        };
        let utilization = by_capacity(&|u| u);
        let mean = utilization as f32;
        Self {
            objective: by_capacity(&|u| Weights::default().node_cost(u, mean)),
            imbalance: by_capacity(&|u| (u - mean).powi(2)).sqrt(),
            hot_share: share(|(node, used)| used.cpu / node.cpu > HOT_ABOVE),
            delay: if utilization > 0.0 {
                by_capacity(&|u| u * slowdown(u)) / utilization
            } else {
                1.0
            },
            utilization,
            memory_pressure_share: share(|(node, used)| {
                used.memory / node.memory > MEMORY_PRESSURE_ABOVE
            }),
            nodes_in_use: nodes_in_use as f64,
            ..Self::default()
        }
    }

    /// The mean of the scored steps, with the cost of the moves. `nodes` and `pods` are how many
    /// there were on average.
    pub fn of_run(
        world: &World,
        scored: &[Self],
        placements: &[Placement],
        (nodes, pods): (f64, f64),
    ) -> Self {
        let days = world.scenario.step.div_duration_f64(DAY) * scored.len() as f64;
        let moves = || {
            placements
                .iter()
                .filter(|placement| placement.cause == Cause::Move)
        };
        let weighted_moves: f64 = moves()
            .map(|placement| f64::from(tier_factor(world.pods[placement.pod].tier())))
            .sum();
        let mean = Self::mean(scored);
        let objective = match world.scenario.objective {
            Objective::Pack => mean.nodes_in_use,
            Objective::Balance => {
                mean.objective
                    + f64::from(Weights::default().round_trip_cost(mean.round_trip_ms as f32))
                    + f64::from(COST_OF_A_MOVE_A_NODE_A_DAY) * weighted_moves / nodes / days
            }
        };
        Self {
            objective,
            moves: moves().count() as f64,
            moves_per_pod_day: moves().count() as f64 / pods / days,
            ..mean
        }
    }

    pub fn mean(all: &[Self]) -> Self {
        Self::reduce(all, mean)
    }

    /// The half-widths of the 95% confidence intervals, or `None` for a single run.
    pub fn margin(all: &[Self]) -> Option<Self> {
        (all.len() > 1).then(|| Self::reduce(all, margin))
    }

    fn reduce(all: &[Self], reduce: impl Fn(&[f64]) -> f64) -> Self {
        let over = |metric: fn(&Self) -> f64| reduce(&all.iter().map(metric).collect::<Vec<_>>());
        Self {
            objective: over(|one| one.objective),
            imbalance: over(|one| one.imbalance),
            hot_share: over(|one| one.hot_share),
            delay: over(|one| one.delay),
            utilization: over(|one| one.utilization),
            moves_per_pod_day: over(|one| one.moves_per_pod_day),
            memory_pressure_share: over(|one| one.memory_pressure_share),
            nodes_in_use: over(|one| one.nodes_in_use),
            unfit_pods: over(|one| one.unfit_pods),
            round_trip_ms: over(|one| one.round_trip_ms),
            reversals: over(|one| one.reversals),
            requested: over(|one| one.requested),
            hot_node_hours: over(|one| one.hot_node_hours),
            node_hours: over(|one| one.node_hours),
            moves: over(|one| one.moves),
        }
    }
}

/// Half the width of the mean's 95% confidence interval, for two values or more.
pub fn margin(values: &[f64]) -> f64 {
    let (freedom, centre) = (values.len() - 1, mean(values));
    let t = STUDENT_T
        .get(freedom - 1)
        .copied()
        .unwrap_or(1.96 + 2.6 / freedom as f64);
    let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
    t * (squares / (freedom * values.len()) as f64).sqrt()
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
