//! Pods grouped by owner: where they run, what they typically use, and whom they talk to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{
    History, Map, Name, NodeId, ObjectName, Peer, PodId, Slab, Template, Timestamp, WorkloadKey,
};

slotmap::new_key_type! { pub struct WorkloadId; }

/// A nightly job still finds yesterday's figures.
const RETENTION: Duration = Duration::from_secs(25 * 3600);
/// Bounds what a stream of one-off pods can make us hold.
const MAX_RETAINED: usize = 10_000;

#[derive(Clone, Debug)]
pub(super) struct Workload {
    /// The template of the pod that was seen last.
    template: Arc<Template>,
    pub pods: BTreeSet<PodId>,
    /// Replicas on each node, those in flight included.
    locations: BTreeMap<NodeId, u32>,
    /// The sum of `locations`.
    pub replicas: u32,
    /// The average of its measured pods. It outlives them.
    pub typical: Option<History>,
    /// How many pods that average is of.
    pub measured_replicas: u32,
    empty_since: Option<Timestamp>,
}

/// Traffic measured between two workloads.
#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    pub from: ObjectName,
    pub to: Peer,
}

#[derive(Clone, Debug, Default)]
pub struct Flows {
    /// Each flow, under both of its ends.
    by_end: Arc<FxHashMap<ObjectName, Vec<Peer>>>,
    traffic: f64,
}

impl FromIterator<Flow> for Flows {
    fn from_iter<I: IntoIterator<Item = Flow>>(flows: I) -> Self {
        let (mut by_end, mut traffic) = (FxHashMap::<_, Vec<_>>::default(), 0.0);
        for Flow { from, to } in flows {
            traffic += f64::from(to.traffic);
            by_end.entry(to.name.clone()).or_default().push(Peer {
                name: from.clone(),
                traffic: to.traffic,
            });
            by_end.entry(from).or_default().push(to);
        }
        Self {
            by_end: Arc::new(by_end),
            traffic,
        }
    }
}

/// Where a pod's peers are.
#[derive(Debug, Default)]
pub struct Peers {
    /// The part of the pod's traffic that goes to each node. Sums to 1 unless empty.
    pub by_node: BTreeMap<NodeId, f32>,
    /// The pod's part of all the traffic in the cluster.
    pub cluster_share: f32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Workloads {
    pub all: Slab<WorkloadId, Workload>,
    by_key: Map<WorkloadKey, WorkloadId>,
    by_namespace: Map<Name, Vec<WorkloadId>>,
    by_alias: Map<ObjectName, Vec<WorkloadId>>,
    /// Who names an alias in `talks_to`, and with what traffic.
    callers: Map<ObjectName, Vec<(WorkloadId, f32)>>,
    declared_peers: usize,
    declared_traffic: f64,
    pub flows: Flows,
}

impl Workloads {
    pub fn get(&self, key: &WorkloadKey) -> Option<&Workload> {
        self.by_key.get(key).map(|&id| &self.all[id])
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Workload> + use<'_> {
        let ids = self.by_namespace.get(namespace).into_iter().flatten();
        ids.map(|&id| &self.all[id])
    }

    /// Counts one more replica on `node`, and swaps `template` for the shared copy if they are equal.
    pub fn enter(&mut self, template: &mut Arc<Template>, node: NodeId) -> WorkloadId {
        let id = match self.by_key.get(&template.workload) {
            Some(&id) if self.all[id].template == *template => {
                *template = self.all[id].template.clone();
                id
            }
            Some(&id) => {
                self.unindex(id);
                self.all[id].template = template.clone();
                self.index(id)
            }
            None => {
                let id = self.all.insert(Workload {
                    template: template.clone(),
                    pods: BTreeSet::new(),
                    locations: BTreeMap::new(),
                    replicas: 0,
                    typical: None,
                    measured_replicas: 0,
                    empty_since: None,
                });
                let namespace = template.workload.name.namespace();
                self.by_namespace
                    .entry(namespace.into())
                    .or_default()
                    .push(id);
                self.index(id)
            }
        };
        self.all[id].empty_since = None;
        self.all[id].replicas += 1;
        *self.all[id].locations.entry(node).or_default() += 1;
        id
    }

