//! A model of kube-scheduler with its default plugins and one policy.
//!
//! Soft spreading is left out: each pod is a workload of its own, so it scores all nodes alike.

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use super::policy::Policy;
use super::world::{World, resources};
use crate::cluster::Resources;

pub struct Scheduler {
    pub nodes: Vec<Node>,
    requests: Vec<Resources>,
    /// Each search for feasible nodes carries on where the last one stopped.
    next_node: usize,
    /// The search stops after finding this many feasible nodes.
    max_nodes: usize,
    tie_breaks: Pcg64Mcg,
    unfit_pods: usize,
}

#[derive(Clone)]
pub struct Node {
    pub allocatable: Resources,
    pub requested: Resources,
    pub pods: usize,
    /// False once a node autoscaler has removed it.
    pub present: bool,
}

impl Node {
    /// The requested shares of CPU and memory once `request` is added.
    fn shares_with(&self, request: Resources) -> (f64, f64) {
        shares(self.requested + request, self.allocatable)
    }

    pub fn has_room(&self, request: Resources) -> bool {
        self.present && (self.requested + request).fits_in(self.allocatable)
    }

    pub fn requested_share_with(&self, request: Resources) -> f64 {
        let (cpu, memory) = self.shares_with(request);
        cpu.max(memory)
    }

    fn plugin_score(&self, request: Resources) -> f64 {
        plugin_score(self.requested + request, self.allocatable)
    }
}

fn shares(requested: Resources, allocatable: Resources) -> (f64, f64) {
    (
        requested.millicores as f64 / allocatable.millicores as f64,
        requested.bytes as f64 / allocatable.bytes as f64,
    )
}

/// `requested` includes the new pod.
pub fn plugin_score(requested: Resources, allocatable: Resources) -> f64 {
    let (cpu, memory) = shares(requested, allocatable);
    let least_allocated = 100.0 * (1.0 - (cpu + memory) / 2.0);
    let balanced_allocation = 100.0 * (1.0 - (cpu - memory).abs() / 2.0);
    least_allocated + balanced_allocation
}

/// The node with the highest total score from the plugins and the policy. Ties are broken at
/// random.
pub fn select_node(
    nodes: &[usize],
    plugins: impl Iterator<Item = f64>,
    policy: &[f32],
    tie_breaks: &mut Pcg64Mcg,
) -> Option<usize> {
    let total = |(plugins, &policy): (f64, &f32)| plugins + f64::from(policy);
    let totals: Vec<_> = plugins.zip(policy).map(total).collect();
    let best = totals.iter().copied().fold(f64::MIN, f64::max);
    let tied: Vec<_> = (0..totals.len()).filter(|&at| totals[at] == best).collect();
    tied.choose(tie_breaks).map(|&at| nodes[at])
}

/// How many feasible nodes to find before the search stops, as in kube-scheduler.
pub fn feasible_nodes_to_find(nodes: usize) -> usize {
    let percent = 50_usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(100)
}

impl Scheduler {
    pub fn new(world: &World) -> Self {
        let node = |&capacity| Node {
            allocatable: resources(capacity),
            requested: Resources::default(),
            pods: 0,
            present: true,
        };
        Self {
            nodes: world.nodes.iter().map(node).collect(),
            requests: world.pods.iter().map(|pod| pod.request).collect(),
            next_node: 0,
            max_nodes: if world.scenario.offer_all_nodes {
                world.nodes.len()
            } else {
                feasible_nodes_to_find(world.nodes.len())
            },
            tie_breaks: Pcg64Mcg::seed_from_u64(world.seed),
            unfit_pods: 0,
        }
    }

    /// A pod that fits nowhere is counted, and runs on the node that it overcommits least.
    /// Leaving it Pending would lighten the load, and so reward the policy that caused it.
    pub fn place(&mut self, pod: usize, policy: &mut dyn Policy) -> usize {
        let request = self.requests[pod];
        let chosen = self.choose(pod, policy).unwrap_or_else(|| {
            self.unfit_pods += 1;
            let requested_share = |&node: &usize| self.nodes[node].requested_share_with(request);
            (0..self.nodes.len())
                .filter(|&node| self.nodes[node].present)
                .min_by(|a, b| requested_share(a).total_cmp(&requested_share(b)))
                .unwrap_or(0)
        });
        let node = &mut self.nodes[chosen];
        node.requested = node.requested + request;
        node.pods += 1;
        chosen
    }

    pub fn release(&mut self, pod: usize, node: usize) {
        let (node, request) = (&mut self.nodes[node], self.requests[pod]);
        node.requested = node.requested - request;
        node.pods -= 1;
    }

    pub fn nodes_in_use(&self) -> usize {
        self.nodes.iter().filter(|node| node.pods > 0).count()
    }

    pub fn unfit_pods(&self) -> usize {
        self.unfit_pods
    }

    fn choose(&mut self, pod: usize, policy: &mut dyn Policy) -> Option<usize> {
        let request = self.requests[pod];
        let feasible = self.sample_feasible(request);
        if feasible.is_empty() {
            return None;
        }
        let kept = policy.filter(pod, &feasible);
        let nodes = if kept.is_empty() { feasible } else { kept };
        if let [only] = nodes[..] {
            return Some(only);
        }
        let plugins = nodes
            .iter()
            .map(|&node| self.nodes[node].plugin_score(request));
        let scores = policy.scores(pod, &nodes);
        select_node(&nodes, plugins, &scores, &mut self.tie_breaks)
    }

    fn sample_feasible(&mut self, request: Resources) -> Vec<usize> {
        let count = self.nodes.len();
        let mut feasible = Vec::new();
        for _ in 0..count {
            if self.nodes[self.next_node].has_room(request) {
                feasible.push(self.next_node);
            }
            self.next_node = (self.next_node + 1) % count;
            if feasible.len() == self.max_nodes {
                break;
            }
        }
        feasible
    }
}
