//! What the nodes and pods of the past were like. Prometheus has no specs, so the cluster speaks
//! for those that it still has and for their siblings, and kube-state-metrics for the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::{Objects, by_pod, set_amount};
use crate::cluster::{Name, NodeSpec, ObjectName, Resources, Template, Timestamp, WorkloadKey};
use crate::live::sources::prometheus::Series;
use crate::store::recording::{Frame, Placed, Unknown};

/// Of the random parts of the names that Kubernetes makes.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";

/// What kube-state-metrics says of a pod in the present page.
#[derive(Default)]
struct Sighting {
    owner: Option<(Name, Name)>,
    /// Each node, and from when.
    hosts: Vec<(Timestamp, Name)>,
}

#[derive(Default)]
pub struct Inventory {
    present_nodes: FxHashMap<Name, Arc<NodeSpec>>,
    past_nodes: FxHashMap<Name, Arc<NodeSpec>>,
    /// From addresses to names.
    aliases: FxHashMap<Name, Name>,
    present_pods: FxHashMap<ObjectName, Placed>,
    families: FxHashMap<ObjectName, Arc<Template>>,
    sightings: FxHashMap<ObjectName, Sighting>,
    /// In the present page, if it has any.
    requests: Option<FxHashMap<ObjectName, Resources>>,
    /// Every pod that kube-state-metrics has listed so far.
    listed: FxHashSet<ObjectName>,
    unknown_nodes: BTreeSet<String>,
    unplaced: FxHashSet<ObjectName>,
    unconstrained: FxHashSet<ObjectName>,
    without_requests: FxHashSet<ObjectName>,
}

/// A pod's name without what its controllers added: `web` of `web-5d8f7c9b64-x2x9k` and of `web-0`.
fn family(pod: &ObjectName) -> ObjectName {
    fn without(name: &str, lengths: std::ops::RangeInclusive<usize>) -> Option<&str> {
        let (start, end) = name.rsplit_once('-')?;
        let random = lengths.contains(&end.len()) && end.chars().all(|c| ALPHABET.contains(c));
        (random || end.parse::<u64>().is_ok()).then_some(start)
    }
    let owner = without(pod.name(), 5..=5);
    let parent = owner.and_then(|owner| without(owner, 6..=10));
    ObjectName::new(pod.namespace(), parent.or(owner).unwrap_or(pod.name()))
}

impl Inventory {
    pub fn new(present: &Frame) -> Self {
        let mut inventory = Self::default();
        for (spec, _) in &present.nodes {
            inventory
                .present_nodes
                .insert(spec.name.clone(), spec.clone());
            let addresses = spec
                .addresses
                .iter()
                .map(|it| (it.clone(), spec.name.clone()));
            inventory.aliases.extend(addresses);
        }
        for (pod, _) in &present.pods {
            inventory.present_pods.insert(pod.name.clone(), pod.clone());
            if &*pod.template.workload.kind != "Pod" {
                inventory
                    .families
                    .insert(family(&pod.name), pod.template.clone());
            }
        }
        inventory
    }

    pub fn learn(&mut self, objects: &Objects) {
        for series in &objects.allocatable {
            if let (Some(name), Some(amount)) = (series.label("node"), series.amount()) {
                let unsized_node = || Arc::new(NodeSpec::new(name, Resources::default()));
                let spec = Arc::make_mut(
                    self.past_nodes
                        .entry(name.into())
                        .or_insert_with(unsized_node),
                );
                set_amount(&mut spec.allocatable, series, amount);
                if series.label("resource") == Some("pods") {
                    spec.max_pods = amount as u64;
                }
            }
        }
        for series in &objects.aliases {
            let pair = |alias, name| series.label(alias).zip(series.label(name));
            if let Some((alias, name)) =
                pair("internal_ip", "node").or(pair("instance", "nodename"))
                && let Some(node) = self.node(name)
            {
                self.aliases.insert(alias.into(), node.name.clone());
            }
        }
        self.sightings.clear();
        for (series, pod) in by_pod(&objects.pods) {
            self.listed.insert(pod.clone());
            let sighting = self.sightings.entry(pod).or_default();
            let owner = series
                .label("created_by_kind")
                .zip(series.label("created_by_name"));
            let owner = owner.filter(|&(kind, _)| kind != "<none>");
            sighting.owner = owner.map(|(kind, name)| (kind.into(), name.into()));
            let host = series.points().next().zip(series.label("node"));
            sighting
                .hosts
                .extend(host.map(|((from, _), node)| (from, node.into())));
            sighting.hosts.sort();
        }
        self.requests = objects.effective_requests();
    }

