//! A node autoscaler that consolidates by requests, as Karpenter does: it removes a node whose pods
//! fit on the others, and adds one for a pod that fits nowhere.

use std::cmp::Reverse;

use super::scheduler::Node;
use super::world::World;
use crate::cluster::Resources;

/// The remaining nodes keep some headroom, because the scheduler will not pack as tightly as this
/// check does.
const MAX_REQUESTED: f64 = 0.95;

/// The emptiest node, if the others have room for its pods.
pub fn removable_node(world: &World, nodes: &[Node], pod_nodes: &[usize]) -> Option<usize> {
    let requested_share = |node: usize| nodes[node].requested_share_with(Resources::default());
    let present = (0..nodes.len()).filter(|&node| nodes[node].present);
    let emptiest = present.min_by(|&a, &b| requested_share(a).total_cmp(&requested_share(b)))?;
    let mut others = nodes.to_vec();
    others[emptiest].present = false;
    for pod in pods_on(world, pod_nodes, emptiest) {
        let request = world.pods[pod].request;
        let host = others
            .iter_mut()
            .find(|node| node.present && node.requested_share_with(request) <= MAX_REQUESTED)?;
        host.requested = host.requested + request;
    }
    Some(emptiest)
}

/// The pods on a node, largest CPU request first.
pub fn pods_on(world: &World, pod_nodes: &[usize], node: usize) -> Vec<usize> {
    let mut pods: Vec<_> = (0..pod_nodes.len())
        .filter(|&pod| pod_nodes[pod] == node)
        .collect();
    pods.sort_by_key(|&pod| Reverse(world.pods[pod].request.millicores));
    pods
}

/// A node to add, if none has room for the request.
pub fn node_to_add(nodes: &[Node], request: Resources) -> Option<usize> {
    if nodes.iter().any(|node| node.has_room(request)) {
        return None;
    }
    nodes.iter().position(|node| !node.present)
}
