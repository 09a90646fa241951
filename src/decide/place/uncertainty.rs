//! How much fuller a node may be than it seems, for the pods of unknown use that it has been sent.
//!
//! Requests and defaults can be wrong tenfold, and metrics show that only after a burst has landed.
//! So a node's lead counts only as far as it would hold if those pods were large. Where it would not,
//! the nodes tie, and the scheduler's own spreading decides.

use super::Candidate;
use crate::cluster::Node;

/// A pod of unknown use may take this part of an average node.
const MAX_POD_SHARE: f32 = 0.125;
/// Together such pods may take all the free CPU, and at least this part of the capacity.
const MIN_BURST_SHARE: f32 = 0.4;

/// Sums over the offered nodes.
#[derive(Default)]
pub struct UnknownPods {
    pods: u32,
    nodes: u32,
    cores: f32,
    free_cores: f32,
}

impl UnknownPods {
    /// Counts a node at this CPU utilization, and returns its unknown pods per core.
    pub fn add(&mut self, node: &Node, cpu: f32) -> f32 {
        let cores = node.capacity().cpu;
        self.pods += node.unknown_pods();
        self.nodes += 1;
        self.cores += cores;
        self.free_cores += cores * (1.0 - cpu).max(0.0);
        node.unknown_pods() as f32 / cores
    }

    /// The cores to allow for each pod, less the share that even spreading would put on any node.
    pub fn cores_per_pod(&self) -> f32 {
        let nodes = self.nodes.max(1) as f32;
        let burst = self.free_cores.max(MIN_BURST_SHARE * self.cores);
        let each = (burst / (self.pods + 1) as f32).min(MAX_POD_SHARE * self.cores / nodes);
        each * (1.0 - 1.0 / nodes)
    }
}

impl Candidate {
    /// The utilization of its fuller resource, if its unknown pods are large.
    pub(super) fn worst_case(&self) -> f32 {
        self.cpu.max(self.memory) + self.uncertainty
    }
}
