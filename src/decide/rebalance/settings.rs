//! The rules of the rebalancer, as the config file's `rebalancer` section sets them.

use std::time::Duration;

use serde::Deserialize;

use crate::cluster::{Cluster, Mobility, Name, PodSpec, Selector};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// How long a move must stay worthwhile before it starts.
    pub sustain: Duration,
    /// How soon a move must have earned its cost.
    pub payback: Duration,
    pub min_pod_age: Duration,
    pub cooldown: Duration,
    /// The planner relieves only nodes that are overloaded, or about to be.
    pub only_overloaded: bool,
    pub limits: Limits,
    pub allow: Allow,
    pub excluded_namespaces: Vec<Name>,
    pub namespace_selector: Selector,
    pub pod_selector: Selector,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sustain: Duration::from_secs(120),
            payback: Duration::from_secs(25 * 60),
            min_pod_age: Duration::from_secs(300),
            cooldown: Duration::from_secs(30 * 60),
            only_overloaded: false,
            limits: Limits::default(),
            allow: Allow::default(),
            excluded_namespaces: vec!["kube-system".into()],
            namespace_selector: Selector::default(),
            pod_selector: Selector::default(),
        }
    }
}

impl Settings {
    pub fn selects(&self, cluster: &Cluster, pod: &PodSpec) -> bool {
        let namespace = pod.name.namespace();
        let mut excluded = self.excluded_namespaces.iter();
        excluded.all(|excluded| **excluded != *namespace)
            && cluster
                .catalog
                .namespace_matches(namespace, &self.namespace_selector)
            && self.pod_selector.matches(&pod.template.labels)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    pub in_flight: usize,
    /// Counts moves both to and from a node.
    pub in_flight_per_node: usize,
    pub in_flight_per_namespace: usize,
    pub per_hour: usize,
    pub misses_in_a_row: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            in_flight: 4,
            in_flight_per_node: 2,
            in_flight_per_namespace: 2,
            per_hour: 60,
            misses_in_a_row: 3,
        }
    }
}

/// Opt-ins for the whole cluster. A pod can also opt in for itself.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Allow {
    /// Surge for a Deployment's only pod.
    pub surge: bool,
    /// Surge in place of Evict for a Deployment that has more. No pod can opt in to this for itself.
    pub surge_replicated: bool,
    pub jobs: bool,
    pub stateful_sets: bool,
    pub other_owners: bool,
    pub local_storage: bool,
    /// Only local storage that is all `emptyDir`.
    pub empty_dir: bool,
    /// Only the local storage that cluster-autoscaler exempts.
    pub safe_to_evict: bool,
    /// The CSI drivers whose inline volumes any node can provide.
    pub inline_csi_drivers: Vec<Name>,
    /// Needs the right to create pods there, and each pod's own opt-in besides.
    pub recreate_in: Vec<Name>,
    /// Whether there are checkpoint agents. It opts no pod in.
    #[serde(skip)]
    pub checkpoint: bool,
}

impl Allow {
    pub fn any_surge(&self) -> bool {
        self.surge || self.surge_replicated
    }

    pub fn covers_local_storage(&self, pod: &Mobility) -> bool {
        !pod.local_storage
            || pod.disruption.opted_in
            || self.local_storage
            || (self.empty_dir && pod.empty_dir_only)
            || (self.safe_to_evict && pod.safe_to_evict)
    }

    pub fn covers_inline_csi(&self, pod: &Mobility) -> bool {
        let mut drivers = pod.inline_csi_drivers.iter();
        drivers.all(|driver| self.inline_csi_drivers.contains(driver))
    }
}
