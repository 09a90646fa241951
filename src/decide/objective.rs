//! The cost that trimtab minimises. docs/reference/simulation.md states it in full.
//!
//! Costs are per five-minute step and per node of average size, so a cluster's objective is the sum
//! over its nodes, each weighted by its capacity, divided by their number.

use serde::{Deserialize, Serialize};

use crate::cluster::Tier;

/// What the cluster is run for.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Objective {
    /// Even use of every node.
    #[default]
    Balance,
    /// Even use of as few nodes as will do, for a node autoscaler to remove the rest.
    Pack,
}

/// α, β and δ of the reward. The reference objective has them all at 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weights {
    pub imbalance: f32,
    pub migration: f32,
    pub delay: f32,
}

impl Default for Weights {
    fn default() -> Self {
        Self {
            imbalance: 1.0,
            migration: 1.0,
            delay: 1.0,
        }
    }
}

pub const IMBALANCE_COST: f32 = 10.0;
const QUEUEING_COST: f32 = 0.05;
const ROUND_TRIP_COST_PER_MS: f32 = 0.002;
pub const COST_OF_A_MOVE_A_NODE_A_DAY: f32 = 0.005;
/// The same, in the 288 steps of that day.
const MOVE_COST: f32 = COST_OF_A_MOVE_A_NODE_A_DAY * 288.0;

/// The means of seven equally likely slices of a standard normal distribution.
const NORMAL_SLICES: [f32; 7] = [-1.579, -0.801, -0.368, 0.0, 0.368, 0.801, 1.579];

/// How much queueing slows work down at a utilization. Linear from 0.95, so overload has a finite cost.
pub fn slowdown(utilization: f32) -> f32 {
    1.0 / (1.0 - utilization.min(0.95)) + 400.0 * (utilization - 0.95).max(0.0)
}

impl Weights {
    /// The cost of a node at `utilization` in a cluster at `mean`.
    pub fn node_cost(&self, utilization: f32, mean: f32) -> f32 {
        self.imbalance * IMBALANCE_COST * (utilization - mean).powi(2)
            + self.delay * queueing_cost(utilization)
    }

    /// The expectation of `node_cost` when the utilization is normally distributed.
    pub fn expected_node_cost(&self, utilization: f32, deviation: f32, mean: f32) -> f32 {
        let queueing: f32 = NORMAL_SLICES
            .iter()
            .map(|z| queueing_cost((utilization + z * deviation).max(0.0)))
            .sum();
        self.imbalance * IMBALANCE_COST * ((utilization - mean).powi(2) + deviation.powi(2))
            + self.delay * queueing / NORMAL_SLICES.len() as f32
    }

    pub fn round_trip_cost(&self, millis: f32) -> f32 {
        self.delay * ROUND_TRIP_COST_PER_MS * millis
    }

    pub fn move_cost(&self) -> f32 {
        self.migration * MOVE_COST
    }
}

/// How many plain moves one move of a pod counts as.
pub fn tier_factor(tier: Tier) -> f32 {
    match tier {
        Tier::Low => 0.5,
        Tier::Normal => 1.0,
        Tier::High => 2.0,
        Tier::Critical => 4.0,
    }
}

fn queueing_cost(utilization: f32) -> f32 {
    QUEUEING_COST * utilization * slowdown(utilization)
}
