//! Lets the agents of all services decide together.

use metrics::counter;
use rustc_hash::FxHashMap;

use super::service::ScaledService;
use super::status::ConditionError;
use crate::cluster::ObjectName;
use crate::decide::scale::forecast::Forecast;
use crate::decide::scale::graph::{Call, CallGraph};
use crate::decide::scale::{Clock, Context, Decision, Policy, Round};
use crate::live::runtime::log::RateLimitedLog;

pub fn decide(
    services: &mut [ScaledService],
    policy: &mut Policy,
    clock: Clock,
    log: &mut RateLimitedLog,
) -> Vec<Decision> {
    let graph = call_graph(services);
    let observed: Vec<_> = services
        .iter()
        .map(|service| service.observed.clone())
        .collect();
    let mut agents: Vec<_> = services
        .iter_mut()
        .map(|service| std::mem::take(&mut service.state.agent))
        .collect();
    let context = Context {
        graph: Some(&graph),
        clock,
        extra_headroom: policy.extra_headroom(),
    };
    let mut round = Round::begin(&mut agents, &observed, context);
    let decisions = round.decide(policy).unwrap_or_else(|cause| {
        log.warn(format!(
            "deciding by the forecast, since the scaling model failed: {cause}"
        ));
        counter!("trimtab_scaling_fallbacks_total").increment(1);
        round.by_forecast(&Forecast::default())
    });
    for (service, agent) in services.iter_mut().zip(agents) {
        service.state.agent = agent;
    }
    decisions
}

/// A dependency that is missing, is not accepted or closes a cycle is left out, and reported in
/// its caller's status.
fn call_graph(services: &mut [ScaledService]) -> CallGraph {
    let names: Vec<ObjectName> = services
        .iter()
        .map(|service| service.scaler.name())
        .collect();
    let indices: FxHashMap<_, _> = names.iter().zip(0..).collect();
    let scalers: Vec<_> = services.iter().map(|service| service.scaler).collect();
    let mut calls = Vec::new();
    for (caller, service) in services.iter_mut().enumerate() {
        for name in service.scaler.dependencies() {
            match indices.get(&name) {
                Some(&callee) if scalers[callee].accepts(service.scaler) => {
                    calls.push(Call { caller, callee })
                }
                Some(_) => {
                    let message =
                        format!("{name} does not list this namespace in its callerNamespaces");
                    service.status.dependencies =
                        Some(ConditionError::new("DependencyNotAccepted", message));
                }
                None => {
                    let message = format!("{name} is not a ServiceScaler with a valid target");
                    service.status.dependencies =
                        Some(ConditionError::new("DependencyNotFound", message));
                }
            }
        }
    }
    let (graph, cyclic) = CallGraph::new(services.len(), calls);
    for call in cyclic {
        let message = format!(
            "the dependency on {} closes a cycle, and is ignored",
            names[call.callee]
        );
        services[call.caller].status.dependencies =
            Some(ConditionError::new("DependencyCycle", message));
    }
    graph
}
