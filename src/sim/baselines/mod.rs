//! Baseline policies. They re-implement other projects' published rules and share no code with
//! them.

pub mod descheduler;
pub mod descheduler_trimaran;
pub mod koordinator;
pub mod random;
pub mod trimaran;

use serde::{Deserialize, Serialize};

use super::policy::Measurement;
use super::world::World;
use crate::cluster::{Resources, Usage};

const WHOLE: Usage = Usage {
    cpu: 1.0,
    memory: 1.0,
};

/// How a descheduler reads its thresholds.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Thresholds {
    #[default]
    Absolute,
    /// `useDeviationThresholds`: the hot one lies above the nodes' mean, and the cold one below it.
    Deviation,
}

/// The cluster state that a baseline learns from its watches and metrics.
struct ClusterView<'a> {
    world: &'a World<'a>,
    capacities: Vec<Usage>,
    pod_nodes: Vec<usize>,
    node_pods: Vec<Vec<usize>>,
    /// Each node's usage at the latest measurement.
    node_usage: Vec<Usage>,
    pod_usage: Vec<Usage>,
}

impl<'a> ClusterView<'a> {
    fn new(world: &'a World) -> Self {
        let (nodes, pods) = (world.nodes.len(), world.pods.len());
        Self {
            world,
            capacities: world.capacities(),
            pod_nodes: vec![0; pods],
            node_pods: vec![Vec::new(); nodes],
            node_usage: vec![Usage::default(); nodes],
            pod_usage: vec![Usage::default(); pods],
        }
    }

    fn add_pod(&mut self, pod: usize, node: usize) {
        self.node_pods[node].push(pod);
        self.pod_nodes[pod] = node;
    }

    fn remove_pod(&mut self, pod: usize) {
        self.node_pods[self.pod_nodes[pod]].retain(|&other| other != pod);
    }

    /// Where nodes come and go, one with no usage counts as removed.
    fn exists(&self, node: usize) -> bool {
        let is_fixed = self.world.recorded.is_none() && !self.world.scenario.autoscaler;
        is_fixed || self.node_usage[node] != Usage::default()
    }

    /// The utilizations above which a node is hot, and below which it is cold.
    fn resolve(&self, thresholds: Thresholds, mut hot: Usage, cold: Usage) -> (Usage, Usage) {
        if thresholds == Thresholds::Absolute {
            return (hot, cold);
        }
        let (mut sum, mut count) = (Usage::default(), Usage::default());
        for node in (0..self.capacities.len()).filter(|&node| self.exists(node)) {
            sum += self.load(node);
            count += WHOLE;
        }
        let mean = share(sum, count.max(WHOLE));
        hot += mean;
        (hot.min(WHOLE), mean.saturating_sub(cold))
    }

    fn observe(&mut self, measurement: &Measurement) {
        self.node_usage.clone_from(&measurement.nodes);
        self.pod_usage.clone_from(&measurement.pods);
    }

    /// The node's measured utilization.
    fn load(&self, node: usize) -> Usage {
        share(self.node_usage[node], self.capacities[node])
    }

    /// A pod's request as a share of the node.
    fn request(&self, pod: usize, node: usize) -> Usage {
        share(
            self.world.pods[pod].requests().into(),
            self.world.nodes[node].allocatable.into(),
        )
    }

    /// What a node has left to allocate.
    fn unrequested(&self, node: usize) -> Resources {
        let requests = self.node_pods[node]
            .iter()
            .map(|&pod| self.world.pods[pod].requests());
        requests.fold(self.world.nodes[node].allocatable, |left, request| {
            left - request
        })
    }

    /// The cores and bytes that a node can add before it reaches the threshold.
    fn headroom(&self, node: usize, threshold: Usage) -> Usage {
        scaled(self.capacities[node], threshold).saturating_sub(self.node_usage[node])
    }

    /// Returns the nodes above `hot` in either resource, fullest first, and the nodes below `cold`
    /// in both.
    fn classify(&self, hot: Usage, cold: Usage) -> (Vec<usize>, Vec<usize>) {
        let nodes = || (0..self.capacities.len()).filter(|&node| self.exists(node));
        let total_utilization = |node: usize| self.load(node).cpu + self.load(node).memory;
        let mut sources: Vec<_> = nodes()
            .filter(|&node| !within(self.load(node), hot))
            .collect();
        sources.sort_by(|&a, &b| total_utilization(b).total_cmp(&total_utilization(a)));
        (
            sources,
            nodes()
                .filter(|&node| within(self.load(node), cold.min(hot)))
                .collect(),
        )
    }
}

fn share(part: Usage, whole: Usage) -> Usage {
    Usage {
        cpu: part.cpu / whole.cpu,
        memory: part.memory / whole.memory,
    }
}

fn scaled(usage: Usage, by: Usage) -> Usage {
    Usage {
        cpu: usage.cpu * by.cpu,
        memory: usage.memory * by.memory,
    }
}

fn within(usage: Usage, threshold: Usage) -> bool {
    usage.cpu <= threshold.cpu && usage.memory <= threshold.memory
}
