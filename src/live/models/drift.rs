//! Measures how far the nodes' features have drifted from the placement model's training ranges.
//!
//! It reads the state of every node and not the scheduler's calls, so it adds no latency to them,
//! and also works while no pod is being placed.

use std::sync::Arc;
use std::time::Duration;

use metrics::gauge;

use super::Models;
use crate::decide::features::{MAX_FEATURES, Schema};
use crate::decide::value::{Averages, NodeState};
use crate::live::index::cluster::SharedCluster;
use crate::live::runtime::clock::now;
use crate::model::Ranges;

pub async fn watch(models: Arc<Models>, cluster: SharedCluster, interval: Duration) {
    loop {
        let ranges = models.status().ranges;
        let schema = ranges.as_ref().map(Ranges::schema).unwrap_or_default();
        let values = rows(&cluster, schema);
        let rows = Vec::from_iter(values.chunks(schema.width()));
        let mut nodes = 0;
        let mut by_feature = [0; MAX_FEATURES];
        for (row, ranges) in rows.iter().zip(ranges.iter().cycle()) {
            let out_of_range = ranges
                .out_of_range(row)
                .inspect(|&feature| by_feature[feature] += 1);
            nodes += u32::from(out_of_range.count() > 0);
        }
        let share = |count: u32| f64::from(count) / rows.len().max(1) as f64;
        gauge!("trimtab_model_drift").set(share(nodes));
        for (feature, count) in by_feature.into_iter().enumerate() {
            gauge!("trimtab_model_feature_drift", "feature" => feature.to_string())
                .set(share(count));
        }
        tokio::time::sleep(interval).await;
    }
}

/// The features of each measured node.
fn rows(cluster: &SharedCluster, schema: Schema) -> Vec<f32> {
    let cluster = cluster.snapshot();
    let now = now();
    let Some(averages) = Averages::of_cluster(&cluster, now) else {
        return Vec::new();
    };
    let measured = cluster
        .nodes()
        .filter(|(_, node)| cluster.is_measured(node, now));
    let mut rows = Vec::new();
    for (_, node) in measured {
        let state = NodeState::of(&cluster, node, now);
        schema.encode(&state, state.load.moments(), &averages, &mut rows);
    }
    rows
}
