//! Maps the node names of a request to the cluster's nodes, and results back to the request's order.

use super::protocol::Request;
use crate::cluster::{Cluster, NodeId};

/// The request's nodes that are in the index. A node that is not there yet passes the filter and scores 0.
pub struct CandidateNodes {
    pub nodes: Vec<NodeId>,
    /// The position of each of `nodes` in the request.
    positions: Vec<usize>,
    /// The number of nodes in the request.
    pub total: usize,
    /// Whether all other nodes are ruled out, because the pod replaces one that is being moved.
    pub steered: bool,
}

impl CandidateNodes {
    pub fn new(cluster: &Cluster, request: &Request) -> Self {
        let total = request.names().len();
        let mut found = (Vec::with_capacity(total), Vec::with_capacity(total));
        let names = request.names().enumerate();
        found.extend(names.filter_map(|(position, name)| Some((position, cluster.node_id(name)?))));
        let (positions, nodes) = found;
        Self {
            nodes,
            positions,
            total,
            steered: false,
        }
    }

    pub fn retain(&mut self, allowed: &[bool]) {
        self.steered = allowed.contains(&false);
        let kept = self
            .positions
            .iter()
            .zip(&self.nodes)
            .zip(allowed)
            .filter(|(_, allowed)| **allowed);
        (self.positions, self.nodes) = kept.map(|((&position, &node), _)| (position, node)).unzip();
    }

    /// Spreads the results for `nodes` over all nodes of the request, and gives the rest `others`.
    pub fn in_request_order<T: Clone>(
        &self,
        results: impl IntoIterator<Item = T>,
        others: T,
    ) -> Vec<T> {
        let mut all = vec![others; self.total];
        for (&position, result) in self.positions.iter().zip(results) {
            all[position] = result;
        }
        all
    }
}