    pub fn was_listed(&self, pod: &ObjectName) -> bool {
        self.listed.contains(pod)
    }

    /// Whether only its size is known.
    pub fn is_guessed(&self, node: &str) -> bool {
        !self.present_nodes.contains_key(node)
    }

    pub fn node(&self, name: &str) -> Option<Arc<NodeSpec>> {
        self.present_nodes
            .get(name)
            .or(self.past_nodes.get(name))
            .cloned()
    }

    /// By its name or one of its addresses, with or without a port.
    fn find(&self, label: &str) -> Option<Name> {
        let host = label
            .rsplit_once(':')
            .map(|(host, _)| host.trim_matches(['[', ']']));
        [Some(label), host].into_iter().flatten().find_map(|name| {
            let named = self.node(name).map(|node| node.name.clone());
            named.or_else(|| self.aliases.get(name).cloned())
        })
    }

    pub fn node_of(&mut self, series: &Series) -> Option<Name> {
        let mut labels = ["node", "instance"]
            .into_iter()
            .filter_map(|it| series.label(it));
        let found = labels.clone().find_map(|label| self.find(label));
        if found.is_none() {
            self.unknown_nodes.extend(labels.next().map(String::from));
        }
        found
    }

    /// The node that a pod's series was measured on at that time.
    pub fn host_of(&mut self, pod: &ObjectName, series: &Series, at: Timestamp) -> Option<Name> {
        let sighted = || {
            let hosts = &self.sightings.get(pod)?.hosts;
            let host = hosts
                .iter()
                .rfind(|(from, _)| *from <= at)
                .or(hosts.first());
            host.map(|(_, node)| &**node)
        };
        let present = || self.present_pods.get(pod).map(|pod| &*pod.node);
        let label = series.label("node").or_else(sighted).or_else(present);
        let host = label.and_then(|label| self.find(label));
        if host.is_none() {
            self.unplaced.insert(pod.clone());
        }
        host
    }

    pub fn template(&mut self, pod: &ObjectName) -> (Arc<Template>, Option<Unknown>) {
        let (sighting, family) = (self.sightings.get(pod), family(pod));
        let requests = self.requests.as_ref().and_then(|all| {
            all.get(pod)
                .copied()
                .or(sighting.map(|_| Resources::default()))
        });
        let present = self.present_pods.get(pod).map(|pod| &pod.template);
        if let Some(mut template) = present.or(self.families.get(&family)).cloned() {
            // The spec may have shrunk since, and the metrics leave out overhead and pod-level requests.
            let requests = template.requests.max(requests.unwrap_or_default());
            if requests != template.requests {
                Arc::make_mut(&mut template).requests = requests;
            }
            return (template, None);
        }
        self.unconstrained.insert(pod.clone());
        self.without_requests
            .extend(requests.is_none().then(|| pod.clone()));
        let owner = sighting.and_then(|sighting| sighting.owner.as_ref());
        let (kind, name) = match owner.map(|(kind, name)| (&**kind, &**name)) {
            None | Some(("Node", _)) => ("Pod", pod.name()),
            Some(("ReplicaSet", name)) if name != family.name() => ("Deployment", family.name()),
            Some(("Job", name)) if name != family.name() => ("CronJob", family.name()),
            Some(owner) => owner,
        };
        let workload = WorkloadKey {
            kind: kind.into(),
            name: ObjectName::new(pod.namespace(), name),
        };
        let mut template = Template::new(workload, requests.unwrap_or_default());
        template.mobility.scheduler = "default-scheduler".into();
        template.mobility.system_pod =
            owner.is_some_and(|(kind, _)| matches!(&**kind, "DaemonSet" | "Node"));
        // With requests of zero it would fit anywhere.
        template.rules.opaque = requests.is_none();
        let unknown = requests.map_or(Unknown::Requests, |_| Unknown::Constraints);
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
                "pods have no spec and no sibling in the cluster, so they are recorded without constraints",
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
    fn a_family_is_the_name_that_people_gave() {
        for (pod, expected) in [
            ("web-5d8f7c9b64-x2x9k", "web"),
            ("db-12", "db"),
            ("node-agent-x2x9k", "node-agent"),
            ("backup-29012340-x2x9k", "backup"),
            ("debug-shell", "debug-shell"),
        ] {
            assert_eq!(family(&ObjectName::new("a", pod)).name(), expected);
        }
    }
}
