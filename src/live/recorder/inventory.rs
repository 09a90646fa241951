//! Reconstructs the specs of past nodes and pods, which Prometheus does not hold. A spec comes from
//! the cluster if the object or its workload still exists, and else from kube-state-metrics.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::departed::DepartedNodes;
use super::kube_state::{KubeState, by_pod};
use crate::cluster::{Name, NodeSpec, ObjectName, Resources, Template, Timestamp, WorkloadKey};
use crate::live::index::convert::cron_job;
use crate::live::sources::prometheus::{Series, without_port};
use crate::live::sources::usage::queries::node_labels;
use crate::store::recording::{BoundPod, Frame, Unknown};

/// Kubernetes draws the random suffixes of generated names from these characters.
const SUFFIX_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";

/// A pod's `kube_pod_info` in the current page.
#[derive(Default)]
struct PodInfo {
    owner: Option<(Name, Name)>,
    /// Each node that the pod was bound to, with the time from which it was.
    bindings: Vec<(Timestamp, Name)>,
}

#[derive(Default)]
pub struct Inventory {
    present_nodes: FxHashMap<Name, Arc<NodeSpec>>,
    departed_nodes: DepartedNodes,
    /// Maps a node's address to its name.
    node_addresses: FxHashMap<Name, Name>,
    present_pods: FxHashMap<ObjectName, BoundPod>,
    /// The template of each present workload. That of a running pod is preferred, since admission
    /// has added to it.
    templates: FxHashMap<WorkloadKey, Arc<Template>>,
    /// The same by `base_name`, for pods whose owners are unknown.
    templates_by_name: FxHashMap<ObjectName, Arc<Template>>,
    pod_infos: FxHashMap<ObjectName, PodInfo>,
    /// The requests in the current page, if it has the metric.
    requests: Option<FxHashMap<ObjectName, Resources>>,
    /// Every pod that kube-state-metrics has listed so far.
    listed: FxHashSet<ObjectName>,
    unknown_nodes: BTreeSet<String>,
    unplaced: FxHashSet<ObjectName>,
    unconstrained: FxHashSet<ObjectName>,
    without_requests: FxHashSet<ObjectName>,
}

/// A pod's name without what its controllers added: `web` of `web-5d8f7c9b64-x2x9k` and of `web-0`.
fn base_name(pod: &ObjectName) -> ObjectName {
    fn without(name: &str, lengths: std::ops::RangeInclusive<usize>) -> Option<&str> {
        let (start, end) = name.rsplit_once('-')?;
        let random =
            lengths.contains(&end.len()) && end.chars().all(|c| SUFFIX_ALPHABET.contains(c));
        (random || end.parse::<u64>().is_ok()).then_some(start)
    }
    let owner = without(pod.name(), 5..=5);
    let parent = owner.and_then(|owner| without(owner, 6..=10));
    ObjectName::new(pod.namespace(), parent.or(owner).unwrap_or(pod.name()))
}

impl Inventory {
    pub fn new(present: &Frame, workloads: Vec<Template>) -> Self {
        let mut inventory = Self::default();
        for (spec, _) in &present.nodes {
            inventory
                .present_nodes
                .insert(spec.name.clone(), spec.clone());
            let addresses = spec
                .addresses
                .iter()
                .map(|it| (it.clone(), spec.name.clone()));
            inventory.node_addresses.extend(addresses);
        }
        for template in workloads.into_iter().map(Arc::new) {
            inventory.add_template(template.workload.name.clone(), template);
        }
        for (pod, _) in &present.pods {
            inventory.present_pods.insert(pod.name.clone(), pod.clone());
            if &*pod.template.workload.kind != "Pod" {
                inventory.add_template(base_name(&pod.name), pod.template.clone());
            }
        }
        let rules = inventory.templates.values().map(|template| &template.rules);
        inventory.departed_nodes = DepartedNodes::new(inventory.present_nodes.clone(), rules);
        inventory
    }

