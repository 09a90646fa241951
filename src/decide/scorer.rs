//! The value of many nodes at once: each one's analytic cost, corrected by a learned residual.

use super::cache::CostCache;
use super::features::Schema;
use super::objective::Weights;
use super::value::{Averages, Heuristic, NodeState, Outlook};
use crate::cluster::{Cluster, NodeId, Profile};

/// Scores node states, one row each, in one call.
pub trait ValueModel: Send {
    /// What to add to the analytic cost of each row.
    fn residuals(&mut self, rows: &[f32]) -> Result<Vec<f32>, ModelError>;

    fn schema(&self) -> Schema {
        Schema::default()
    }

    /// The reward that it was trained for, which the analytic part must share.
    fn weights(&self) -> Weights {
        Weights::default()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub String);

/// Which policy the costs came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScoredBy {
    Learned,
    /// There is no model.
    Analytic,
    /// The model failed, for this reason, so the costs are analytic.
    Fallback(String),
}

#[derive(Default)]
pub struct Scorer {
    heuristic: Heuristic,
    model: Option<Box<dyn ValueModel>>,
    cache: CostCache,
}

impl Scorer {
    pub fn analytic() -> Self {
        Self::default()
    }

    pub fn with_heuristic(heuristic: Heuristic) -> Self {
        Self {
            heuristic,
            ..Self::default()
        }
    }

    pub fn learned(model: impl ValueModel + 'static) -> Self {
        let mut heuristic = Heuristic::default();
        // Such a model corrects a cost that had no term for room in requests.
        if model.schema() == Schema::V2 {
            heuristic.room_weight = 0.0;
        }
        Self {
            heuristic,
            model: Some(Box::new(model)),
            ..Self::default()
        }
    }

    pub fn weights(&self) -> Weights {
        self.model
            .as_ref()
            .map(|model| model.weights())
            .unwrap_or_default()
    }

    /// Whether its costs take account of load that has not come yet.
    pub fn looks_ahead(&self) -> bool {
        let by_model = (self.model.as_ref()).is_some_and(|it| it.schema() != Schema::V2);
        by_model || !matches!(self.heuristic.outlook, Outlook::Latest)
    }

    pub fn heuristic(&self) -> Heuristic {
        self.heuristic
    }

    /// Each node's cost without the pod and with it. Only those that have changed are worked out again.
    /// `round_trip_cost` is `None` for a pod without peers.
    pub fn costs_around(
        &mut self,
        pod: &Profile,
        cluster: &Cluster,
        nodes: &[NodeId],
        round_trip_cost: Option<&dyn Fn(NodeId) -> f32>,
        averages: &Averages,
    ) -> (Vec<[f32; 2]>, ScoredBy) {
        let mean = averages.per_core.latest;
        let state = |node| NodeState::among(cluster, cluster.node(node), mean, averages.now);
        let mut cache = std::mem::take(&mut self.cache);
        let missing = cache.missing(pod, round_trip_cost.is_some(), cluster, nodes, averages);
        let mut batch = self.batch(missing.len(), averages);
        for row in &missing {
            let mut state = state(row.node);
            if row.with_pod {
                state.load += pod;
                state.added_round_trip_cost = round_trip_cost.map_or(0.0, |it| it(row.node));
            }
            batch.push(&state);
        }
        let (costs, policy) = self.corrected(batch);
        if let ScoredBy::Fallback(_) = policy {
            // Learned and analytic costs must not be compared, so the cache is dropped.
            let weights = self.weights();
            let cost = |state| self.heuristic.weighted_cost(&state, averages, &weights);
            let both = |&node| [state(node), state(node).with(pod)].map(cost);
            return (nodes.iter().map(both).collect(), policy);
        }
        cache.complete(missing, costs);
        let costs = nodes.iter().map(|&node| cache.costs(node)).collect();
        self.cache = cache;
        (costs, policy)
    }

    /// The weighted cost of each state, with the model's residual.
    pub fn costs(
        &mut self,
        states: impl IntoIterator<Item = NodeState>,
        averages: &Averages,
    ) -> (Vec<f32>, ScoredBy) {
        let states = states.into_iter();
        let mut batch = self.batch(states.size_hint().0, averages);
        states.for_each(|state| batch.push(&state));
        self.corrected(batch)
    }

    fn batch<'a>(&self, count: usize, averages: &'a Averages) -> Batch<'a> {
        Batch {
            heuristic: self.heuristic,
            weights: self.weights(),
            averages,
            costs: Vec::with_capacity(count),
            sizes: Vec::with_capacity(count),
            rows: (self.model.as_ref().map(|it| it.schema()))
                .map(|it| (it, Vec::with_capacity(count * it.width()))),
        }
    }

    fn corrected(&mut self, batch: Batch) -> (Vec<f32>, ScoredBy) {
        let Batch {
            mut costs,
            sizes,
            rows,
            ..
        } = batch;
        let Some((model, (_, rows))) = self.model.as_mut().zip(rows) else {
            return (costs, ScoredBy::Analytic);
        };
        let policy = match model.residuals(&rows) {
            Ok(residuals)
                if residuals.len() == costs.len()
                    && residuals.iter().all(|residual| residual.is_finite()) =>
            {
                for ((cost, size), residual) in costs.iter_mut().zip(sizes).zip(residuals) {
                    *cost += size * residual;
                }
                ScoredBy::Learned
            }
            Ok(_) => ScoredBy::Fallback("the model did not return one finite number a row".into()),
            Err(error) => ScoredBy::Fallback(error.0),
        };
        (costs, policy)
    }
}

/// The node states for one call of the model.
struct Batch<'a> {
    heuristic: Heuristic,
    weights: Weights,
    averages: &'a Averages,
    /// The analytic cost of each state.
    costs: Vec<f32>,
    /// Each node's cores, over the average node's.
    sizes: Vec<f32>,
    /// `None` if there is no model to read them.
    rows: Option<(Schema, Vec<f32>)>,
}

impl Batch<'_> {
    fn push(&mut self, state: &NodeState) {
        let (moments, around) = (state.load.moments(), self.averages);
        let cost = self
            .heuristic
            .weighted_cost_with(state, moments, around, &self.weights);
        self.costs.push(cost);
        if let Some((schema, rows)) = &mut self.rows {
            self.sizes
                .push(state.capacity.cpu / around.mean_capacity.cpu);
            schema.encode(state, moments, around, rows);
        }
    }
}
