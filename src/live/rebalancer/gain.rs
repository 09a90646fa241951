//! The cost of a move's two nodes, whose fall is the move's measured gain.

use crate::cluster::{Cluster, Timestamp, WorkloadKey};
use crate::decide::objective::Weights;
use crate::decide::value::{Averages, NodeState};

/// The objective's cost of two nodes at their latest use, within the workload's pool. `None` unless both
/// have fresh metrics.
pub fn cost_of(
    cluster: &Cluster,
    workload: &WorkloadKey,
    nodes: [&str; 2],
    now: Timestamp,
) -> Option<f32> {
    let averages = match cluster.pods_of(workload).next() {
        Some(pod) => Averages::of_pool(cluster, &cluster.pool_of(&pod.spec().template), now),
        None => Averages::of_cluster(cluster, now),
    }?;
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
