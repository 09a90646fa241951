//! Pods counted by a topology label, as affinity and spreading rules see them.

use rustc_hash::FxHashMap;

use crate::cluster::{Cluster, NodeSpec, Pod};

/// A count of pods for each value of one topology label.
pub struct Domains<'a> {
    key: &'a str,
    pub pods: FxHashMap<&'a str, u32>,
}

impl<'a> Domains<'a> {
    pub fn count(cluster: &'a Cluster, key: &'a str, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut counts = FxHashMap::default();
        for value in pods.filter_map(|pod| cluster.node(pod.node()).spec().labels.get(key)) {
            *counts.entry(value).or_default() += 1;
        }
        Self { key, pods: counts }
    }

    /// `None` if the node lacks the label.
    pub fn around(&self, node: &NodeSpec) -> Option<u32> {
        Some(
            self.pods
                .get(node.labels.get(self.key)?)
                .copied()
                .unwrap_or(0),
        )
    }
}
