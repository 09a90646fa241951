//! Reconstructs the nodes that have left the cluster.
//!
//! kube-state-metrics has their sizes and taints, but by default none of their labels. Those come from
//! the selectors of the pods that ran there, and from the present nodes that look like the same pool.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::kube_state::{KubeState, set_amount};
use crate::cluster::{
    HOSTNAME_LABEL, Name, NodeSpec, Operator, Resources, Rules, Selector, Taint, Timestamp,
};
use crate::live::sources::prometheus::Series;

const ZONE: &str = "topology.kubernetes.io/zone";
/// The labels and resources that are worth keeping even if nothing in the cluster names them now.
const WELL_KNOWN: [&str; 16] = [
    ZONE,
    "topology.kubernetes.io/region",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "node.kubernetes.io/instance-type",
    "node-role.kubernetes.io/control-plane",
    "karpenter.sh/nodepool",
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/capacityType",
    "cloud.google.com/gke-nodepool",
    "cloud.google.com/gke-spot",
    "kubernetes.azure.com/agentpool",
    "kubernetes.azure.com/scalesetpriority",
    "ephemeral-storage",
    "nvidia.com/gpu",
];

#[derive(Default)]
pub struct DepartedNodes {
    present: FxHashMap<Name, Arc<NodeSpec>>,
    /// The real names of labels and resources, by what kube-state-metrics leaves of them.
    real_names: FxHashMap<String, Name>,
    nodes: FxHashMap<Name, Departed>,
}

struct Departed {
    /// Its taints are only those that it inherits.
    spec: Arc<NodeSpec>,
    /// The labels that are known and not guessed.
    labels: BTreeMap<Name, Name>,
    provider_id: Option<Name>,
    /// Each taint in the current page, with the times at which the node had it.
    taints: Vec<(Taint, BTreeSet<Timestamp>)>,
    /// The number of the current page's steps that list it.
    steps: usize,
}

