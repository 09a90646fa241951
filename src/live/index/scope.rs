//! The namespace and pod selectors that decide which pods trimtab acts on.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::convert::selectors;
use crate::cluster::{Catalog, Name, Operator, PodSpec, Selector};
use crate::live::api::names::PLACE;
use crate::live::runtime::setting::Syntax;

/// Every namespace has its own name under this label.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// A selector that the API server would accept.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(try_from = "Unchecked")]
pub struct LabelSelector(Selector);

/// Kubernetes' own type ignores unknown keys, so a typo would select everything.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Unchecked {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Vec<Expression>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: Name,
    operator: SelectorOperator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, Deserialize)]
enum SelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl TryFrom<Unchecked> for LabelSelector {
    type Error = anyhow::Error;

    fn try_from(written: Unchecked) -> Result<Self> {
        let mut selector = selectors::equalities(&written.match_labels);
        for Expression {
            key,
            operator,
            values,
        } in written.match_expressions
        {
            let takes_values = matches!(operator, SelectorOperator::In | SelectorOperator::NotIn);
            ensure!(
                takes_values != values.is_empty(),
                "{key}: In and NotIn need values, and Exists and DoesNotExist take none"
            );
            let operator = selectors::operator(&format!("{operator:?}"), &values);
            selector.0.push((key, operator));
        }
        for (key, operator) in &selector.0 {
            Syntax::LabelKey.check("key", key)?;
            if let Operator::In(values) | Operator::NotIn(values) = operator {
                let syntax = match &**key {
                    NAMESPACE_NAME => Syntax::Namespace,
                    _ => Syntax::LabelValue,
                };
                syntax.check_all(key, values)?;
            }
        }
        Ok(Self(selector))
    }
}

impl LabelSelector {
    pub fn selector(&self) -> Selector {
        self.0.clone()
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
