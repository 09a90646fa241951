//! What a policy may know and do. Nodes and pods are indices into the world's.

use crate::cluster::{NodeSpec, Usage};

/// What was used during one step. CPU is in cores of speed 1.
pub struct Measurement {
    pub step: usize,
    pub nodes: Vec<Usage>,
    pub pods: Vec<Usage>,
}

/// What extends the scheduler, with its watches and its metrics.
pub trait Policy {
    fn pod_started(&mut self, _pod: usize, _node: usize) {}

    fn pod_stopped(&mut self, _pod: usize) {}

    /// A node autoscaler has added the node, or has begun to remove it.
    fn node_changed(&mut self, _node: usize, _present: bool) {}

    /// A recorded node has come, changed or gone. One that has gone is not schedulable.
    fn node_described(&mut self, _spec: &NodeSpec) {}

    /// The pods to move now, first things first. Each is stopped and goes through the scheduler.
    fn moves(&mut self, _may_move: &dyn Fn(usize) -> bool) -> Vec<usize> {
        Vec::new()
    }

    fn observe(&mut self, _measurement: &Measurement) {}

    /// The offered nodes that stay in the running.
    fn filter(&mut self, _pod: usize, nodes: &[usize]) -> Vec<usize> {
        nodes.to_vec()
    }

    /// What it adds to the default plugins' points for each offered node.
    fn points(&mut self, _pod: usize, nodes: &[usize]) -> Vec<f32> {
        vec![0.0; nodes.len()]
    }
}

/// kube-scheduler with no extender.
pub struct Stock;

impl Policy for Stock {}
