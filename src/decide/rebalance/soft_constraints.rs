//! Whether a pod would like one node as much as another.

use super::domains::Domains;
use crate::cluster::{Cluster, NodeSpec, PodSpec, PodTerm, Rules};
use crate::decide::preference;

/// A pod's soft rules, those about other pods included.
pub struct SoftConstraints<'a> {
    rules: &'a Rules,
    attractions: Vec<(i32, Domains<'a>)>,
    crowding: Vec<Domains<'a>>,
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
            attractions: rules
                .preferred_pods
                .iter()
                .map(|(weight, term)| (*weight, count(term)))
                .collect(),
            crowding: rules
                .spreads
                .iter()
                .filter(|spread| !spread.required)
                .map(|spread| count(&spread.pods))
                .collect(),
        }
    }

    /// Whether the pod likes `node` as much as `other` in every respect, however the scheduler weighs them.
    pub fn at_least(&self, node: &NodeSpec, other: &NodeSpec) -> bool {
        let attraction = |node| {
            self.attractions
                .iter()
                .map(|(weight, domains)| {
                    i64::from(*weight) * i64::from(domains.around(node).unwrap_or(0))
                })
                .sum::<i64>()
        };
        preference::affinity(self.rules, node) >= preference::affinity(self.rules, other)
            && preference::reluctance(self.rules, node) <= preference::reluctance(self.rules, other)
            && attraction(node) >= attraction(other)
            && self.crowding.iter().all(|domains| {
                domains.around(node).unwrap_or(u32::MAX)
                    <= domains.around(other).unwrap_or(u32::MAX)
            })
    }
}