    fn add_template(&mut self, base_name: ObjectName, template: Arc<Template>) {
        self.templates
            .insert(template.workload.clone(), template.clone());
        self.templates_by_name.insert(base_name, template);
    }

    pub fn update(&mut self, kube_state: &KubeState) {
        self.read_pods(kube_state);
        let mut departed_nodes = std::mem::take(&mut self.departed_nodes);
        let bindings = self.pod_infos.iter().flat_map(|(pod, info)| {
            let departed = info
                .bindings
                .iter()
                .filter(|(_, node)| self.is_guessed(node));
            departed.filter_map(|(_, node)| Some((&**node, &self.known_template(pod)?.rules)))
        });
        departed_nodes.update(kube_state, bindings);
        self.departed_nodes = departed_nodes;
        for series in &kube_state.addresses {
            let pair = |address, name| series.label(address).zip(series.label(name));
            if let Some((address, name)) =
                pair("internal_ip", "node").or(pair("instance", "nodename"))
                && self.is_node(name)
            {
                self.node_addresses.insert(address.into(), name.into());
            }
        }
    }

    fn read_pods(&mut self, kube_state: &KubeState) {
        self.pod_infos.clear();
        for (series, pod) in by_pod(&kube_state.pods) {
            self.listed.insert(pod.clone());
            let info = self.pod_infos.entry(pod).or_default();
            let owner = series
                .label("created_by_kind")
                .zip(series.label("created_by_name"));
            let owner = owner.filter(|&(kind, _)| kind != "<none>");
            info.owner = owner.map(|(kind, name)| (kind.into(), name.into()));
            let host = series.points().next().zip(series.label("node"));
            info.bindings
                .extend(host.map(|((from, _), node)| (from, node.into())));
            info.bindings.sort();
        }
        self.requests = kube_state.effective_requests();
    }

    pub fn was_listed(&self, pod: &ObjectName) -> bool {
        self.listed.contains(pod)
    }

    /// Whether the node has left the cluster, so that its spec is a reconstruction.
    pub fn is_guessed(&self, node: &str) -> bool {
        !self.present_nodes.contains_key(node)
    }

    pub fn node(&self, name: &str, at: Timestamp) -> Option<Arc<NodeSpec>> {
        let present = self.present_nodes.get(name).cloned();
        present.or_else(|| self.departed_nodes.at(name, at))
    }

    fn is_node(&self, name: &str) -> bool {
        self.present_nodes.contains_key(name) || self.departed_nodes.contains(name)
    }

    /// Finds a node by its name or one of its addresses, with or without a port.
    fn find(&self, label: &str) -> Option<Name> {
        let host = without_port(label);
        [Some(label), host].into_iter().flatten().find_map(|name| {
            let named = self.is_node(name).then(|| name.into());
            named.or_else(|| self.node_addresses.get(name).cloned())
        })
    }

    pub fn node_of(&mut self, series: &Series) -> Option<Name> {
        let found = node_labels(series).find_map(|label| self.find(label));
        if found.is_none() {
            self.unknown_nodes
                .extend(node_labels(series).next().map(String::from));
        }
        found
    }

    /// The node that a pod's series was measured on at that time.
    pub fn node_of_pod(
        &mut self,
        pod: &ObjectName,
        series: &Series,
        at: Timestamp,
    ) -> Option<Name> {
        let bound_at_the_time = || {
            let bindings = &self.pod_infos.get(pod)?.bindings;
            let host = bindings
                .iter()
                .rfind(|(from, _)| *from <= at)
                .or(bindings.first());
            host.map(|(_, node)| &**node)
        };
        let present = || self.present_pods.get(pod).map(|pod| &*pod.node);
        let label = series
            .label("node")
            .or_else(bound_at_the_time)
            .or_else(present);
        let host = label.and_then(|label| self.find(label));
        if host.is_none() {
            self.unplaced.insert(pod.clone());
        }
        host
    }