/// kube-state-metrics replaces punctuation, and splits camel case.
fn letters_of(name: &str) -> String {
    let letters = name.chars().filter(char::is_ascii_alphanumeric);
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

fn node_selectors(rules: &Rules) -> impl Iterator<Item = &Selector> {
    let terms = rules.required_nodes.iter().flatten();
    terms.map(|term| &term.labels).chain([&rules.node_selector])
}

/// Taints of a node's condition or of its removal say nothing about its pool.
fn is_of_pool(taint: &Taint) -> bool {
    !taint.key.starts_with("node.kubernetes.io/") && !taint.marks_leaving()
}

impl DepartedNodes {
    pub fn new<'a>(
        present: FxHashMap<Name, Arc<NodeSpec>>,
        pods: impl Iterator<Item = &'a Rules>,
    ) -> Self {
        let mut names: BTreeSet<Name> = WELL_KNOWN.map(Name::from).into();
        for node in present.values() {
            names.extend(node.labels.iter().map(|(key, _)| key.clone()));
            names.extend(node.extended.iter().map(|(name, _)| name.clone()));
        }
        for rules in pods {
            let requirements = node_selectors(rules).flat_map(|selector| &selector.0);
            names.extend(requirements.map(|(key, _)| key.clone()));
            names.extend(rules.extended.iter().map(|(name, _)| name.clone()));
        }
        Self {
            present,
            real_names: names.into_iter().map(|it| (letters_of(&it), it)).collect(),
            nodes: FxHashMap::default(),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.nodes.contains_key(name)
    }

    pub fn at(&self, name: &str, at: Timestamp) -> Option<Arc<NodeSpec>> {
        let node = self.nodes.get(name)?;
        let mut spec = node.spec.clone();
        for (taint, _) in node.taints.iter().filter(|(_, times)| times.contains(&at)) {
            Arc::make_mut(&mut spec).taints.push(taint.clone());
        }
        Some(spec)
    }

    /// Reads a page. `bindings` has the rules of each of its pods that is known, with the pod's node.
    pub fn update<'a>(
        &mut self,
        page: &KubeState,
        bindings: impl Iterator<Item = (&'a str, &'a Rules)>,
    ) {
        for node in self.nodes.values_mut() {
            (node.taints, node.steps) = (Vec::new(), 0);
        }
        self.read_sizes(page);
        self.read_labels_and_taints(page);
        for (name, rules) in bindings {
            if let Some(node) = self.nodes.get_mut(name) {
                node.add_labels_required_by(rules);
            }
        }
        let has_taints = !page.taints.is_empty();
        for node in self.nodes.values_mut().filter(|node| node.steps > 0) {
            node.join_pool(&self.present, has_taints);
        }
    }

    fn read_sizes(&mut self, page: &KubeState) {
        for series in &page.allocatable {
            let name = series
                .label("node")
                .filter(|&it| !self.present.contains_key(it));
            let (Some(name), Some(amount)) = (name, series.amount()) else {
                continue;
            };
            let node = self
                .nodes
                .entry(name.into())
                .or_insert_with(|| Departed::new(name));
            node.steps = node.steps.max(series.points().count());
            let spec = Arc::make_mut(&mut node.spec);
            set_amount(&mut spec.allocatable, series, amount);
            let resource = series.label("resource").unwrap_or_default();
            if resource == "pods" {
                spec.max_pods = amount as u64;
            } else if !matches!(resource, "cpu" | "memory")
                && let Some(resource) = self.real_names.get(&letters_of(resource))
            {
                spec.extended.retain(|(name, _)| name != resource);
                spec.extended.push((resource.clone(), amount as u64));
                spec.extended.sort();
            }
        }
        for series in &page.reserved {
            if let Some((node, amount)) = node_of(&mut self.nodes, series).zip(series.amount()) {
                set_amount(&mut Arc::make_mut(&mut node.spec).reserved, series, amount);
            }
        }
        // Huge pages are missing from allocatable memory too, but daemons cannot use them.
        for series in &page.allocatable {
            if series
                .label("resource")
                .is_some_and(|it| it.starts_with("hugepages_"))
                && let Some((node, bytes)) = node_of(&mut self.nodes, series).zip(series.amount())
            {
                let reserved = &mut Arc::make_mut(&mut node.spec).reserved.bytes;
                *reserved = reserved.saturating_sub(bytes as u64);
            }
        }
    }

    fn read_labels_and_taints(&mut self, page: &KubeState) {
        for series in &page.labels {
            let labels = series.labels().filter_map(|(name, value)| {
                let key = self
                    .real_names
                    .get(&letters_of(name.strip_prefix("label_")?))?;
                (**key != *HOSTNAME_LABEL).then(|| (key.clone(), value.into()))
            });
            if let Some(node) = node_of(&mut self.nodes, series) {
                node.labels.extend(labels);
            }
        }
        for series in &page.addresses {
            if let Some(node) = node_of(&mut self.nodes, series) {
                node.provider_id = series.label("provider_id").map(Name::from);
            }
        }
        for series in &page.taints {
            if let Some((node, taint)) = node_of(&mut self.nodes, series).zip(taint(series)) {
                let times = series.points().map(|(at, _)| at);
                node.taints.push((taint, times.collect()));
            }
        }
    }
}

fn node_of<'a>(
    nodes: &'a mut FxHashMap<Name, Departed>,
    series: &Series,
) -> Option<&'a mut Departed> {
    nodes.get_mut(series.label("node")?)
}

fn taint(series: &Series) -> Option<Taint> {
    Some(Taint {
        key: series.label("key")?.into(),
        value: series.label("value").unwrap_or_default().into(),
        effect: serde_json::from_value(series.label("effect")?.into()).ok()?,
    })
}

impl Departed {
    fn new(name: &str) -> Self {
        Self {
            spec: Arc::new(NodeSpec::new(name, Resources::default())),
            labels: BTreeMap::new(),
            provider_id: None,
            taints: Vec::new(),
            steps: 0,
        }
    }

