//! A node's state as the network sees it. Changing a feature means a new schema.
//!
//! Every feature fades with the cluster's turbulence, so all are zero where use hardly changes. There
//! the residual is one constant, and any model ranks nodes as the analytic cost does. All are in
//! units of cost, which keeps Q smooth for small pods.

mod schema_2;

use super::objective::IMBALANCE_COST;
use super::value::{Averages, NodeState};
use crate::cluster::{Moments, Profile};

pub const FEATURE_COUNT: usize = 15;

/// The width of the widest schema.
pub const MAX_FEATURES: usize = schema_2::FEATURE_COUNT;
/// The features that depend on the forecast, and on latency.
pub const FORECAST_FEATURES: [usize; 6] = [1, 2, 4, 6, 9, 10];
pub const LATENCY_FEATURES: [usize; 1] = [FEATURE_COUNT - 1];

/// Where queueing begins to dominate the cost, and about how steeply it rises from there.
const OVERLOAD_FROM: f32 = 0.9;
const OVERLOAD_COST: f32 = 10.0;

/// The features that a placement model reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schema {
    /// CPU alone, with no forecast.
    V2,
    #[default]
    V3,
}

impl Schema {
    pub const ALL: [Self; 2] = [Self::V2, Self::V3];

    /// No two schemas are equally wide. Any other width fails its check as the newest.
    pub fn of_width(width: usize) -> Self {
        let mut all = Self::ALL.into_iter();
        all.find(|it| it.width() == width).unwrap_or_default()
    }

    pub const fn version(self) -> u32 {
        match self {
            Self::V2 => 2,
            Self::V3 => 3,
        }
    }

    pub const fn width(self) -> usize {
        match self {
            Self::V2 => schema_2::FEATURE_COUNT,
            Self::V3 => FEATURE_COUNT,
        }
    }

    /// Appends the node's row.
    pub fn encode(
        self,
        node: &NodeState,
        moments: Moments,
        averages: &Averages,
        rows: &mut Vec<f32>,
    ) {
        match self {
            Self::V2 => rows.extend(schema_2::encode(node, moments, averages)),
            Self::V3 => rows.extend(encode(node, moments, averages)),
        }
    }
}

fn encode(node: &NodeState, moments: Moments, averages: &Averages) -> [f32; FEATURE_COUNT] {
    let (load, cluster) = (&node.load, &averages.per_core);
    let (forecast, per_core) = (&load.forecast, 1.0 / node.capacity.cpu);
    let gap = |part: &dyn Fn(&Profile) -> f32| part(load) * per_core - part(cluster);
    let imbalance = |gap: f32| IMBALANCE_COST * gap.powi(2);
    let spread = |variance: f32| variance.max(0.0) * per_core.powi(2);
    let (now, day) = (
        gap(&|it| it.latest),
        moments.mean_1d * per_core - averages.per_core_1d,
    );
    let (error, jitter) = (spread(forecast.error), spread(load.jitter));
    let slot = averages.next_slot;
    let in_slots = forecast
        .hour()
        .map(|cores| overload(cores * per_core, error));
    let mut features = [
        imbalance(now),
        imbalance(gap(&|it| it.forecast.next(slot))),
        imbalance(gap(&|it| it.forecast.hour_level)),
        imbalance(day),
        IMBALANCE_COST
            * mean_square_gap(&forecast.pattern, per_core, &cluster.forecast.pattern, 0.0),
        IMBALANCE_COST * mean_square_gap(&load.hourly, per_core, &cluster.hourly, day),
        IMBALANCE_COST * error,
        // The analytic cost has this variance in it, and the network may take it out again.
        IMBALANCE_COST * spread(moments.variance),
        overload(node.cpu(), spread(moments.variance)),
        overload(forecast.next(slot) * per_core, jitter),
        in_slots.iter().sum::<f32>() / in_slots.len() as f32,
        overload(moments.mean_1d * per_core, spread(load.swing) / 4.0),
        node.memory_cost(),
        node.request_pressure(),
        node.added_round_trip_cost * averages.mean_capacity.cpu * per_core,
    ];
    let turbulence = averages.turbulence();
    features.iter_mut().for_each(|it| *it *= turbulence);
    features
}

/// How far a node's gap to the cluster strays from `mean` over a ring of slots.
fn mean_square_gap<const N: usize>(
    own: &[f32; N],
    per_core: f32,
    cluster: &[f32; N],
    mean: f32,
) -> f32 {
    let gaps = own.iter().zip(cluster);
    gaps.map(|(own, all)| (own * per_core - all - mean).powi(2))
        .sum::<f32>()
        / N as f32
}

/// A smooth bound on the expected cost of use past `OVERLOAD_FROM`, whatever its distribution.
fn overload(mean: f32, variance: f32) -> f32 {
    let excess = mean - OVERLOAD_FROM;
    OVERLOAD_COST * 0.5 * (excess + (excess.powi(2) + variance).sqrt())
}
