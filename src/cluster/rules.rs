//! What a pod's spec says about where it wants to run.

use super::{Name, NodeSpec, Selector, Test};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub tolerations: Vec<Toleration>,
    /// Preferred node affinity, with each term's weight.
    pub preferred_nodes: Vec<(i32, NodeTerm)>,
    /// Whether it has preferred pod affinity or anti-affinity, or soft spreading of its own.
    pub prefers_by_pods: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeTerm {
    pub labels: Selector,
    /// Tests on the node's name.
    pub name: Vec<Test>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Effect,
}

/// A field that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<Effect>,
}

impl Rules {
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
