//! The cluster as trimtab knows it: compact nodes, pods and workloads, and their use over time.
//!
//! Watches or the simulator write it, and `decide` reads it. It does no I/O and owns no clock.
//! A clone is cheap at any size: see `shared`.

mod assumed;
mod backoff;
mod budgets;
mod catalog;
mod directory;
#[cfg(test)]
pub mod events;
#[cfg(test)]
pub mod fixture;
mod forecast;
mod history;
mod labels;
mod latency;
mod load;
mod mobility;
mod node;
mod observe;
mod platform;
mod pod;
mod pools;
mod rules;
mod shared;
mod starts;
#[cfg(test)]
mod tests;
mod units;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

pub use backoff::Backoff;
pub use budgets::{Allowance, NODE_POOL_LABEL, NodePoolBudgets};
pub use catalog::{Catalog, Pdb, PendingPod, Pvc, RolloutStatus};
pub use history::{History, Moments, Profile, Reading, SLOTS};
pub use labels::{Labels, Operator, Selector};
pub use latency::{Distances, Place, RoundTrip, RoundTrips, Topology};
pub use load::{Basis, Expected, Totals};
pub use mobility::{DisruptionPolicy, Mobility, Tier};
pub use node::{Fingerprint, HOSTNAME_LABEL, Node, NodeId, NodeSpec};
pub use observe::Sample;
pub use platform::Platform;
pub use pod::{Peer, Pod, PodId, PodSpec, Template, WorkloadKey};
pub use pools::{Pool, PoolId};
pub use rules::{Effect, HostPort, NodeTerm, PodTerm, Rules, Spread, Taint, Toleration};
use shared::{Map, Slab};
pub use starts::{StartFailure, StartStatus};
pub use units::{
    Name, ObjectName, Resources, Timestamp, Uid, Usage, is_object_name, parse_quantity,
};
pub use workload::{Flow, Flows, Peers, WorkloadId};

#[derive(Clone, Debug)]
pub struct Settings {
    /// A sample older than this says nothing about its node.
    pub stale_after: Duration,
    /// A pod's use this soon after its start is no guide to its future.
    pub warm_up: Duration,
    pub topology: Topology,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            stale_after: Duration::from_secs(180),
            warm_up: Duration::from_secs(60),
            topology: Topology::default(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub catalog: Catalog,
    settings: Settings,
    nodes: Slab<NodeId, Node>,
    node_ids: directory::Directory,
    pods: Slab<PodId, Pod>,
    pod_ids: Map<Uid, PodId>,
    pods_by_name: Map<ObjectName, PodId>,
    workloads: workload::Workloads,
    assumed: FxHashMap<Uid, assumed::AssumedPod>,
    round_trips: RoundTrips,
    totals: Totals,
    pools: pools::Pools,
    /// The nodes that are to be emptied, each with its rank.
    spare: Arc<SecondaryMap<NodeId, f32>>,
    starts: starts::Starts,
    backoffs: Arc<backoff::Backoffs>,
    last_tick: Timestamp,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn apply_node(&mut self, spec: NodeSpec) -> NodeId {
        let id = self.node_entry(&spec.name);
        let place = self.settings.topology.place(&spec.labels);
        if !self.nodes[id].listed || *self.nodes[id].spec() != spec {
            self.pools = pools::Pools::default();
        }
        self.node_ids.list(&spec.name);
        self.nodes[id].list(spec, place);
        id
    }

    pub fn remove_node(&mut self, name: &str) {
        if let Some(id) = self.node_id(name) {
            self.pools = pools::Pools::default();
            self.node_ids.unlist(name);
            self.nodes[id].unlist();
            self.recompute_node(id);
        }
    }

    /// Adds or updates a pod that is bound to `node`, in place of any assumed copy of it.
    pub fn apply_pod(&mut self, mut spec: PodSpec, node: &str, now: Timestamp) -> PodId {
        self.forget(&spec.uid, now);
        self.catalog.pending.remove(&spec.uid);
        let known = self.pod_ids.get(&spec.uid).copied();
        if let Some(id) = known {
            self.pods[id].keep_first_start_up(&mut spec);
        }
        let node = match known {
            // A relist repeats every pod.
            Some(id) if self.pods[id].spec == spec => return id,
            Some(id) => self.pods[id].node,
            None => self.node_entry(node),
        };
        let workload = self.workloads.enter(&mut spec.template, node);
        let id = match known {
            Some(id) => {
                self.leave_workload(id, now);
                self.pods[id].update(spec);
                self.pods[id].workload = workload;
                id
            }
            None => {
                let (uid, name) = (spec.uid.clone(), spec.name.clone());
                let id = self.pods.insert(Pod {
                    first_start_up: spec.ready_after,
                    spec,
                    node,
                    workload,
                    coverage: pod::Coverage::InFlight,
                    history: None,
                });
                self.pod_ids.insert(uid, id);
                self.pods_by_name.insert(name, id);
                self.nodes[node].pods.push(id);
                id
            }
        };
        self.workloads.all[workload].pods.insert(id);
        self.recompute_node(node);
        id
    }

    /// Forgets a pod, bound or not, and credits its node at once.
    pub fn remove_pod(&mut self, uid: &Uid, now: Timestamp) {
        self.forget(uid, now);
        self.catalog.pending.remove(uid);
        let Some(id) = self.pod_ids.remove(uid) else {
            return;
        };
        self.leave_workload(id, now);
        let Some(pod) = self.pods.remove(id) else {
            return;
        };
        if self.pods_by_name.get(&pod.spec.name) == Some(&id) {
            self.pods_by_name.remove(&pod.spec.name);
        }
        let node = &mut self.nodes[pod.node];
        node.pods.retain(|&other| other != id);
        if pod.spec.terminating {
            node.last_termination = now;
        }
        node.departures
            .retain(|departure| now.since(departure.at) <= self.settings.stale_after);
        node.departures
            .extend(pod.coverage.reading().map(|reading| node::Departure {
                at: now,
                usage: reading.usage,
            }));
        self.recompute_node(pod.node);
    }

    /// Moves a pod and its history to another node, to try a move out. Moving it back undoes that.
    pub fn relocate(&mut self, id: PodId, to: NodeId, now: Timestamp) {
        let pod = &mut self.pods[id];
        let from = std::mem::replace(&mut pod.node, to);
        self.workloads.enter(&mut pod.spec.template, to);
        self.workloads.leave(pod.workload, from, now);
        self.nodes[from].pods.retain(|&other| other != id);
        self.nodes[to].pods.push(id);
        self.recompute_node(to);
        self.recompute_node(from);
    }

    /// Lets time pass: assumed pods and backoffs expire, and nodes whose metrics went stale leave the totals.
    pub fn tick(&mut self, now: Timestamp) {
        self.expire_assumed_pods(now);
        self.check_starts(now);
        self.review_backoffs(now);
        self.sum_totals(now);
        self.pools.forget_totals();
        self.last_tick = now;
    }

    /// The time as of the last `tick`, for callers that have no clock.
    pub fn last_tick(&self) -> Timestamp {
        self.last_tick
    }

    /// Replaces the traffic measured between workloads. Returns the old, which takes a while to free.
    pub fn set_flows(&mut self, flows: Flows) -> Flows {
        std::mem::replace(&mut self.workloads.flows, flows)
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.node_ids.listed(name)
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().filter(|(_, node)| node.listed)
    }

    /// This includes nodes that pods are bound to, but that the node watch has not shown.
    pub fn nodes_with_pods(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| !node.pods.is_empty())
    }

