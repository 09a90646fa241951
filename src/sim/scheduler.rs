//! A model of kube-scheduler with its default plugins and one policy. It checks constraints with the
//! rebalancer's own `Fit`, on a cluster of its own that gets no metrics.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use super::policy::{Policy, ResourceScoring};
use super::world::World;
use crate::cluster::{Cluster, Node, NodeId, NodeSpec, PodId, PodSpec, Resources, Timestamp, Uid};
use crate::decide::preference;
use crate::decide::rebalance::fit::Fit;
use crate::decide::rebalance::gate::Strategy;

/// `Fit` only checks bound pods, so a pending pod is bound to this placeholder node, which has no
/// labels.
const PLACEHOLDER_NODE: &str = "";

pub struct Scheduler<'a> {
    world: &'a World<'a>,
    cluster: Cluster,
    nodes: Vec<NodeId>,
    present: Vec<bool>,
    running: Vec<Option<PodId>>,
    anti_affinity: BTreeSet<PodId>,
    /// Each search for feasible nodes carries on where the last one stopped.
    next_node: usize,
    tie_breaks: Pcg64Mcg,
}

/// Why a pod got no node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unplaced {
    /// It is tied to its node, or has needs that cannot be checked.
    Pinned,
    NoFit,
}

impl<'a> Scheduler<'a> {
    /// No node is present yet.
    pub fn new(world: &'a World<'a>) -> Self {
        let (cluster, nodes) = world.empty_cluster();
        Self {
            world,
            cluster,
            present: vec![false; nodes.len()],
            nodes,
            running: vec![None; world.pods.len()],
            anti_affinity: BTreeSet::new(),
            next_node: 0,
            tie_breaks: Pcg64Mcg::seed_from_u64(world.seed),
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn node_id(&self, node: usize) -> NodeId {
        self.nodes[node]
    }

    pub fn node(&self, node: usize) -> &Node {
        self.cluster.node(self.nodes[node])
    }

    pub fn has_node(&self, node: usize) -> bool {
        self.present[node]
    }

    pub fn present_nodes(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.present[node])
    }

    /// `None` removes the node.
    pub fn set_node(&mut self, node: usize, spec: Option<&NodeSpec>) {
        self.present[node] = spec.is_some();
        let spec = spec.map_or_else(|| self.world.absent(node), NodeSpec::clone);
        self.cluster.apply_node(spec);
    }

    /// `None` unless it is running.
    pub fn pod_id(&self, pod: usize) -> Option<PodId> {
        self.running[pod]
    }

    pub fn start(&mut self, pod: usize, node: usize, now: Timestamp) {
        let name = self.node(node).spec().name.clone();
        let id = self.cluster.apply_pod(self.spec(pod, now), &name, now);
        self.running[pod] = Some(id);
        if !self.world.pods[pod]
            .template
            .rules
            .pod_anti_affinity
            .is_empty()
        {
            self.anti_affinity.insert(id);
        }
    }

    pub fn stop(&mut self, pod: usize, now: Timestamp) {
        if let Some(id) = self.running[pod].take() {
            self.anti_affinity.remove(&id);
            self.cluster.remove_pod(&uid(pod), now);
        }
    }

    /// The node for a pod that is not running. A filter that rejects every node is skipped.
    pub fn choose(&mut self, pod: usize, policy: &mut dyn Policy) -> Result<usize, Unplaced> {
        let feasible = self.feasible(pod)?;
        let kept = policy.filter(pod, &feasible);
        let nodes = if kept.is_empty() { feasible } else { kept };
        if let [only] = nodes[..] {
            return Ok(only);
        }
        let plugins = self.plugin_scores(pod, &nodes, policy.resource_scoring());
        let scores = policy.scores(pod, &nodes);
        select_node(&nodes, plugins.into_iter(), &scores, &mut self.tie_breaks)
            .ok_or(Unplaced::NoFit)
    }

    /// As many feasible nodes as kube-scheduler would look for, and at least one.
    pub fn feasible(&mut self, pod: usize) -> Result<Vec<usize>, Unplaced> {
        let template = &self.world.pods[pod].template;
        let rollout = self.cluster.catalog.rollouts.get(&template.workload);
        if template.is_node_bound() || rollout.is_some_and(|rollout| rollout.pinned) {
            return Err(Unplaced::Pinned);
        }
        let (count, first, now) = (self.nodes.len(), self.next_node, Timestamp::default());
        let wanted = if self.world.scenario.offer_all_nodes {
            count
        } else {
            feasible_nodes_to_find(self.present_nodes().count())
        };
        let id = (self.cluster).apply_pod(self.spec(pod, now), PLACEHOLDER_NODE, now);
        let (cluster, repellers) = (
            &self.cluster,
            Vec::from_iter(self.anti_affinity.iter().copied()),
        );
        let feasible = Fit::new(cluster, cluster.pod(id), Strategy::Evict, &repellers).map(|fit| {
            let takes = |&node: &usize| {
                self.node(node).has_room_for(template.requests)
                    && fit.passes_filters(self.nodes[node]).is_ok()
            };
            Vec::from_iter((first..count).chain(0..first).filter(takes).take(wanted))
        });
        self.cluster.remove_pod(&uid(pod), now);
        let feasible = feasible.map_err(|_| Unplaced::Pinned)?;
        let last = feasible.last().ok_or(Unplaced::NoFit)?;
        if feasible.len() == wanted {
            self.next_node = (last + 1) % count;
        }
        Ok(feasible)
    }

    /// The score that the default plugins give each node: for resources, plus preferred node affinity,
    /// soft taints and host spreading at their default weights.
    fn plugin_scores(&self, pod: usize, nodes: &[usize], scoring: ResourceScoring) -> Vec<f64> {
        let template = &self.world.pods[pod].template;
        let replicas = self.cluster.replicas(&template.workload);
        let per_replica = (nodes.len() as f32 + 2.0).ln();
        let raw_scores = |&index: &usize| {
            let (spec, here) = (self.node(index).spec(), replicas.get(&self.nodes[index]));
            [
                preference::affinity(&template.rules, spec),
                preference::untolerated_soft_taints(&template.rules, spec),
                // This is PodTopologySpread's formula with the default constraint's maxSkew of 3.
                here.map_or(0.0, |&count| count as f32) * per_replica + 2.0,
            ]
        };
        let raw_scores: Vec<_> = nodes.iter().map(raw_scores).collect();
        let max_scores = [0, 1, 2].map(|at| raw_scores.iter().map(|it| it[at]).fold(1.0, f32::max));
        let scores = |(&index, [affinity, soft_taints, crowding]): (&usize, [f32; 3])| {
            let node = self.node(index);
            let requested = node.requested() + template.requests;
            let soft_constraints = 2.0 * affinity / max_scores[0]
                - 3.0 * soft_taints / max_scores[1]
                - 2.0 * crowding / max_scores[2];
            scoring.score(requested, node.allocatable()) + 100.0 * f64::from(soft_constraints)
        };
        nodes.iter().zip(raw_scores).map(scores).collect()
    }

    fn spec(&self, pod: usize, now: Timestamp) -> PodSpec {
        let own = &self.world.pods[pod];
        PodSpec::running(uid(pod), own.name.clone(), now, own.template.clone())
    }
}

fn uid(pod: usize) -> Uid {
    Uid(pod.to_string().into())
}

impl ResourceScoring {
    /// NodeResourcesFit and NodeResourcesBalancedAllocation together. `requested` includes the new pod.
    pub fn score(self, requested: Resources, allocatable: Resources) -> f64 {
        let cpu = requested.millicores as f64 / allocatable.millicores as f64;
        let memory = requested.bytes as f64 / allocatable.bytes as f64;
        let (allocated, balanced) = ((cpu + memory) / 2.0, 1.0 - (cpu - memory).abs() / 2.0);
        match self {
            Self::LeastAllocated => 100.0 * (1.0 - allocated + balanced),
            Self::MostAllocated => 100.0 * (allocated + balanced),
            Self::Off => 0.0,
        }
    }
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
fn feasible_nodes_to_find(nodes: usize) -> usize {
    let percent = 50_usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(100)
}
