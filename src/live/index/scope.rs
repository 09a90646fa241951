//! The namespace and pod selectors that decide which pods trimtab acts on.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::convert::selectors;
use crate::cluster::{Catalog, Name, Operator, PodSpec, Selector};
use crate::live::api::names::PLACE;

/// Kubernetes' own type ignores unknown keys, so a typo would select everything.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: Name,
    operator: SelectorOperator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
enum SelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub fn selector(&self) -> Selector {
        let mut selector = selectors::equalities(&self.match_labels);
        let requirement = |each: &Expression| {
            (
                each.key.clone(),
                selectors::operator(&format!("{:?}", each.operator), &each.values),
            )
        };
        selector
            .0
            .extend(self.match_expressions.iter().map(requirement));
        selector
    }
}

#[derive(Clone, Debug)]
pub struct Scope {
    pub namespaces: Selector,
    pub pods: Selector,
}

impl Scope {
    pub fn new(namespaces: &LabelSelector, pods: &LabelSelector) -> Self {
        let without_opt_outs = |configured: &LabelSelector| {
            let mut selector = configured.selector();
            let not_opted_out = (PLACE.into(), Operator::NotIn(vec!["false".into()]));
            selector.0.push(not_opted_out);
            selector
        };
        Self {
            namespaces: without_opt_outs(namespaces),
            pods: without_opt_outs(pods),
        }
    }

    pub fn covers(&self, catalog: &Catalog, pod: &PodSpec) -> bool {
        self.pods.matches(&pod.template.labels)
            && catalog.namespace_matches(pod.name.namespace(), &self.namespaces)
    }
}
