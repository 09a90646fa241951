//! The cost of a move's two nodes, whose fall is the move's measured gain.

use crate::cluster::{Cluster, Timestamp};
use crate::decide::objective::Weights;
use crate::decide::value::{ClusterAverages, NodeState};

/// The objective's cost of some nodes at their latest use. `None` unless all have fresh metrics.
pub fn cost_of(cluster: &Cluster, nodes: [&str; 2], now: Timestamp) -> Option<f32> {
    let averages = ClusterAverages::of(cluster, now)?;
    let cost = |name| {
        let node = Some(cluster.node(cluster.node_id(name)?))
            .filter(|node| cluster.is_measured(node, now))?;
        let state = NodeState::of(cluster, node, now);
        Some(
            state.capacity.cpu / averages.mean_capacity.cpu
                * Weights::default().node_cost(state.cpu(), averages.per_core.latest),
        )
    };
    nodes.into_iter().map(cost).sum()
}

pub fn rounded(gain: f32) -> f64 {
    (f64::from(gain) * 1000.0).round() / 1000.0
}