    pub fn leave(&mut self, id: WorkloadId, node: NodeId, now: Timestamp) {
        let workload = &mut self.all[id];
        workload.replicas -= 1;
        match workload.locations.get_mut(&node) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = workload.locations.remove(&node),
        }
        if workload.locations.is_empty() {
            workload.empty_since = Some(now);
            if workload.typical.is_none() {
                self.remove(id);
            }
        }
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        let mut empty: Vec<_> = self
            .all
            .iter()
            .filter_map(|(id, workload)| Some((workload.empty_since?, id)))
            .collect();
        empty.sort_unstable_by(|a, b| b.cmp(a));
        for (newer, (since, id)) in empty.into_iter().enumerate() {
            if newer >= MAX_RETAINED || now.since(since) > RETENTION {
                self.remove(id);
            }
        }
    }

    pub fn locations(&self, key: &WorkloadKey) -> &BTreeMap<NodeId, u32> {
        static NOWHERE: BTreeMap<NodeId, u32> = BTreeMap::new();
        self.get(key)
            .map_or(&NOWHERE, |workload| &workload.locations)
    }

    /// Peers in both directions: those that the pod calls, and those that call it.
    pub fn peers(&self, template: &Template) -> Peers {
        let mut peers = Peers::default();
        let mut traffic = 0.0;
        let mut add = |ids: &[WorkloadId], amount: f32| {
            let locations = || ids.iter().flat_map(|&id| &self.all[id].locations);
            let replicas: u32 = locations().map(|(_, count)| count).sum();
            for (&node, &count) in locations() {
                let part = amount * count as f32 / replicas as f32;
                *peers.by_node.entry(node).or_default() += part;
                traffic += part;
            }
        };
        for peer in template.talks_to.iter().chain(
            self.flows
                .by_end
                .get(&template.workload.name)
                .into_iter()
                .flatten(),
        ) {
            add(
                self.by_alias.get(&peer.name).map_or(&[], Vec::as_slice),
                peer.traffic,
            );
        }
        if self.declared_peers > 0 {
            for &(caller, amount) in template
                .aliases()
                .iter()
                .filter_map(|alias| self.callers.get(alias))
                .flatten()
            {
                add(&[caller], amount);
            }
        }
        if traffic <= 0.0 {
            return Peers::default();
        }
        peers.by_node.values_mut().for_each(|part| *part /= traffic);
        let replicas = self
            .get(&template.workload)
            .map_or(1, |it| it.replicas.max(1));
        let all_traffic = ((self.declared_traffic + self.flows.traffic) as f32).max(traffic);
        peers.cluster_share = traffic / replicas as f32 / all_traffic;
        peers
    }

    /// Of workloads, and of every index of them.
    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.all.len()
            + self.by_key.values().count()
            + self.by_namespace.values().count()
            + self.by_alias.values().count()
            + self.callers.values().count()
            + self.declared_peers
    }

    fn remove(&mut self, id: WorkloadId) {
        self.unindex(id);
        let namespace = self.all[id].template.workload.name.namespace().into();
        prune(&mut self.by_namespace, &namespace, |&listed| listed != id);
        self.all.remove(id);
    }

    fn index(&mut self, id: WorkloadId) -> WorkloadId {
        let template = &self.all[id].template;
        self.by_key.insert(template.workload.clone(), id);
        for alias in template.aliases() {
            self.by_alias.entry(alias).or_default().push(id);
        }
        for peer in &template.talks_to {
            self.callers
                .entry(peer.name.clone())
                .or_default()
                .push((id, peer.traffic));
            self.declared_peers += 1;
            self.declared_traffic += f64::from(peer.traffic);
        }
        id
    }

    fn unindex(&mut self, id: WorkloadId) {
        let template = &self.all[id].template;
        self.by_key.remove(&template.workload);
        for alias in template.aliases() {
            prune(&mut self.by_alias, &alias, |&listed| listed != id);
        }
        for peer in &template.talks_to {
            prune(&mut self.callers, &peer.name, |&(listed, _)| listed != id);
            self.declared_peers -= 1;
            self.declared_traffic -= f64::from(peer.traffic);
        }
    }
}

fn prune<K: Clone + Eq + std::hash::Hash, T: Clone>(
    index: &mut Map<K, Vec<T>>,
    key: &K,
    keep: impl FnMut(&T) -> bool,
) {
    if let Some(entries) = index.get_mut(key) {
        entries.retain(keep);
        if entries.is_empty() {
            index.remove(key);
        }
    }
}