    /// Only a requirement without alternatives proves a label.
    fn add_labels_required_by(&mut self, rules: &Rules) {
        let only_term = match rules.required_nodes.as_deref() {
            Some([term]) => Some(&term.labels),
            _ => None,
        };
        let selectors = only_term.into_iter().chain([&rules.node_selector]);
        for (key, operator) in selectors.flat_map(|selector| &selector.0) {
            if let Operator::In(values) = operator
                && let [value] = &values[..]
                && **key != *HOSTNAME_LABEL
            {
                self.labels.entry(key.clone()).or_insert(value.clone());
            }
        }
    }

    /// Takes on what all its siblings have in common. That includes their taints unless `has_taints`
    /// says that Prometheus has those.
    fn join_pool(&mut self, present: &FxHashMap<Name, Arc<NodeSpec>>, has_taints: bool) {
        let siblings = self.siblings(present, has_taints);
        let mut labels = BTreeMap::new();
        let spec = Arc::make_mut(&mut self.spec);
        spec.taints.clear();
        if let [first, others @ ..] = &siblings[..] {
            let shared = first
                .labels
                .iter()
                .filter(|(key, value)| others.iter().all(|it| it.labels.get(key) == Some(value)));
            labels.extend(shared.cloned());
            let shared = first.taints.iter().filter(|taint| {
                !has_taints
                    && is_of_pool(taint)
                    && others.iter().all(|it| it.taints.contains(taint))
            });
            spec.taints.extend(shared.cloned());
            if others.iter().all(|it| it.speed == first.speed) {
                spec.speed = first.speed;
            }
        }
        // Amazon's and Google's provider IDs name the zone.
        let mut zones = present.values().filter_map(|node| node.labels.get(ZONE));
        let provider_id = self.provider_id.as_deref().unwrap_or_default();
        let zone = zones.find(|&zone| provider_id.split('/').any(|part| part == zone));
        labels.extend(zone.map(|zone| (ZONE.into(), zone.into())));
        labels.extend(self.labels.clone());
        labels.insert(HOSTNAME_LABEL.into(), spec.name.clone());
        spec.labels = labels.into_iter().collect();
    }

    /// The present nodes with its known labels and its lasting taints. Among them, it prefers those
    /// that are named alike, and then those of its size.
    fn siblings<'a>(
        &self,
        present: &'a FxHashMap<Name, Arc<NodeSpec>>,
        has_taints: bool,
    ) -> Vec<&'a NodeSpec> {
        let lasting: Vec<_> = self
            .taints
            .iter()
            .filter(|(taint, times)| is_of_pool(taint) && 2 * times.len() > self.steps)
            .map(|(taint, _)| taint)
            .collect();
        let agrees = |node: &&NodeSpec| {
            let taints: Vec<_> = node.taints.iter().filter(|it| is_of_pool(it)).collect();
            let same_taints =
                taints.len() == lasting.len() && taints.iter().all(|it| lasting.contains(it));
            let mut labels = self.labels.iter().filter(|(key, _)| ***key != *ZONE);
            (same_taints || !has_taints)
                && labels.all(|(key, value)| node.labels.get(key) == Some(value))
        };
        let mut siblings: Vec<_> = present.values().map(|it| &**it).filter(agrees).collect();
        let own = &*self.spec;
        let mut prefer = |is_alike: &dyn Fn(&NodeSpec) -> bool| {
            if siblings.iter().any(|node| is_alike(node)) {
                siblings.retain(|node| is_alike(node));
            }
        };
        prefer(&|node| group_name(&node.name).is_some_and(|it| Some(it) == group_name(&own.name)));
        // Machines of one type differ a little in their memory.
        prefer(&|node| {
            let (own, other) = (own.allocatable, node.allocatable);
            own.millicores == other.millicores && own.bytes.abs_diff(other.bytes) < own.bytes / 50
        });
        siblings
    }
}

