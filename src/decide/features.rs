//! A node's state as the network sees it. Changing a feature means a new `SCHEMA_VERSION`.
//!
//! Each feature says how the node's past differs from its present, so all are zero in a cluster
//! whose use has never changed. There the residual is one constant, and any model ranks nodes as
//! the analytic cost does. Most are in units of cost, which keeps Q smooth for small pods.

use super::objective::{IMBALANCE_COST, Weights};
use super::value::{NodeState, Surroundings};

pub const SCHEMA_VERSION: u32 = 1;
pub const FEATURE_COUNT: usize = FEATURE_NAMES.len();
pub const FEATURE_NAMES: [&str; 16] = [
    "hour_above_latest",
    "day_above_latest",
    "peak_above_day",
    "short_variance",
    "daily_variance",
    "daily_covariance_with_cluster",
    "imbalance_at_hour",
    "imbalance_at_day",
    "imbalance_at_blend",
    "imbalance_at_busy",
    "imbalance_at_peak",
    "queueing_from_variance",
    "queueing_at_day",
    "overload_risk_at_latest",
    "overload_risk_at_day",
    "overload_risk_from_peak",
];

pub type Features = [f32; FEATURE_COUNT];

const QUEUEING_ONLY: Weights = Weights {
    imbalance: 0.0,
    migration: 0.0,
    delay: 1.0,
};
/// Where queueing begins to dominate the cost, and about how steeply it rises from there.
const OVERLOAD_FROM: f32 = 0.9;
const OVERLOAD_COST: f32 = 10.0;

pub fn encode(node: &NodeState, surroundings: &Surroundings) -> Features {
    let (load, cluster) = (&node.load, &surroundings.per_core);
    let per_core = 1.0 / node.capacity.cpu;
    let (day_cores, cluster_day) = (load.mean_1d(), cluster.mean_1d());
    let [latest, hour, day, peak] =
        [load.latest, load.mean_1h, day_cores, load.peak].map(|cores| cores * per_core);

    let short_variance = load.short_variance() * per_core.powi(2);
    let daily_variance = load.daily_variance() * per_core.powi(2);
    let variance = short_variance + daily_variance;
    let hours = load.hourly.iter().zip(&cluster.hourly);
    let products = hours.map(|(own, all)| (own - day_cores) * (all - cluster_day));
    let covariance = products.sum::<f32>() * per_core / load.hourly.len() as f32;

    let latest_gap = latest - cluster.latest;
    let day_gap = day - cluster_day;
    let peak_gap = peak - cluster.peak;
    let imbalance_at = |gap: f32| IMBALANCE_COST * (gap.powi(2) - latest_gap.powi(2));
    let queueing = QUEUEING_ONLY.node_cost(latest, 0.0);
    [
        hour - latest,
        day - latest,
        peak - day,
        IMBALANCE_COST * short_variance,
        IMBALANCE_COST * daily_variance,
        IMBALANCE_COST * covariance,
        imbalance_at(hour - cluster.mean_1h),
        imbalance_at(day_gap),
        imbalance_at(latest_gap.midpoint(day_gap)),
        imbalance_at(day_gap.midpoint(peak_gap)),
        imbalance_at(peak_gap),
        QUEUEING_ONLY.expected_node_cost(latest, variance.sqrt(), 0.0) - queueing,
        QUEUEING_ONLY.node_cost(day, 0.0) - queueing,
        overload(latest, variance) - overload(latest, 0.0),
        overload(day, variance) - overload(latest, 0.0),
        overload(day, (peak - day).powi(2) / 9.0) - overload(latest, 0.0),
    ]
}

/// A smooth bound on the expected cost of use past `OVERLOAD_FROM`, whatever its distribution.
fn overload(mean: f32, variance: f32) -> f32 {
    let excess = mean - OVERLOAD_FROM;
    OVERLOAD_COST * excess.midpoint((excess.powi(2) + variance).sqrt())
}
