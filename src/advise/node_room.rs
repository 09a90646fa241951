//! How far a pod may grow and still fit on its nodes, beside their DaemonSets.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Observed, WorkloadPods};
use crate::cluster::{Name, Resources};

/// DaemonSets may grow, so at least one part in this many of a node is left to them.
const MIN_DAEMON_PART: u64 = 8;

pub struct NodeRoom<'a>(BTreeMap<&'a Name, Node>);

#[derive(Default)]
struct Node {
    allocatable: Resources,
    daemons: Resources,
    largest_pod: Resources,
}

impl<'a> NodeRoom<'a> {
    pub fn new(observed: &'a Observed) -> Self {
        let mut room = Self(BTreeMap::new());
        for workload in &observed.workloads {
            let requests = workload.template.requests;
            for pod in &workload.pods {
                let node = room.0.entry(&pod.node.name).or_default();
                node.allocatable = pod.node.allocatable;
                if !workload.is_daemon() {
                    node.largest_pod = node.largest_pod.max(requests);
                }
            }
            room.take(workload, requests);
        }
        room
    }

    /// The most that one of its pods may request.
    pub fn for_pod_of(&self, workload: &WorkloadPods) -> Resources {
        let on = |name| {
            let node: &Node = &self.0[name];
            let others = if workload.is_daemon() {
                node.daemons - workload.template.requests + node.largest_pod
            } else {
                node.daemons.max(Resources {
                    millicores: node.allocatable.millicores / MIN_DAEMON_PART,
                    bytes: node.allocatable.bytes / MIN_DAEMON_PART,
                })
            };
            node.allocatable - others
        };
        let each = workload.pods.iter().map(|pod| on(&pod.node.name));
        each.reduce(Resources::min).unwrap_or_default()
    }

    /// Only a DaemonSet's pods are sure to be on a node, so only they take from the others' room.
    pub fn take(&mut self, workload: &WorkloadPods, amount: Resources) {
        if !workload.is_daemon() {
            return;
        }
        for name in BTreeSet::from_iter(workload.pods.iter().map(|pod| &pod.node.name)) {
            if let Some(node) = self.0.get_mut(name) {
                node.daemons = node.daemons + amount;
            }
        }
    }
}
