//! What a policy may know and do. Nodes and pods are indices into the world's.

use crate::cluster::Usage;

/// What was used during one step.
pub struct Measurement {
    pub step: usize,
    pub nodes: Vec<Usage>,
    pub pods: Vec<Usage>,
}

/// An extender, with its watches and its metrics.
pub trait Policy {
    fn pod_started(&mut self, _pod: usize, _node: usize) {}

    fn pod_stopped(&mut self, _pod: usize) {}

    fn observe(&mut self, _measurement: &Measurement) {}

    /// The offered nodes that stay in the running.
    fn filter(&mut self, _pod: usize, nodes: &[usize]) -> Vec<usize> {
        nodes.to_vec()
    }

    /// A score from 0 to 10 for each offered node.
    fn prioritize(&mut self, _pod: usize, nodes: &[usize]) -> Vec<u8> {
        vec![0; nodes.len()]
    }
}

/// kube-scheduler with no extender.
pub struct Stock;

impl Policy for Stock {}
