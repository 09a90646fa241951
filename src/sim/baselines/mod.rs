//! The baselines. The peers are re-implementations of their published rules, not their code.

pub mod descheduler;
pub mod koordinator;
pub mod random;
pub mod trimaran;

use super::policy::Measurement;
use super::world::World;
use crate::cluster::{Resources, Usage};

/// What a peer's watches and metrics tell it.
struct View<'a> {
    world: &'a World<'a>,
    capacities: Vec<Usage>,
    homes: Vec<usize>,
    tenants: Vec<Vec<usize>>,
    /// As last measured.
    node_use: Vec<Usage>,
    pod_use: Vec<Usage>,
}

impl<'a> View<'a> {
    fn new(world: &'a World) -> Self {
        let (nodes, pods) = (world.nodes.len(), world.pods.len());
        Self {
            world,
            capacities: world.capacities(),
            homes: vec![0; pods],
            tenants: vec![Vec::new(); nodes],
            node_use: vec![Usage::default(); nodes],
            pod_use: vec![Usage::default(); pods],
        }
    }

    fn settle(&mut self, pod: usize, node: usize) {
        self.tenants[node].push(pod);
        self.homes[pod] = node;
    }

    fn leave(&mut self, pod: usize) {
        self.tenants[self.homes[pod]].retain(|&other| other != pod);
    }

    /// Where nodes come and go, one that holds or uses nothing is taken to be gone.
    fn exists(&self, node: usize) -> bool {
        match self.world.recorded {
            Some(_) => self.node_use[node] != Usage::default(),
            None => !self.tenants[node].is_empty() || !self.world.scenario.autoscaler,
        }
    }

    fn observe(&mut self, measurement: &Measurement) {
        self.node_use.clone_from(&measurement.nodes);
        self.pod_use.clone_from(&measurement.pods);
    }

    /// Measured use as a share of the node.
    fn load(&self, node: usize) -> Usage {
        share(self.node_use[node], self.capacities[node])
    }

    /// A pod's request as a share of the node.
    fn request(&self, pod: usize, node: usize) -> Usage {
        share(self.world.pods[pod].request.into(), self.world.nodes[node])
    }

    /// What a node has left to allocate.
    fn unrequested(&self, node: usize) -> Resources {
        let requests = self.tenants[node]
            .iter()
            .map(|&pod| self.world.pods[pod].request);
        requests.fold(
            super::world::resources(self.world.nodes[node]),
            |left, request| left - request,
        )
    }

    /// How far a node is below a line, or zero, in cores and bytes.
    fn room(&self, node: usize, line: Usage) -> Usage {
        scaled(self.capacities[node], line).saturating_sub(self.node_use[node])
    }

    /// The nodes above the `hot` line in either resource, fullest first, and those below `cold` in both.
    fn classify(&self, hot: Usage, cold: Usage) -> (Vec<usize>, Vec<usize>) {
        let nodes = || (0..self.capacities.len()).filter(|&node| self.exists(node));
        let fullness = |node: usize| self.load(node).cpu + self.load(node).memory;
        let mut sources: Vec<_> = nodes()
            .filter(|&node| !within(self.load(node), hot))
            .collect();
        sources.sort_by(|&a, &b| fullness(b).total_cmp(&fullness(a)));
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

fn within(usage: Usage, line: Usage) -> bool {
    usage.cpu <= line.cpu && usage.memory <= line.memory
}
