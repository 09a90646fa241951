//! A node's state, and its analytic cost.

use super::objective::Weights;
use crate::cluster::{Cluster, Moments, Node, Pool, Profile, Timestamp, Totals, Usage};

/// A node as it is, or as it would be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeState {
    pub load: Profile,
    pub capacity: Usage,
    pub speed: f32,
}

impl NodeState {
    /// A node without fresh metrics is taken to be as full as the cluster.
    #[inline]
    pub fn of(cluster: &Cluster, node: &Node, now: Timestamp) -> Self {
        Self::among(cluster, node, cluster.totals().utilization(), now)
    }

    /// A node without fresh metrics is taken to be at `mean` utilization.
    #[inline]
    pub fn among(cluster: &Cluster, node: &Node, mean: f32, now: Timestamp) -> Self {
        let load = if cluster.is_measured(node, now) {
            *node.load()
        } else {
            node.assumed_load(mean)
        };
        Self {
            load,
            capacity: node.capacity(),
            speed: node.speed(),
        }
    }

    pub fn with(&self, pod: &Profile) -> Self {
        Self {
            load: self.load + pod,
            ..*self
        }
    }

    pub fn cpu(&self) -> f32 {
        self.load.latest / self.capacity.cpu
    }

    pub fn memory(&self) -> f32 {
        self.load.memory / self.capacity.memory
    }
}

/// What a node is compared with: the nodes of a pod's pool, or all of them.
#[derive(Clone, Copy, Debug)]
pub struct Averages {
    /// Their load on one core.
    pub per_core: Profile,
    /// Its mean over a day.
    pub(super) per_core_1d: f32,
    pub mean_capacity: Usage,
    pub nodes: usize,
    pub now: Timestamp,
}

impl Averages {
    /// `None` while no node has fresh metrics.
    pub fn of_cluster(cluster: &Cluster, now: Timestamp) -> Option<Self> {
        Self::spread_over(cluster.totals(), cluster.totals().capacity.cpu, now)
    }

    /// As they will be once the pool's spare nodes are empty. The cluster stands in for a pool of
    /// which nothing is measured, since the scheduler may know of a node that we do not.
    pub fn of_pool(cluster: &Cluster, pool: &Pool, now: Timestamp) -> Option<Self> {
        let all = pool.totals.capacity.cpu;
        let kept = all - pool.spare_cores;
        Self::spread_over(&pool.totals, if kept > 0.0 { kept } else { all }, now)
            .or_else(|| Self::of_cluster(cluster, now))
    }

    fn spread_over(totals: &Totals, cores: f32, now: Timestamp) -> Option<Self> {
        (totals.nodes > 0).then(|| {
            let mut per_core = Profile::default();
            per_core.add_scaled(&totals.load, 1.0 / cores);
            Self {
                per_core_1d: per_core.mean_1d(),
                per_core,
                mean_capacity: totals.mean_capacity(),
                nodes: totals.nodes,
                now,
            }
        })
    }
}

/// Memory is a constraint, not a goal: a light touch that spreads its peaks, and a steep rise
/// near the top for use that lasts. Moving pods after every spike costs more than it saves.
pub const MEMORY_COST: f32 = 2.0;
const MEMORY_PRESSURE_COST: f32 = 10.0;
const MEMORY_PRESSURE_FROM: f32 = 0.8;

/// What the analytic cost takes a node's future to be.
#[derive(Clone, Copy, Debug)]
pub enum Outlook {
    /// Its latest use, give or take this multiple of its past variance.
    Latest { variance_weight: f32 },
    /// `Profile::recent` holds the coming hour. Only a simulator can know that.
    Foreseen,
}

impl Default for Outlook {
    fn default() -> Self {
        Self::Latest {
            variance_weight: 1.0,
        }
    }
}

impl Outlook {
    /// The cost of the node's CPU and memory, weighted by its size, so that costs add across nodes.
    pub fn weighted_cost(self, node: &NodeState, averages: &Averages, weights: &Weights) -> f32 {
        self.weighted_cost_with(node, node.load.moments(), averages, weights)
    }

    /// The objective's expected value for one core of the node.
    pub fn cost(self, node: &NodeState, averages: &Averages, weights: &Weights) -> f32 {
        self.cost_with(node, node.load.moments(), averages, weights)
    }

    pub(super) fn weighted_cost_with(
        self,
        node: &NodeState,
        moments: Moments,
        averages: &Averages,
        weights: &Weights,
    ) -> f32 {
        let (load, mean) = (&node.load, averages.mean_capacity);
        let expected = load
            .memory
            .midpoint(load.memory_peak)
            .midpoint(load.memory_1h)
            / node.capacity.memory;
        let lasting = load.memory.min(load.memory_1h) / node.capacity.memory;
        let memory_cost = MEMORY_COST * expected.powi(2)
            + MEMORY_PRESSURE_COST * (lasting - MEMORY_PRESSURE_FROM).max(0.0).powi(2);
        node.capacity.cpu / mean.cpu * self.cost_with(node, moments, averages, weights)
            + node.capacity.memory / mean.memory * memory_cost
    }

    fn cost_with(
        self,
        node: &NodeState,
        moments: Moments,
        averages: &Averages,
        weights: &Weights,
    ) -> f32 {
        let (load, cluster) = (&node.load, &averages.per_core);
        match self {
            Self::Latest { variance_weight } => {
                let variance = variance_weight * moments.variance;
                weights.expected_node_cost(
                    node.cpu(),
                    variance.sqrt() / node.capacity.cpu,
                    cluster.latest,
                )
            }
            Self::Foreseen => {
                let steps = load.recent.iter().zip(cluster.recent);
                let costs =
                    steps.map(|(cores, mean)| weights.node_cost(cores / node.capacity.cpu, mean));
                costs.sum::<f32>() / load.recent.len() as f32
            }
        }
    }
}
