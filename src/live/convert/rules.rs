//! Affinities, taints and tolerations.

use k8s_openapi::api::core::v1 as core;

use super::{list, text};
use crate::cluster::{Effect, Name, NodeTerm, Rules, Selector, Taint, Test, Toleration};

pub fn rules(spec: &core::PodSpec) -> Rules {
    let affinity = spec.affinity.as_ref();
    let nodes = affinity.and_then(|affinity| affinity.node_affinity.as_ref());
    let attracted = affinity.and_then(|affinity| affinity.pod_affinity.as_ref());
    let repelled = affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    Rules {
        tolerations: list(&spec.tolerations).iter().map(toleration).collect(),
        preferred_nodes: nodes
            .iter()
            .flat_map(|nodes| list(&nodes.preferred_during_scheduling_ignored_during_execution))
            .map(|term| (term.weight, node_term(&term.preference)))
            .collect(),
        prefers_by_pods: attracted.is_some_and(|pods| {
            !list(&pods.preferred_during_scheduling_ignored_during_execution).is_empty()
        }) || repelled.is_some_and(|pods| {
            !list(&pods.preferred_during_scheduling_ignored_during_execution).is_empty()
        }) || list(&spec.topology_spread_constraints)
            .iter()
            .any(|spread| spread.when_unsatisfiable == "ScheduleAnyway"),
    }
}

pub fn taint(taint: &core::Taint) -> Option<Taint> {
    Some(Taint {
        key: taint.key.as_str().into(),
        value: text(&taint.value).into(),
        effect: effect(&taint.effect)?,
    })
}

fn effect(name: &str) -> Option<Effect> {
    match name {
        "NoSchedule" => Some(Effect::NoSchedule),
        "PreferNoSchedule" => Some(Effect::PreferNoSchedule),
        "NoExecute" => Some(Effect::NoExecute),
        _ => None,
    }
}

fn toleration(toleration: &core::Toleration) -> Toleration {
    Toleration {
        key: Some(text(&toleration.key))
            .filter(|key| !key.is_empty())
            .map(Name::from),
        value: (text(&toleration.operator) != "Exists").then(|| text(&toleration.value).into()),
        effect: effect(text(&toleration.effect)),
    }
}

fn node_term(term: &core::NodeSelectorTerm) -> NodeTerm {
    let keyed = |each: &core::NodeSelectorRequirement| {
        (
            each.key.as_str().into(),
            test(&each.operator, list(&each.values)),
        )
    };
    NodeTerm {
        labels: Selector(list(&term.match_expressions).iter().map(keyed).collect()),
        name: list(&term.match_fields)
            .iter()
            .map(|each| test(&each.operator, list(&each.values)))
            .collect(),
    }
}

fn test(operator: &str, values: &[String]) -> Test {
    let names = || values.iter().map(|value| value.as_str().into()).collect();
    let bound = values.first().and_then(|value| value.parse().ok());
    match (operator, bound) {
        ("In", _) => Test::In(names()),
        ("NotIn", _) => Test::NotIn(names()),
        ("Exists", _) => Test::Exists,
        ("DoesNotExist", _) => Test::DoesNotExist,
        ("Gt", Some(bound)) => Test::Above(bound),
        ("Lt", Some(bound)) => Test::Below(bound),
        _ => Test::Unknown,
    }
}
