//! A node's state as the network sees it. Changing a feature means a new `SCHEMA_VERSION`.

use super::value::{NodeState, Surroundings};

pub const SCHEMA_VERSION: u32 = 1;
pub const FEATURE_COUNT: usize = FEATURE_NAMES.len();
pub const FEATURE_NAMES: [&str; 12] = [
    "cpu_latest",
    "cpu_mean_10m",
    "cpu_mean_1h",
    "cpu_mean_1d",
    "cpu_peak",
    "cpu_short_deviation",
    "cpu_daily_deviation",
    "memory_latest",
    "size",
    "speed",
    "cluster_cpu_latest",
    "cluster_cpu_mean_1d",
];

pub type Features = [f32; FEATURE_COUNT];

pub fn encode(node: &NodeState, surroundings: &Surroundings) -> Features {
    let (load, cores) = (&node.load, node.capacity.cpu);
    [
        load.latest / cores,
        load.mean_10m / cores,
        load.mean_1h / cores,
        load.mean_1d() / cores,
        load.peak / cores,
        load.short_variance().sqrt() / cores,
        load.daily_variance().sqrt() / cores,
        load.memory / node.capacity.memory,
        (cores / 32.0).min(4.0),
        node.speed,
        surroundings.per_core.latest,
        surroundings.per_core.mean_1d(),
    ]
}
