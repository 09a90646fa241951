//! Whether a pod's soft constraints score one node at least as high as another.

use super::domains::Domains;
use crate::cluster::{Cluster, NodeSpec, PodSpec, PodTerm, Rules};
use crate::decide::preference;

/// A pod's soft constraints, including those about other pods.
pub struct SoftConstraints<'a> {
    rules: &'a Rules,
    preferred_pods: Vec<(i32, Domains<'a>)>,
    soft_spreads: Vec<Domains<'a>>,
}

impl<'a> SoftConstraints<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a PodSpec) -> Self {
        let rules = &pod.template.rules;
        let count = |term: &'a PodTerm| {
            let others = cluster.pods_matching(term).filter(|other| {
                let other = other.spec();
                other.uid != pod.uid && !other.terminating
            });
            Domains::count(cluster, &term.topology_key, others)
        };
        Self {
            rules,
            preferred_pods: rules
                .preferred_pods
                .iter()
                .map(|(weight, term)| (*weight, count(term)))
                .collect(),
            soft_spreads: rules
                .spreads
                .iter()
                .filter(|spread| !spread.required)
                .map(|spread| count(&spread.pods))
                .collect(),
        }
    }

    /// Whether `node` scores at least as high as `other` on every constraint, however the scheduler weighs them.
    pub fn at_least(&self, node: &NodeSpec, other: &NodeSpec) -> bool {
        let pod_affinity_score = |node| {
            self.preferred_pods
                .iter()
                .map(|(weight, domains)| {
                    i64::from(*weight) * i64::from(domains.around(node).unwrap_or(0))
                })
                .sum::<i64>()
        };
        preference::affinity(self.rules, node) >= preference::affinity(self.rules, other)
            && preference::untolerated_soft_taints(self.rules, node)
                <= preference::untolerated_soft_taints(self.rules, other)
            && pod_affinity_score(node) >= pod_affinity_score(other)
            && self.soft_spreads.iter().all(|domains| {
                domains.around(node).unwrap_or(u32::MAX)
                    <= domains.around(other).unwrap_or(u32::MAX)
            })
    }
}
