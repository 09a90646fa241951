//! The value of a node: an analytic cost, corrected by a learned residual.

use super::features::{self, Features};
use super::objective::Weights;
use crate::cluster::{Cluster, Node, Profile, Timestamp, Usage};

/// Scores node states, one row each, in one call.
pub trait ValueModel: Send {
    /// What to add to the analytic cost of each row.
    fn residuals(&mut self, rows: &[Features]) -> Result<Vec<f32>, ModelError>;

    /// The reward that it was trained for, which the analytic part must share.
    fn weights(&self) -> Weights {
        Weights::default()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub String);

/// A node as it is, or as it would be.
#[derive(Clone, Copy, Debug)]
pub struct NodeState {
    pub load: Profile,
    pub capacity: Usage,
    pub speed: f32,
}

impl NodeState {
    pub fn of(cluster: &Cluster, node: &Node, now: Timestamp) -> Self {
        let load = if cluster.is_measured(node, now) {
            *node.load()
        } else {
            cluster.assumed_load(node)
        };
        Self {
            load,
            capacity: node.capacity(),
            speed: node.spec().speed,
        }
    }

    pub fn with(&self, pod: &Profile) -> Self {
        Self {
            load: self.load + pod,
            ..*self
        }
    }

    pub fn without(&self, pod: &Profile) -> Self {
        Self {
            load: self.load - pod,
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

/// What a node is compared with.
#[derive(Clone, Copy, Debug)]
pub struct Surroundings {
    /// The cluster's load on one core.
    pub per_core: Profile,
    pub mean_capacity: Usage,
    pub now: Timestamp,
}

impl Surroundings {
    /// `None` while no node has fresh metrics.
    pub fn of(cluster: &Cluster, now: Timestamp) -> Option<Self> {
        let totals = cluster.totals();
        (totals.nodes > 0).then(|| {
            let mut per_core = Profile::default();
            per_core.add_scaled(&totals.load, 1.0 / totals.capacity.cpu);
            Self {
                per_core,
                mean_capacity: totals.mean_capacity(),
                now,
            }
        })
    }
}

/// Which policy the costs came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Policy {
    Learned,
    /// There is no model.
    Analytic,
    /// The model failed, for this reason, so the costs are analytic.
    Fallback(String),
}

/// Memory is a constraint, not a goal: a light touch to break ties, and a steep rise near the top.
pub const MEMORY_COST: f32 = 0.5;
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
    pub fn weighted_cost(
        self,
        node: &NodeState,
        surroundings: &Surroundings,
        weights: &Weights,
    ) -> f32 {
        let (memory, mean) = (node.memory(), surroundings.mean_capacity);
        let memory_cost = crate::knob(1, MEMORY_COST) * memory.powi(2)
            + crate::knob(2, MEMORY_PRESSURE_COST)
                * (memory - crate::knob(3, MEMORY_PRESSURE_FROM))
                    .max(0.0)
                    .powi(2);
        node.capacity.cpu / mean.cpu * self.cost(node, surroundings, weights)
            + node.capacity.memory / mean.memory * memory_cost
    }

    /// The objective's expected value for one core of the node.
    pub fn cost(self, node: &NodeState, surroundings: &Surroundings, weights: &Weights) -> f32 {
        let (load, cluster) = (&node.load, &surroundings.per_core);
        match self {
            Self::Latest { .. } if crate::knob(10, 0.0) > 0.0 => {
                use crate::knob as k;
                let m = |l: &Profile| {
                    l.latest
                        + k(11, 1.0) * l.rebound
                        + k(12, 0.0) * (l.mean_1d() - l.latest)
                        + k(13, 0.0) * (l.peak - l.latest)
                };
                let v = k(14, 0.0) * load.daily_variance()
                    + k(15, 2.0) * load.jitter
                    + k(16, 0.0) * load.swing
                    + k(17, 0.0) * load.short_variance();
                let c = node.capacity.cpu;
                let pk = load.peak / c - cluster.peak;
                let dd = load.mean_1d() / c - cluster.mean_1d();
                weights.expected_node_cost(m(load) / c, v.max(0.0).sqrt() / c, m(cluster))
                    + 10.0
                        * (k(18, 0.0) * pk * pk
                            + k(19, 0.0) * dd * dd
                            + k(20, 0.0) * load.swing / c / c)
            }
            Self::Latest { variance_weight } => {
                let variance = variance_weight * (load.daily_variance() + load.short_variance());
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

#[derive(Default)]
pub struct Valuer {
    outlook: Outlook,
    model: Option<Box<dyn ValueModel>>,
}

impl Valuer {
    pub fn analytic() -> Self {
        Self::default()
    }

    pub fn with_outlook(outlook: Outlook) -> Self {
        Self {
            outlook,
            model: None,
        }
    }

    pub fn learned(model: impl ValueModel + 'static) -> Self {
        Self {
            outlook: Outlook::default(),
            model: Some(Box::new(model)),
        }
    }

    pub fn weights(&self) -> Weights {
        self.model
            .as_ref()
            .map(|model| model.weights())
            .unwrap_or_default()
    }

    /// The weighted cost of each state, with the model's residual.
    pub fn costs(
        &mut self,
        states: impl IntoIterator<Item = NodeState>,
        surroundings: &Surroundings,
    ) -> (Vec<f32>, Policy) {
        let (weights, mean) = (self.weights(), surroundings.mean_capacity);
        let states = states.into_iter();
        let count = states.size_hint().0;
        let (mut costs, mut sizes, mut rows) = (
            Vec::with_capacity(count),
            Vec::with_capacity(count),
            Vec::with_capacity(count),
        );
        for state in states {
            costs.push(self.outlook.weighted_cost(&state, surroundings, &weights));
            if self.model.is_some() {
                sizes.push(state.capacity.cpu / mean.cpu);
                rows.push(features::encode(&state, surroundings));
            }
        }
        let Some(model) = &mut self.model else {
            return (costs, Policy::Analytic);
        };
        let policy = match model.residuals(&rows) {
            Ok(residuals)
                if residuals.len() == rows.len()
                    && residuals.iter().all(|residual| residual.is_finite()) =>
            {
                for ((cost, size), residual) in costs.iter_mut().zip(sizes).zip(residuals) {
                    *cost += size * residual;
                }
                Policy::Learned
            }
            Ok(_) => Policy::Fallback("the model did not return one finite number a row".into()),
            Err(error) => Policy::Fallback(error.0),
        };
        (costs, policy)
    }
}
