//! Lets the agents of all services decide together.

use metrics::counter;
use rustc_hash::FxHashMap;

use super::case::Case;
use super::status::Problem;
use crate::cluster::ObjectName;
use crate::decide::scale::forecast::Forecast;
use crate::decide::scale::graph::{Call, CallGraph};
use crate::decide::scale::{Decision, Policy, Round};

pub fn decide(cases: &mut [Case], policy: &mut Policy) -> Vec<Decision> {
    let graph = connect(cases);
    let services: Vec<_> = cases.iter().map(|case| case.service).collect();
    let mut agents: Vec<_> = cases.iter().map(|case| case.memory.agent.clone()).collect();
    let mut round = Round::begin(&mut agents, &services, &graph);
    let decisions = round.decide(policy).unwrap_or_else(|cause| {
        tracing::warn!(%cause, "the scaling model failed; deciding by the forecast");
        counter!("trimtab_scaling_fallbacks_total").increment(1);
        round.by_forecast(&Forecast::default())
    });
    for (case, agent) in cases.iter_mut().zip(agents) {
        case.memory.agent = agent;
    }
    decisions
}

/// A dependency that is missing, is not accepted or closes a cycle is left out, and noted in its caller's findings.
fn connect(cases: &mut [Case]) -> CallGraph {
    let names: Vec<ObjectName> = cases.iter().map(|case| case.scaler.name()).collect();
    let indices: FxHashMap<_, _> = names.iter().zip(0..).collect();
    let scalers: Vec<_> = cases.iter().map(|case| case.scaler).collect();
    let mut calls = Vec::new();
    for (caller, case) in cases.iter_mut().enumerate() {
        for name in case.scaler.dependencies() {
            match indices.get(&name) {
                Some(&callee) if scalers[callee].accepts(case.scaler) => {
                    calls.push(Call { caller, callee })
                }
                Some(_) => {
                    let message =
                        format!("{name} does not list this namespace in its callerNamespaces");
                    case.findings.dependencies =
                        Some(Problem::new("DependencyNotAccepted", message));
                }
                None => {
                    let message = format!("{name} is not a ServiceScaler with a valid target");
                    case.findings.dependencies = Some(Problem::new("DependencyNotFound", message));
                }
            }
        }
    }
    let (graph, cyclic) = CallGraph::new(cases.len(), calls);
    for call in cyclic {
        let message = format!(
            "the dependency on {} closes a cycle, and is ignored",
            names[call.callee]
        );
        cases[call.caller].findings.dependencies = Some(Problem::new("DependencyCycle", message));
    }
    graph
}
