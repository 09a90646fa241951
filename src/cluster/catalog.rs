//! The objects around pods that decide whether a move is safe.

use rustc_hash::FxHashMap;

use super::{
    Labels, Map, Name, NodePoolBudgets, NodeTerm, ObjectName, PodSpec, PodTerm, Resources,
    Selector, Timestamp, Uid, WorkloadKey,
};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub namespaces: Map<Name, Labels>,
    /// By namespace, then by name.
    pub pdbs: Map<Name, FxHashMap<Name, Pdb>>,
    pub pvcs: Map<ObjectName, Pvc>,
    /// For each PersistentVolume, the nodes that can reach it; `None` if all can.
    pub volumes: Map<Name, Option<Vec<NodeTerm>>>,
    /// Deployments, StatefulSets, and ReplicaSets that stand alone.
    pub rollouts: Map<WorkloadKey, RolloutStatus>,
    /// When its HorizontalPodAutoscaler last scaled a workload; far in the future if it wants to now.
    pub scalings: Map<WorkloadKey, Timestamp>,
    pub pending: PendingPods,
    pub node_pool_budgets: NodePoolBudgets,
    /// The bytes that the last large Checkpoint carried in each second of its pause.
    pub checkpoint_rate: Option<f32>,
}

/// Pods that wait for a node.
#[derive(Clone, Debug, Default)]
pub struct PendingPods {
    pods: Map<Uid, PendingPod>,
    by_workload: Map<WorkloadKey, usize>,
}

impl PendingPods {
    pub fn insert(&mut self, uid: Uid, pod: PendingPod) {
        self.remove(&uid);
        *self.by_workload.entry(pod.workload.clone()).or_default() += 1;
        self.pods.insert(uid, pod);
    }

    pub fn remove(&mut self, uid: &Uid) {
        let Some(pod) = self.pods.remove(uid) else {
            return;
        };
        match self.by_workload.get_mut(&pod.workload) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.by_workload.remove(&pod.workload),
        }
    }

    pub fn contains(&self, uid: &Uid) -> bool {
        self.pods.contains_key(uid)
    }

    pub fn any_of(&self, workload: &WorkloadKey) -> bool {
        self.by_workload.contains_key(workload)
    }

    pub fn values(&self) -> impl Iterator<Item = &PendingPod> {
        self.pods.values()
    }
}

#[derive(Clone, Debug)]
pub struct PendingPod {
    pub workload: WorkloadKey,
    pub scheduler: Name,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct Pdb {
    pub pods: Selector,
    pub disruptions_allowed: u32,
    /// `maxUnavailable: 0` or `minAvailable: 100%`.
    pub forbids_all: bool,
}

/// A PersistentVolumeClaim that is bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Pvc {
    pub volume: Name,
    /// Only one node at a time can mount it.
    pub exclusive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RolloutStatus {
    /// It has as many available pods as it wants, all of its current revision, and no others.
    pub settled: bool,
    /// Its template names a node, so a replacement would bypass the scheduler.
    pub pinned: bool,
    /// Two of its pods may run at once.
    pub may_overlap: bool,
    /// What its template requests, which a pod that was resized in place no longer shows. Recordings lack it.
    pub requests: Resources,
}

impl Catalog {
    pub fn pdbs_of<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = &'a Pdb> {
        let in_namespace = self
            .pdbs
            .get(pod.name.namespace())
            .into_iter()
            .flat_map(|pdbs| pdbs.values());
        in_namespace.filter(|pdb| pdb.pods.matches(&pod.template.labels))
    }

    pub fn namespace_matches(&self, namespace: &str, selector: &Selector) -> bool {
        selector.matches(self.namespaces.get(namespace).unwrap_or(&Labels::default()))
    }

    pub fn term_matches(&self, term: &PodTerm, pod: &PodSpec) -> bool {
        let namespace = || pod.name.namespace();
        term.labels
            .as_ref()
            .is_some_and(|labels| labels.matches(&pod.template.labels))
            && (term
                .namespaces
                .iter()
                .any(|listed| **listed == *namespace())
                || term
                    .namespace_labels
                    .as_ref()
                    .is_some_and(|selector| self.namespace_matches(namespace(), selector)))
    }
}