/// GKE and AKS name a node after its pool, up to the last dash. Amazon names it after its address.
fn group_name(node: &str) -> Option<&str> {
    let (group, _) = node.rsplit_once('-')?;
    (!group.starts_with("ip-")).then_some(group)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cluster::Effect;
    use crate::cluster::fixture::node;

    const POOL: &str = "example.com/nodePool";

    fn series(mut labels: Value, seconds: Range<u32>, value: &str) -> Series {
        labels["node"] = "gke-b-gone".into();
        let values: Vec<_> = seconds.map(|at| (at, value)).collect();
        from_value(json!({"metric": labels, "values": values})).unwrap()
    }

    fn taint_series(key: &str, seconds: Range<u32>) -> Series {
        series(json!({"key": key, "effect": "NoSchedule"}), seconds, "1")
    }

    /// The departed node at each of four steps, beside pools `a` and `b`, and `gpu`, which is tainted.
    fn departed(edit: impl FnOnce(&mut KubeState), pod: &Rules) -> Vec<Arc<NodeSpec>> {
        let present = ["a", "b", "gpu"].map(|pool| {
            let mut spec = node(&format!("gke-{pool}-1"));
            spec.labels = [(POOL, pool), (HOSTNAME_LABEL, &*spec.name)]
                .into_iter()
                .collect();
            spec.taints.extend((pool == "gpu").then(|| Taint {
                key: "gpu".into(),
                value: "".into(),
                effect: Effect::NoSchedule,
            }));
            (spec.name.clone(), Arc::new(spec))
        });
        let mut page = KubeState {
            allocatable: ["cpu", "nvidia_com_gpu"]
                .map(|it| series(json!({"resource": it}), 0..4, "2"))
                .into(),
            taints: vec![taint_series("ToBeDeletedByClusterAutoscaler", 3..4)],
            ..KubeState::default()
        };
        edit(&mut page);
        let mut nodes = DepartedNodes::new(present.into_iter().collect(), [pod].into_iter());
        nodes.update(&page, [("gke-b-gone", pod)].into_iter());
        let at = |second| {
            nodes
                .at("gke-b-gone", Timestamp::from_secs(second))
                .unwrap()
        };
        (0..4).map(at).collect()
    }

    #[test]
    fn a_departed_node_has_its_resources_its_own_hostname_and_the_taints_of_each_step() {
        let steps = departed(
            |page| page.taints.push(taint_series("starting", 0..1)),
            &Rules::default(),
        );
        let taints: Vec<_> = steps.iter().map(|node| node.taints.len()).collect();
        assert_eq!(taints, [1, 0, 0, 1]);
        assert_eq!(steps[0].extended, [("nvidia.com/gpu".into(), 2)]);
        assert_eq!(steps[0].labels.get(HOSTNAME_LABEL), Some("gke-b-gone"));
        assert_eq!(steps[0].labels.get(POOL), Some("b"));
    }

    #[test]
    fn its_pool_follows_from_exported_labels_or_its_pods_or_its_taints() {
        let pool = |steps: Vec<Arc<NodeSpec>>| steps[0].labels.get(POOL).unwrap().to_owned();
        let selecting = |pool: &str| Rules {
            node_selector: Selector(vec![(POOL.into(), Operator::In(vec![pool.into()]))]),
            ..Rules::default()
        };
        let exported = |page: &mut KubeState| {
            page.labels = vec![series(
                json!({"label_example_com_node_pool": "a"}),
                0..4,
                "1",
            )];
        };
        assert_eq!(pool(departed(exported, &selecting("b"))), "a");
        assert_eq!(
            pool(departed(|_| (), &selecting("scaled-to-zero"))),
            "scaled-to-zero"
        );
        let tainted = |page: &mut KubeState| page.taints.push(taint_series("gpu", 0..4));
        assert_eq!(pool(departed(tainted, &Rules::default())), "gpu");

        let without_the_metric = departed(|page| page.taints.clear(), &selecting("gpu"));
        assert_eq!(&*without_the_metric[0].taints[0].key, "gpu");
    }
}
