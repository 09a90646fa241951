//! The objects around pods that decide whether a move is safe.

use rustc_hash::FxHashMap;

use super::{
    Labels, Name, NodeTerm, ObjectName, PodSpec, PodTerm, Selector, Timestamp, Uid, WorkloadKey,
};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub namespaces: FxHashMap<Name, Labels>,
    /// By namespace, then by name.
    pub budgets: FxHashMap<Name, FxHashMap<Name, Budget>>,
    pub claims: FxHashMap<ObjectName, Claim>,
    /// For each PersistentVolume, the nodes that can reach it; `None` if all can.
    pub volumes: FxHashMap<Name, Option<Vec<NodeTerm>>>,
    /// Deployments, StatefulSets, and ReplicaSets that stand alone.
    pub progress: FxHashMap<WorkloadKey, Progress>,
    /// When its HorizontalPodAutoscaler last scaled a workload; far in the future if it wants to now.
    pub scalings: FxHashMap<WorkloadKey, Timestamp>,
    /// Pods that wait for a node.
    pub unbound: FxHashMap<Uid, Unbound>,
}

#[derive(Clone, Debug)]
pub struct Unbound {
    pub workload: WorkloadKey,
    pub scheduler: Name,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub pods: Selector,
    pub disruptions_allowed: u32,
    /// `maxUnavailable: 0` or `minAvailable: 100%`.
    pub forbids_all: bool,
}

/// A PersistentVolumeClaim that is bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub volume: Name,
    /// Only one node at a time can mount it.
    pub exclusive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// It has as many available pods as it wants, all of its current revision, and no others.
    pub settled: bool,
    /// Its template names a node, so a replacement would bypass the scheduler.
    pub pinned: bool,
    /// Two of its pods may run at once.
    pub may_overlap: bool,
}

impl Catalog {
    pub fn budgets_of<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = &'a Budget> {
        let in_namespace = self
            .budgets
            .get(pod.name.namespace())
            .into_iter()
            .flat_map(|budgets| budgets.values());
        in_namespace.filter(|budget| budget.pods.matches(&pod.template.labels))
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
