//! The interface of a simulated policy. Nodes and pods are indices into the world's lists.

use crate::cluster::{NodeSpec, Usage};

/// What was used during one step. CPU is in cores of speed 1.
pub struct Measurement {
    pub step: usize,
    pub nodes: Vec<Usage>,
    pub pods: Vec<Usage>,
}

/// A scheduler extension, with callbacks that stand in for its watches and metrics.
pub trait Policy {
    fn pod_started(&mut self, _pod: usize, _node: usize) {}

    fn pod_stopped(&mut self, _pod: usize) {}

    /// A node was added, updated or removed. A removed node is reported as unschedulable.
    fn node_updated(&mut self, _spec: &NodeSpec) {}

    /// The pods to move now, highest priority first. Each is stopped and scheduled again.
    fn moves(&mut self, _may_move: &dyn Fn(usize) -> bool) -> Vec<usize> {
        Vec::new()
    }

    fn observe(&mut self, _measurement: &Measurement) {}

    /// The candidate nodes that pass the policy's filter.
    fn filter(&mut self, _pod: usize, nodes: &[usize]) -> Vec<usize> {
        nodes.to_vec()
    }

    /// The score that the policy adds to the default plugins' score for each candidate node.
    fn scores(&mut self, _pod: usize, nodes: &[usize]) -> Vec<f32> {
        vec![0.0; nodes.len()]
    }

    fn resource_scoring(&self) -> ResourceScoring {
        ResourceScoring::LeastAllocated
    }
}

/// How the scheduler's own plugins score a node's requests.
#[derive(Clone, Copy)]
pub enum ResourceScoring {
    LeastAllocated,
    MostAllocated,
    Off,
}

/// kube-scheduler with no extender.
pub struct DefaultScheduler;

impl Policy for DefaultScheduler {}

/// kube-scheduler with NodeResourcesFit set to MostAllocated.
pub struct MostAllocated;

impl Policy for MostAllocated {
    fn resource_scoring(&self) -> ResourceScoring {
        ResourceScoring::MostAllocated
    }
}
