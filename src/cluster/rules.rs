//! What a pod's spec says about where it wants to run.
//!
//! Recordings hold these types as serde writes them, so a rename here changes their format.

use serde::{Deserialize, Serialize};

use super::{Name, NodeSpec, ObjectName, Operator, Selector};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    pub tolerations: Vec<Toleration>,
    pub node_selector: Selector,
    /// Required node affinity: one of these must match.
    pub required_nodes: Option<Vec<NodeTerm>>,
    /// Preferred node affinity, with each term's weight.
    pub preferred_nodes: Vec<(i32, NodeTerm)>,
    /// Required pod affinity.
    #[serde(rename = "near")]
    pub pod_affinity: Vec<PodTerm>,
    /// Required pod anti-affinity.
    #[serde(rename = "apart")]
    pub pod_anti_affinity: Vec<PodTerm>,
    /// Preferred pod affinity, and anti-affinity with its weight negated.
    pub preferred_pods: Vec<(i32, PodTerm)>,
    pub spreads: Vec<Spread>,
    pub host_ports: Vec<HostPort>,
    /// Requests other than CPU and memory.
    pub extended: Vec<(Name, u64)>,
    #[serde(rename = "claims")]
    pub pvcs: Vec<ObjectName>,
    /// It has a need that trimtab cannot check, such as a device claim or an inline disk.
    pub opaque: bool,
}

/// A PodAffinityTerm: a set of pods and a topology key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodTerm {
    /// `None` matches no pod.
    pub labels: Option<Selector>,
    pub namespaces: Vec<Name>,
    /// Selects further namespaces.
    pub namespace_labels: Option<Selector>,
    pub topology_key: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spread {
    pub pods: PodTerm,
    pub max_skew: u32,
    pub min_domains: usize,
    /// `DoNotSchedule`, as against `ScheduleAnyway`.
    pub required: bool,
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct HostPort {
    /// `None` is every address.
    pub address: Option<Name>,
    pub protocol: Name,
    pub port: i32,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let overlap =
            self.address.is_none() || other.address.is_none() || self.address == other.address;
        overlap && self.port == other.port && self.protocol == other.protocol
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub labels: Selector,
    /// The `matchFields` requirements on the node's name.
    pub name: Vec<Operator>,
}

impl NodeTerm {
    /// As in Kubernetes, an empty term matches no node.
    pub fn matches(&self, node: &NodeSpec) -> bool {
        let empty = self.labels.0.is_empty() && self.name.is_empty();
        !empty
            && self.labels.matches(&node.labels)
            && self.name.iter().all(|test| test.passes(Some(&node.name)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Effect,
}

/// A field that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<Effect>,
}

impl Rules {
    /// Whether it has soft constraints about other pods, which are too costly to evaluate for every request.
    pub fn prefers_by_pods(&self) -> bool {
        !self.preferred_pods.is_empty() || self.spreads.iter().any(|spread| !spread.required)
    }

    /// Whether it picks nodes by name, as a DaemonSet's pod does.
    pub fn names_nodes(&self) -> bool {
        let mut terms = self.required_nodes.iter().flatten();
        self.tests_label("kubernetes.io/hostname") || terms.any(|term| !term.name.is_empty())
    }

    /// About how many comparisons it takes to tell whether it may run on a node.
    pub(super) fn node_tests(&self) -> usize {
        let terms = || self.required_nodes.iter().flatten();
        let selectors = terms()
            .map(|term| &term.labels)
            .chain([&self.node_selector]);
        let operators = selectors.flat_map(|it| it.0.iter().map(|(_, operator)| operator));
        let values = |operator: &Operator| match operator {
            Operator::In(values) | Operator::NotIn(values) => values.len().max(1),
            _ => 1,
        };
        let operators = operators.chain(terms().flat_map(|term| &term.name));
        operators.map(values).sum::<usize>() + terms().count() + self.tolerations.len()
    }

    /// Whether its node selector or required affinity looks at a label.
    pub(super) fn tests_label(&self, key: &str) -> bool {
        let mut terms = self.required_nodes.iter().flatten();
        self.node_selector.has_key(key) || terms.any(|term| term.labels.has_key(key))
    }

    /// Whether the pod could run on the node if no other pod were there.
    pub fn admits(&self, node: &NodeSpec) -> bool {
        let is_offered = |(resource, wanted): &(Name, u64)| {
            let mut offered = node.extended.iter();
            *wanted == 0 || offered.any(|(name, amount)| name == resource && amount >= wanted)
        };
        self.selects(node)
            && self.may_run_despite_taints(node)
            && self.extended.iter().all(is_offered)
    }

    pub fn selects(&self, node: &NodeSpec) -> bool {
        self.node_selector.matches(&node.labels)
            && self
                .required_nodes
                .as_ref()
                .is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }

    pub fn may_run_despite_taints(&self, node: &NodeSpec) -> bool {
        node.taints
            .iter()
            .all(|taint| taint.effect == Effect::PreferNoSchedule || self.tolerates(taint))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            toleration.key.as_ref().is_none_or(|key| *key == taint.key)
                && toleration
                    .value
                    .as_ref()
                    .is_none_or(|value| *value == taint.value)
                && toleration
                    .effect
                    .is_none_or(|effect| effect == taint.effect)
        })
    }
}
