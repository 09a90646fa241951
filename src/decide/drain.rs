//! The one rule for whether a node can go: nothing keeps it, each of its pods may be evicted, and each
//! fits on a node that stays. Packing, the replay and the simulated node autoscaler all ask it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::place;
use super::rebalance::anti_affinity::AntiAffinityPods;
use super::rebalance::fit::{self, Fit};
use super::rebalance::gate::{Gate, Strategy};
use super::rebalance::refusal::Refusal;
use crate::cluster::{Cluster, Node, NodeId, Pod, PodId, Resources, Usage};

/// An autoscaler leaves some room, since the scheduler will not pack as tightly as its own check does.
const AUTOSCALER_FILLS_TO: f32 = 0.95;

/// Who would take the pods off the node.
#[derive(Clone, Copy)]
pub enum Evictor<'a> {
    /// It goes by requests alone, and spares only the pods that have opted out or have no owner.
    Autoscaler,
    /// It keeps the gate's rules and the ceilings too.
    Rebalancer(&'a Gate, &'a place::Settings),
}

impl Evictor<'_> {
    /// Whether nothing keeps the node, given room for its pods.
    pub fn may_empty(self, cluster: &Cluster, node: &Node) -> bool {
        node.is_open()
            && !node.blocks_scale_down()
            && pods_to_move(cluster, node).all(|id| self.evicts(cluster, cluster.pod(id)).is_some())
    }

    fn evicts(self, cluster: &Cluster, pod: &Pod) -> Option<Strategy> {
        let (spec, template) = (pod.spec(), &pod.spec().template);
        match self {
            Self::Rebalancer(gate, _) => match gate.could_move(cluster, pod) {
                // It ends by itself, and the next needs room elsewhere as a replacement would.
                Err(Refusal::OwnerNotAllowed)
                    if matches!(&*template.workload.kind, "Job" | "CronJob") =>
                {
                    Some(Strategy::Evict)
                }
                _ if (cluster.catalog.node_pool_budgets)
                    .freeze(cluster.node(pod.node()).spec()) =>
                {
                    None
                }
                verdict => verdict.ok(),
            },
            Self::Autoscaler => {
                let stays = template.mobility.disruption.is_opted_out()
                    || &*template.workload.kind == "Pod"
                    || cluster.catalog.pdbs_of(spec).any(|pdb| pdb.forbids_all);
                (!stays).then_some(Strategy::Evict)
            }
        }
    }

    /// Use is taken at its daily mean, so that a burst does not change which nodes are being emptied.
    fn has_room(self, cluster: &Cluster, node: &Node, requests: Resources, used: Usage) -> bool {
        match self {
            Self::Autoscaler => node.requested_share_with(requests) <= AUTOSCALER_FILLS_TO,
            Self::Rebalancer(gate, placement) => {
                let utilization = || Usage {
                    cpu: (node.load().mean_1d() + used.cpu) / node.capacity().cpu,
                    memory: (node.load().memory + used.memory) / node.capacity().memory,
                };
                node.has_room_for(requests)
                    && cluster.is_measured(node, gate.now)
                    && placement.on(node).past_ceiling(utilization()).is_none()
            }
        }
    }

    fn may_send(self, fit: &Fit, target: NodeId) -> bool {
        match self {
            Self::Autoscaler => fit.passes_filters(target).is_ok(),
            Self::Rebalancer(..) => fit.check(target).is_ok(),
        }
    }
}

/// The pods that need another node before this one can go.
pub fn pods_to_move<'a>(cluster: &'a Cluster, node: &'a Node) -> impl Iterator<Item = PodId> {
    node.pods().iter().copied().filter(|&id| {
        let pod = cluster.pod(id).spec();
        !pod.template.is_node_bound() && !pod.terminating
    })
}

/// Drains one node after another in a copy of the cluster.
pub struct Drains<'a> {
    cluster: Cluster,
    evictor: Evictor<'a>,
    anti_affinity: AntiAffinityPods,
    /// The fullest come first, since they are the likeliest to stay.
    hosts: Vec<NodeId>,
    drained: BTreeSet<NodeId>,
}

/// A pod, and the node that would take it.
pub type Relocation = (PodId, NodeId);

impl<'a> Drains<'a> {
    pub fn new(cluster: &Cluster, evictor: Evictor<'a>) -> Self {
        let open = cluster.nodes().filter(|(_, node)| node.is_open());
        let mut hosts: Vec<_> = open.map(|(id, _)| id).collect();
        hosts.sort_by_cached_key(|&id| Reverse((cluster.node(id).workload_pods(), id)));
        Self {
            cluster: cluster.clone(),
            evictor,
            anti_affinity: AntiAffinityPods::of(cluster),
            hosts,
            drained: BTreeSet::new(),
        }
    }

    /// The cluster as it is after the drains so far.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Drains the node if it can go and `accepts` agrees to where its pods land. Otherwise nothing changes.
    pub fn drain(
        &mut self,
        id: NodeId,
        accepts: impl FnOnce(&Cluster, &[Relocation]) -> bool,
    ) -> bool {
        let (cluster, now) = (&self.cluster, self.cluster.last_tick());
        if !self.evictor.may_empty(cluster, cluster.node(id)) {
            return false;
        }
        let mut pods: Vec<_> = pods_to_move(cluster, cluster.node(id)).collect();
        pods.sort_by_key(|&pod| Reverse(cluster.pod(pod).spec().template.requests.millicores));

        let mut relocations = Vec::new();
        for &pod in &pods {
            let Some(host) = self.host_for(pod) else {
                break;
            };
            self.cluster.relocate(pod, host, now);
            relocations.push((pod, host));
        }
        if relocations.len() == pods.len() && accepts(&self.cluster, &relocations) {
            return self.drained.insert(id);
        }
        for (pod, _) in relocations {
            self.cluster.relocate(pod, id, now);
        }
        false
    }

    fn host_for(&self, id: PodId) -> Option<NodeId> {
        let (cluster, pod) = (&self.cluster, self.cluster.pod(id));
        let requests = fit::replacement_requests(cluster, &pod.spec().template);
        let load = cluster.load_of(pod);
        let used = Usage {
            cpu: load.mean_1d(),
            memory: load.memory,
        };
        let strategy = self.evictor.evicts(cluster, pod)?;
        let repellers = self.anti_affinity.in_reach_of(pod.spec());
        let fit = Fit::new(cluster, pod, strategy, &repellers).ok()?;
        let pool = cluster.pool_of(&pod.spec().template);
        self.hosts.iter().copied().find(|&host| {
            pool.contains(host)
                && (self.evictor).has_room(cluster, cluster.node(host), requests, used)
                && !self.drained.contains(&host)
                && self.evictor.may_send(&fit, host)
        })
    }
}
