//! Pods that were sent to a node, but that the watch has not shown there yet.
//!
//! Metrics lag by a minute and a burst takes a second. Without these entries every pod of a burst
//! would see the same coolest node. Once the watch shows the pod, its `Coverage` takes over.

use std::time::Duration;

use super::{Cluster, NodeId, PodSpec, Timestamp, Uid, WorkloadId};

/// The scheduler may pick another node, or give up, without telling us.
const GUESS_LASTS: Duration = Duration::from_secs(10);
/// Only the watch's delay remains.
const BINDING_LASTS: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(super) struct Reservation {
    pod: PodSpec,
    node: NodeId,
    workload: WorkloadId,
    expires: Timestamp,
}

impl Cluster {
    /// Counts a pod on the node that it is likely to get, in place of any earlier guess.
    pub fn guess(&mut self, pod: &PodSpec, node: NodeId, now: Timestamp) {
        self.release(&pod.uid, now);
        self.reserve(pod.clone(), node, now + GUESS_LASTS);
    }

    /// Corrects the guess for a pod, now that the scheduler has chosen.
    pub fn confirm(&mut self, uid: &Uid, node: NodeId, now: Timestamp) {
        if let Some(pod) = self.release(uid, now) {
            self.reserve(pod, node, now + BINDING_LASTS);
        }
    }

    pub fn release(&mut self, uid: &Uid, now: Timestamp) -> Option<PodSpec> {
        let Reservation {
            pod,
            node,
            workload,
            ..
        } = self.ledger.remove(uid)?;
        self.workloads.leave(workload, node, now);
        self.nodes[node]
            .reserved
            .retain(|(reserved, _)| reserved != uid);
        self.settle(node);
        Some(pod)
    }

    pub fn reservations(&self) -> usize {
        self.ledger.len()
    }

    pub(super) fn expire_reservations(&mut self, now: Timestamp) {
        let expired = self
            .ledger
            .iter()
            .filter(|(_, reservation)| reservation.expires <= now);
        for uid in expired.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.release(&uid, now);
        }
    }

    fn reserve(&mut self, mut pod: PodSpec, node: NodeId, expires: Timestamp) {
        if self.pod_ids.contains_key(&pod.uid) || !self.nodes.contains_key(node) {
            return;
        }
        let expected = self.expected_use(&pod.template).profile;
        let workload = self.workloads.enter(&mut pod.template, node);
        self.nodes[node].reserved.push((pod.uid.clone(), expected));
        let load = *self.nodes[node].load() + &expected;
        self.nodes[node].set_load(load);
        self.ledger.insert(
            pod.uid.clone(),
            Reservation {
                pod,
                node,
                workload,
                expires,
            },
        );
    }
}
