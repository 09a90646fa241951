//! Label selectors and node selector terms.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::cluster::{NodeTerm, Operator, Selector};
use crate::live::runtime::object::list;

pub fn equalities(labels: &Option<BTreeMap<String, String>>) -> Selector {
    Selector(
        labels
            .iter()
            .flatten()
            .map(|(key, value)| {
                (
                    key.as_str().into(),
                    Operator::In(vec![value.as_str().into()]),
                )
            })
            .collect(),
    )
}

pub fn label_selector(selector: &LabelSelector) -> Selector {
    let mut requirements = equalities(&selector.match_labels);
    let expressions = list(&selector.match_expressions).iter();
    requirements.0.extend(expressions.map(|each| {
        (
            each.key.as_str().into(),
            operator(&each.operator, list(&each.values)),
        )
    }));
    requirements
}

pub fn node_term(term: &NodeSelectorTerm) -> NodeTerm {
    let requirement = |each: &NodeSelectorRequirement| {
        (
            each.key.as_str().into(),
            operator(&each.operator, list(&each.values)),
        )
    };
    NodeTerm {
        labels: Selector(
            list(&term.match_expressions)
                .iter()
                .map(requirement)
                .collect(),
        ),
        name: list(&term.match_fields)
            .iter()
            .map(|each| operator(&each.operator, list(&each.values)))
            .collect(),
    }
}

pub fn operator(name: &str, values: &[String]) -> Operator {
    let names = || values.iter().map(|value| value.as_str().into()).collect();
    let bound = values.first().and_then(|value| value.parse().ok());
    match (name, bound) {
        ("In", _) => Operator::In(names()),
        ("NotIn", _) => Operator::NotIn(names()),
        ("Exists", _) => Operator::Exists,
        ("DoesNotExist", _) => Operator::DoesNotExist,
        ("Gt", Some(bound)) => Operator::Gt(bound),
        ("Lt", Some(bound)) => Operator::Lt(bound),
        _ => Operator::Unknown,
    }
}
