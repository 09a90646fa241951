//! A node's state, and its analytic cost.

use std::time::Duration;

use super::objective::Weights;
use crate::cluster::{Cluster, Moments, Node, Pool, Profile, SLOTS, Timestamp, Totals, Usage};

/// The jitter of an average node's utilization at which a cluster counts as half turbulent.
const TURBULENT_JITTER: f32 = 0.001;
/// Late in a slot, most of the next five minutes are in the one that follows.
const HALF_A_SLOT: Duration = Duration::from_secs(150);

/// A node as it is, or as it would be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeState {
    pub load: Profile,
    pub capacity: Usage,
    pub speed: f32,
    /// What the pod that is added to it pays in each step for the round trip to its peers. It is negative
    /// for a pod that is taken away.
    pub added_round_trip_cost: f32,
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
            added_round_trip_cost: 0.0,
        }
    }

    pub fn with(&self, pod: &Profile) -> Self {
        Self {
            load: self.load + pod,
            ..*self
        }
    }

    /// With the pod added, if `times` is 1, or taken away, if it is -1.
    pub fn changed_by(mut self, pod: &Profile, round_trip_cost: f32, times: f32) -> Self {
        self.load.add_scaled(pod, times);
        self.added_round_trip_cost = times * round_trip_cost;
        self
    }

    pub fn memory_cost(&self) -> f32 {
        let load = &self.load;
        let expected = (load.memory.midpoint(load.memory_peak)).midpoint(load.memory_1h)
            / self.capacity.memory;
        let lasting = load.memory.min(load.memory_1h) / self.capacity.memory;
        MEMORY_COST * expected.powi(2)
            + MEMORY_PRESSURE_COST * (lasting - MEMORY_PRESSURE_FROM).max(0.0).powi(2)
    }

    /// Grows as requests fill the node, which then cannot take a pod however idle it is.
    pub fn request_pressure(&self) -> f32 {
        let requested = self.load.requested;
        let shares = [
            requested.cpu * self.speed / self.capacity.cpu,
            requested.memory / self.capacity.memory,
        ];
        shares
            .iter()
            .map(|share| (share - REQUEST_PRESSURE_FROM).max(0.0).powi(2))
            .sum()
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
    /// The slot of the hour that the forecasts take for the next one.
    pub(super) next_slot: usize,
}

impl Averages {
    /// `None` while no node has fresh metrics.
    pub fn of_cluster(cluster: &Cluster, now: Timestamp) -> Option<Self> {
        Self::spread_over(
            cluster,
            cluster.totals(),
            cluster.totals().capacity.cpu,
            now,
        )
    }

    /// As they will be once the pool's spare nodes are empty. The cluster stands in for a pool of
    /// which nothing is measured, since the scheduler may know of a node that we do not.
    pub fn of_pool(cluster: &Cluster, pool: &Pool, now: Timestamp) -> Option<Self> {
        let all = pool.totals.capacity.cpu;
        let kept = all - pool.spare_cores;
        Self::spread_over(
            cluster,
            &pool.totals,
            if kept > 0.0 { kept } else { all },
            now,
        )
        .or_else(|| Self::of_cluster(cluster, now))
    }

    /// From 0 where no node's load changes to 1 where it changes all the time.
    pub fn turbulence(&self) -> f32 {
        let jitter = self.per_core.jitter / self.mean_capacity.cpu;
        jitter.powi(2) / (jitter.powi(2) + TURBULENT_JITTER.powi(2))
    }

    fn spread_over(cluster: &Cluster, totals: &Totals, cores: f32, now: Timestamp) -> Option<Self> {
        (totals.nodes > 0).then(|| {
            let mut per_core = Profile::default();
            per_core.add_scaled(&totals.load, 1.0 / cores);
            Self {
                per_core_1d: per_core.mean_1d(),
                per_core,
                mean_capacity: totals.mean_capacity(),
                nodes: totals.nodes,
                now,
                next_slot: (cluster.last_tick() + HALF_A_SLOT).slot_of_hour(),
            }
        })
    }
}

/// Memory is a constraint, not a goal: a light touch that spreads its peaks, and a steep rise
/// near the top for use that lasts. Moving pods after every spike costs more than it saves.
pub const MEMORY_COST: f32 = 2.0;
const MEMORY_PRESSURE_COST: f32 = 10.0;
const MEMORY_PRESSURE_FROM: f32 = 0.8;

const REQUEST_PRESSURE_FROM: f32 = 0.6;

/// What the analytic cost takes a node's future to be.
#[derive(Clone, Copy, Debug)]
pub enum Outlook {
    /// Its latest use, give or take its past variance.
    Latest,
    /// Its forecast, give or take that forecast's error.
    Forecast,
    /// `Profile::recent` holds the coming hour. Only a simulator can know that.
    Foreseen,
}

/// The analytic cost of a node, which needs no model.
#[derive(Clone, Copy, Debug)]
pub struct Heuristic {
    pub outlook: Outlook,
    /// The multiple of the outlook's variance that is expected.
    pub variance_weight: f32,
    /// What a unit of `NodeState::request_pressure` costs where load changes. Elsewhere no move needs room.
    pub room_weight: f32,
}

impl Default for Heuristic {
    fn default() -> Self {
        Self {
            outlook: Outlook::Latest,
            variance_weight: 1.0,
            room_weight: 1.2,
        }
    }
}

impl Heuristic {
    /// The node's cost, weighted by its size, so that costs add across nodes.
    pub fn weighted_cost(self, node: &NodeState, averages: &Averages, weights: &Weights) -> f32 {
        self.weighted_cost_with(node, node.load.moments(), averages, weights)
    }

    pub(super) fn weighted_cost_with(
        self,
        node: &NodeState,
        moments: Moments,
        averages: &Averages,
        weights: &Weights,
    ) -> f32 {
        node.capacity.cpu / averages.mean_capacity.cpu
            * self.cpu_cost(node, moments, averages, weights)
            + self.constraint_cost(node, averages)
    }

    /// The part of the weighted cost that is not in the objective: memory, and room in requests.
    pub fn constraint_cost(self, node: &NodeState, averages: &Averages) -> f32 {
        let mean = averages.mean_capacity;
        node.capacity.memory / mean.memory * node.memory_cost()
            + node.capacity.cpu / mean.cpu
                * self.room_weight
                * averages.turbulence()
                * node.request_pressure()
    }

    /// The objective's expected value for one core of the node.
    fn cpu_cost(
        self,
        node: &NodeState,
        moments: Moments,
        averages: &Averages,
        weights: &Weights,
    ) -> f32 {
        let (load, cluster) = (&node.load, &averages.per_core);
        let expected = |cores: f32, variance: f32, mean: f32| {
            let deviation = (self.variance_weight * variance).max(0.0).sqrt();
            weights.expected_node_cost(
                cores / node.capacity.cpu,
                deviation / node.capacity.cpu,
                mean,
            )
        };
        let over_the_hour = |own: [f32; SLOTS], means: [f32; SLOTS], variance| {
            let costs = own
                .into_iter()
                .zip(means)
                .map(|(cores, mean)| expected(cores, variance, mean));
            costs.sum::<f32>() / own.len() as f32
        };
        match self.outlook {
            Outlook::Latest => expected(load.latest, moments.variance, cluster.latest),
            Outlook::Forecast => over_the_hour(
                load.forecast.hour(),
                cluster.forecast.hour(),
                load.forecast.error,
            ),
            Outlook::Foreseen => over_the_hour(load.recent, cluster.recent, 0.0),
        }
    }
}
