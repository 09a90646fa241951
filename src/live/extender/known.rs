//! Between a request's names and the cluster's nodes, there and back.

use super::protocol::Request;
use crate::cluster::{Cluster, NodeId};

/// The offered nodes that the watch knows. One that it does not know yet passes, and scores nothing.
pub struct Known {
    pub nodes: Vec<NodeId>,
    /// Where each stands in the request.
    positions: Vec<usize>,
    pub offered: usize,
    /// Whether the others are ruled out, because the pod is a moved one's replacement.
    pub steered: bool,
}

impl Known {
    pub fn new(cluster: &Cluster, request: &Request) -> Self {
        let offered = request.names().len();
        let mut known = (Vec::with_capacity(offered), Vec::with_capacity(offered));
        let names = request.names().enumerate();
        known.extend(names.filter_map(|(position, name)| Some((position, cluster.node_id(name)?))));
        let (positions, nodes) = known;
        Self {
            nodes,
            positions,
            offered,
            steered: false,
        }
    }

    pub fn keep(&mut self, allowed: &[bool]) {
        self.steered = allowed.contains(&false);
        let kept = self
            .positions
            .iter()
            .zip(&self.nodes)
            .zip(allowed)
            .filter(|(_, allowed)| **allowed);
        (self.positions, self.nodes) = kept.map(|((&position, &node), _)| (position, node)).unzip();
    }

    /// One answer for each offered node, from one for each known node.
    pub fn in_request_order<T: Clone>(
        &self,
        answers: impl IntoIterator<Item = T>,
        others: T,
    ) -> Vec<T> {
        let mut all = vec![others; self.offered];
        for (&position, answer) in self.positions.iter().zip(answers) {
            all[position] = answer;
        }
        all
    }
}
