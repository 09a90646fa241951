//! A node autoscaler that consolidates by requests, as Karpenter does: it removes a node whose pods
//! fit on the others, and adds one for a pod that fits nowhere.

use std::cmp::Reverse;

use super::scheduler::Node;
use super::world::World;
use crate::cluster::Resources;

/// Room left on the others, since the scheduler will not pack as tightly as this check does.
const MAX_REQUESTED: f64 = 0.95;

/// The emptiest node, if the others have room for its pods.
pub fn removable(world: &World, nodes: &[Node], homes: &[usize]) -> Option<usize> {
    let fullness = |node: usize| nodes[node].fullness_with(Resources::default());
    let present = (0..nodes.len()).filter(|&node| nodes[node].present);
    let emptiest = present.min_by(|&a, &b| fullness(a).total_cmp(&fullness(b)))?;
    let mut others = nodes.to_vec();
    others[emptiest].present = false;
    for pod in tenants(world, homes, emptiest) {
        let request = world.pods[pod].request;
        let host = others
            .iter_mut()
            .find(|node| node.present && node.fullness_with(request) <= MAX_REQUESTED)?;
        host.requested = host.requested + request;
    }
    Some(emptiest)
}

/// Largest first.
pub fn tenants(world: &World, homes: &[usize], node: usize) -> Vec<usize> {
    let mut pods: Vec<_> = (0..homes.len()).filter(|&pod| homes[pod] == node).collect();
    pods.sort_by_key(|&pod| Reverse(world.pods[pod].request.millicores));
    pods
}

/// A node to add, if none has room for the request.
pub fn wanted(nodes: &[Node], request: Resources) -> Option<usize> {
    if nodes.iter().any(|node| node.has_room(request)) {
        return None;
    }
    nodes.iter().position(|node| !node.present)
}
