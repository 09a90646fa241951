//! Pods that were sent to a node, but that the watch has not shown there yet.
//!
//! Metrics lag by a minute and a burst takes a second. Without these entries every pod of a burst
//! would see the same coolest node. Once the watch shows the pod, its `Coverage` takes over.

use std::time::Duration;

use super::{Cluster, NodeId, PodSpec, Timestamp, Uid, WorkloadId};

/// The scheduler may pick another node, or give up, without telling us.
const ASSUMED_TTL: Duration = Duration::from_secs(10);
/// Only the watch's delay remains.
const BOUND_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(super) struct AssumedPod {
    pod: PodSpec,
    node: NodeId,
    workload: WorkloadId,
    expires: Timestamp,
}

impl Cluster {
    /// Counts a pod on the node that it is likely to get, in place of any earlier assumption.
    pub fn assume(&mut self, pod: &PodSpec, node: NodeId, now: Timestamp) {
        self.forget(&pod.uid, now);
        self.add_assumed(pod.clone(), node, now + ASSUMED_TTL);
    }

    /// Moves an assumed pod to its real node, now that the scheduler has chosen.
    pub fn finish_binding(&mut self, uid: &Uid, node: NodeId, now: Timestamp) {
        if let Some(pod) = self.forget(uid, now) {
            self.add_assumed(pod, node, now + BOUND_TTL);
        }
    }

    pub fn forget(&mut self, uid: &Uid, now: Timestamp) -> Option<PodSpec> {
        let AssumedPod {
            pod,
            node,
            workload,
            ..
        } = self.assumed.remove(uid)?;
        self.workloads.leave(workload, node, now);
        self.nodes[node]
            .assumed_pods
            .retain(|(assumed_pods, _)| assumed_pods != uid);
        self.recompute_node(node);
        Some(pod)
    }

    pub fn assumed_pods(&self) -> usize {
        self.assumed.len()
    }

    pub(super) fn expire_assumed_pods(&mut self, now: Timestamp) {
        let expired = self
            .assumed
            .iter()
            .filter(|(_, assumed)| assumed.expires <= now);
        for uid in expired.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.forget(&uid, now);
        }
    }

    fn add_assumed(&mut self, mut pod: PodSpec, node: NodeId, expires: Timestamp) {
        if self.pod_ids.contains_key(&pod.uid) || !self.nodes.contains_key(node) {
            return;
        }
        let expected = self.expected_use(&pod.template);
        let workload = self.workloads.enter(&mut pod.template, node);
        self.nodes[node]
            .assumed_pods
            .push((pod.uid.clone(), expected));
        let load = *self.nodes[node].load() + &expected.profile;
        self.nodes[node].set_load(load);
        self.nodes[node].unknown_pods += u32::from(expected.is_guess);
        self.assumed.insert(
            pod.uid.clone(),
            AssumedPod {
                pod,
                node,
                workload,
                expires,
            },
        );
    }
}