    pub fn pod_named(&self, name: &ObjectName) -> Option<PodId> {
        self.pods_by_name.get(name).copied()
    }

    pub fn pods_by_name(&self) -> impl Iterator<Item = (&ObjectName, PodId)> {
        self.pods_by_name.iter().map(|(name, &id)| (name, id))
    }

    pub fn pod_id(&self, uid: &Uid) -> Option<PodId> {
        self.pod_ids.get(uid).copied()
    }

    pub fn pods_of(&self, workload: &WorkloadKey) -> impl Iterator<Item = &Pod> + use<'_> {
        self.workloads
            .get(workload)
            .into_iter()
            .flat_map(|workload| &workload.pods)
            .map(|&id| &self.pods[id])
    }

    /// The pods that an affinity term or a topology spread constraint selects.
    pub fn pods_matching<'a>(&'a self, term: &'a PodTerm) -> impl Iterator<Item = &'a Pod> {
        let workloads: Vec<_> = if term.namespace_labels.is_some() {
            self.workloads.all.values().collect()
        } else {
            let namespaces: BTreeSet<_> = term.namespaces.iter().collect();
            namespaces
                .into_iter()
                .flat_map(|name| self.workloads.in_namespace(name))
                .collect()
        };
        let mut last: Option<(&Pod, bool)> = None;
        let pods = workloads.into_iter().flat_map(|workload| &workload.pods);
        pods.map(|&id| &self.pods[id]).filter(move |&pod| {
            let same_template = last.filter(|(last, _)| last.shares_template_with(pod));
            let evaluate = || (pod, self.catalog.term_matches(term, &pod.spec));
            last.insert(same_template.unwrap_or_else(evaluate)).1
        })
    }

    /// All pods, one workload after another, so that those with one template mostly come in a row.
    pub fn pods_by_workload(&self) -> impl Iterator<Item = (PodId, &Pod)> {
        let workloads = self.workloads.all.values();
        workloads
            .flat_map(|workload| &workload.pods)
            .map(|&id| (id, &self.pods[id]))
    }

    pub fn pod(&self, id: PodId) -> &Pod {
        &self.pods[id]
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = (PodId, &Pod)> {
        let mut pods = self.pods.iter();
        (0..self.pods.len()).map(move |_| pods.next().expect("as many pods as were counted"))
    }

    /// How many pods of a workload each node has, those in flight included.
    pub fn replicas(&self, workload: &WorkloadKey) -> &BTreeMap<NodeId, u32> {
        self.workloads.locations(workload)
    }

    pub fn peers(&self, template: &Template) -> Peers {
        self.workloads.peers(template)
    }

    fn node_entry(&mut self, name: &str) -> NodeId {
        if let Some(id) = self.node_ids.any(name) {
            return id;
        }
        let id = self.nodes.insert(Node::unlisted(name.into()));
        self.node_ids.add_unlisted(name, id);
        id
    }

    fn leave_workload(&mut self, id: PodId, now: Timestamp) {
        let pod = &self.pods[id];
        self.workloads.all[pod.workload].pods.remove(&id);
        self.workloads.leave(pod.workload, pod.node, now);
    }
}