    fn owner(&self, pod: &ObjectName) -> Option<(&str, &str)> {
        let (kind, name) = self.pod_infos.get(pod)?.owner.as_ref()?;
        Some((kind, name))
    }

    /// kube-state-metrics names only the direct owner.
    fn workload(&self, pod: &ObjectName) -> WorkloadKey {
        let base = base_name(pod);
        let (kind, name) = match self.owner(pod) {
            None | Some(("Node", _)) => ("Pod", pod.name()),
            Some(("ReplicaSet", name)) if name != base.name() => ("Deployment", base.name()),
            Some(("Job", name)) if let Some(parent) = cron_job(name) => ("CronJob", parent),
            Some(owner) => owner,
        };
        WorkloadKey {
            kind: kind.into(),
            name: ObjectName::new(pod.namespace(), name),
        }
    }

    pub fn workload_of(&self, pod: &ObjectName) -> WorkloadKey {
        let known = self.known_template(pod);
        known.map_or_else(|| self.workload(pod), |it| it.workload.clone())
    }

    fn known_template(&self, pod: &ObjectName) -> Option<&Arc<Template>> {
        let present = self.present_pods.get(pod).map(|pod| &pod.template);
        present
            .or_else(|| self.templates.get(&self.workload(pod)))
            .or_else(|| match self.owner(pod) {
                // A ReplicaSet may belong to a kind other than Deployment.
                None | Some(("ReplicaSet", _)) => self.templates_by_name.get(&base_name(pod)),
                Some(_) => None,
            })
    }

    pub fn template(&mut self, pod: &ObjectName) -> (Arc<Template>, Option<Unknown>) {
        let info = self.pod_infos.get(pod);
        let requests = self
            .requests
            .as_ref()
            .and_then(|all| all.get(pod).copied().or(info.map(|_| Resources::default())));
        if let Some(mut template) = self.known_template(pod).cloned() {
            // The spec may have shrunk since, and the metrics leave out overhead and pod-level requests.
            let requests = template.requests.max(requests.unwrap_or_default());
            if requests != template.requests {
                Arc::make_mut(&mut template).requests = requests;
            }
            return (template, None);
        }
        self.unconstrained.insert(pod.clone());
        if requests.is_none() {
            self.without_requests.insert(pod.clone());
        }
        let mut template = Template::new(self.workload(pod), requests.unwrap_or_default());
        template.mobility.scheduler = "default-scheduler".into();
        template.mobility.system_pod = matches!(self.owner(pod), Some(("DaemonSet" | "Node", _)));
        // A pod with unknown requests would seem to fit anywhere, so a replay must not move it.
        template.rules.opaque = requests.is_none();
        let unknown = match requests {
            Some(_) => Unknown::Constraints,
            None => Unknown::Requests,
        };
        (Arc::new(template), Some(unknown))
    }

    pub fn warnings(&self) -> Vec<String> {
        let named: Vec<_> = self.unknown_nodes.iter().take(3).collect();
        let unknown = format!(
            "measured machines, such as {named:?}, are left out: neither the cluster nor kube-state-metrics knows them as nodes"
        );
        let counts = [
            (self.unknown_nodes.len(), &*unknown),
            (
                self.unplaced.len(),
                "pods are left out, because their nodes are unknown",
            ),
            (
                self.unconstrained.len(),
                "pods have no spec and no workload in the cluster, so they are recorded without constraints",
            ),
            (
                self.without_requests.len(),
                "of those have no requests in kube-state-metrics either, so a replay leaves them where they ran",
            ),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        counts
            .map(|(count, what)| format!("{count} {what}"))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_name_has_no_generated_suffix() {
        for (pod, expected) in [
            ("web-5d8f7c9b64-x2x9k", "web"),
            ("db-12", "db"),
            ("node-agent-x2x9k", "node-agent"),
            ("backup-29012340-x2x9k", "backup"),
            ("debug-shell", "debug-shell"),
        ] {
            assert_eq!(base_name(&ObjectName::new("a", pod)).name(), expected);
        }
    }
}
