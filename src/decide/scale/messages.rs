//! What agents tell their callers and callees.
//!
//! Going down, a caller tells how much load it is holding back. Going up, a callee tells what it
//! costs to speed up the calls beneath it. Going down again, each takes its share of the latency
//! objective and hands on the rest. A service that keeps `load` replicas busy needs
//! `load × unloaded / extra` more of them to add only `extra` to its unloaded latency. The sum along a
//! path is least when each takes extra in proportion to √(load × unloaded), which is its stake.

use super::demand::MAX_OVERLOAD;
use super::graph::CallGraph;
use super::{Agent, Service};
use crate::decide::objective::slowdown;

/// The objective of a service that has none, as a multiple of its unloaded latency.
const DEFAULT_SLOWDOWN: f32 = 4.0;
/// Whatever the objective, the expected peak is planned at 33% to 93% of the requested CPU.
const SLOWDOWNS: (f32, f32) = (1.5, 14.0);
/// A caller that has not caught up by then is not growing, and its load is not coming.
const ROUNDS_TO_CATCH_UP: u32 = 40;
/// A caller's and a callee's percentiles do not subtract exactly.
const MIN_OWN_SHARE: f32 = 0.02;

/// What an agent has learned from its neighbours in one round.
#[derive(Clone, Copy, Debug)]
pub struct Inbox {
    /// The load that would reach it if its callers kept up, over the load that does.
    pub held_back: f32,
    /// Its callers' latest load over their mean; its own if it has no callers.
    pub trend: f32,
    /// The highest latency over objective, among itself and all that wait for it.
    pub pressure: f32,
    /// What its share of the objective allows at the expected peak.
    pub allowed_utilization: f32,
    /// What the others on its paths leave to it, at the replicas that they have.
    pub affordable_utilization: f32,
    /// Its part of the slack of the calls that it serves.
    pub share: f32,
}

/// From a callee to its callers. Times are of the slowest path from it down, in seconds.
#[derive(Clone, Copy, Default)]
struct Report {
    unloaded: f32,
    at_peak: f32,
    stake: f32,
}

/// From a caller to its callees: the time that is left to them, in seconds.
#[derive(Clone, Copy)]
struct Allowance {
    planned: f32,
    at_peak: f32,
    /// The caller's whole slack, for comparison.
    slack: f32,
}

/// Also records each reading in its agent, as load that callers hold back is part of it.
pub fn exchange(agents: &mut [Agent], services: &[Service], graph: &CallGraph) -> Vec<Inbox> {
    let mut inboxes = pass_load_down(agents, services, graph);
    let reports = pass_costs_up(agents, services, graph);
    share_objectives(agents, services, graph, &reports, &mut inboxes);
    inboxes
}

pub fn pass_load_down(agents: &mut [Agent], services: &[Service], graph: &CallGraph) -> Vec<Inbox> {
    let silence = Inbox {
        held_back: 1.0,
        trend: 1.0,
        pressure: 0.0,
        allowed_utilization: utilization_at(DEFAULT_SLOWDOWN),
        affordable_utilization: utilization_at(DEFAULT_SLOWDOWN),
        share: 1.0,
    };
    let mut inboxes = vec![silence; services.len()];
    let mut sent = inboxes.clone();
    let latency_of = |service: usize| services[service].reading?.latency;
    for index in graph.callers_first() {
        let heard = || graph.callers(index).map(|caller| &sent[caller]);
        // One caller of several may be a small part of the load, so all must be behind.
        let held_back = heard().map(|from| from.held_back).reduce(f32::min);
        let trend = heard().map(|from| from.trend).reduce(f32::max);
        let own_pressure = latency_of(index)
            .zip(services[index].limits.latency_objective)
            .map_or(0.0, |(latency, objective)| {
                latency / objective.as_secs_f32()
            });
        let inbox = &mut inboxes[index];
        inbox.pressure = heard().fold(own_pressure, |most, from| most.max(from.pressure));
        inbox.held_back = held_back.unwrap_or(1.0);

        let mut message = Inbox {
            pressure: inbox.pressure,
            ..silence
        };
        if let Some(reading) = &services[index].reading {
            let demand = &mut agents[index].demand;
            let in_callees = graph.callees(index).filter_map(latency_of);
            let in_callees = in_callees.fold(0.0, f32::max);
            let own = |whole: f32| (whole - in_callees).max(MIN_OWN_SHARE * whole);
            demand.note_own_latency(reading, reading.latency.map(own));
            let load = inbox.held_back * demand.offered(reading);
            demand.record(load);
            let busy = reading.busy();
            demand.rounds_behind = if load > busy {
                demand.rounds_behind.saturating_add(1)
            } else {
                0
            };
            if busy > 0.0 {
                message.trend = load / demand.means[1].max(f32::MIN_POSITIVE);
                if demand.rounds_behind <= ROUNDS_TO_CATCH_UP {
                    // Replicas that have no sample yet already pass their part on.
                    let relayed = load.min(busy + reading.unmeasured as f32).max(busy);
                    let coming = load.min(busy.max(services[index].limits.max as f32));
                    message.held_back = (coming.max(relayed.min(load)) / relayed).min(MAX_OVERLOAD);
                }
            }
        }
        inbox.trend = trend.unwrap_or(message.trend);
        sent[index] = message;
    }
    inboxes
}

/// A service whose latency is not measured reports nothing, and is part of its callers' own time.
fn pass_costs_up(agents: &[Agent], services: &[Service], graph: &CallGraph) -> Vec<Report> {
    let mut reports = vec![Report::default(); services.len()];
    for index in graph.callers_first().rev() {
        let Some(own) = own_report(&agents[index], &services[index]) else {
            continue;
        };
        let mut below = Report::default();
        for callee in graph.callees(index) {
            below.unloaded = below.unloaded.max(reports[callee].unloaded);
            below.at_peak = below.at_peak.max(reports[callee].at_peak);
            // Callees wait side by side, so their costs add, and not their stakes.
            below.stake += reports[callee].stake.powi(2) / graph.callers(callee).len() as f32;
        }
        reports[index] = Report {
            unloaded: own.unloaded + below.unloaded,
            at_peak: own.at_peak + below.at_peak,
            stake: own.stake + below.stake.sqrt(),
        };
    }
    reports
}

fn share_objectives(
    agents: &[Agent],
    services: &[Service],
    graph: &CallGraph,
    reports: &[Report],
    inboxes: &mut [Inbox],
) {
    let mut handed_on: Vec<Option<Allowance>> = vec![None; services.len()];
    for index in graph.callers_first() {
        let Some(own) = own_report(&agents[index], &services[index]) else {
            continue;
        };
        let whole = reports[index];
        let of_objective = |seconds: f32| Allowance {
            planned: seconds,
            at_peak: seconds,
            slack: seconds - whole.unloaded,
        };
        let objective = services[index].limits.latency_objective;
        let allowance = graph
            .callers(index)
            .filter_map(|caller| handed_on[caller])
            .chain(objective.map(|objective| of_objective(objective.as_secs_f32())))
            .reduce(|a, b| Allowance {
                at_peak: a.at_peak.min(b.at_peak),
                ..if a.planned <= b.planned { a } else { b }
            })
            .unwrap_or(of_objective(DEFAULT_SLOWDOWN * whole.unloaded));

        let within_reason = |seconds: f32| (seconds / own.unloaded).clamp(SLOWDOWNS.0, SLOWDOWNS.1);
        let extra = (allowance.planned - whole.unloaded) * own.stake / whole.stake;
        let allowed = within_reason(own.unloaded + extra);
        let affordable = within_reason(allowance.at_peak - (whole.at_peak - own.at_peak));
        let inbox = &mut inboxes[index];
        inbox.allowed_utilization = utilization_at(allowed);
        inbox.affordable_utilization = utilization_at(affordable);
        if allowance.slack > 0.0 {
            inbox.share = (extra / allowance.slack).clamp(0.0, 1.0);
        }
        handed_on[index] = Some(Allowance {
            planned: allowance.planned - allowed * own.unloaded,
            at_peak: allowance.at_peak - own.at_peak,
            ..allowance
        });
    }
}

fn own_report(agent: &Agent, service: &Service) -> Option<Report> {
    let (unloaded, peak) = (agent.demand.unloaded_latency?, agent.demand.expected_peak());
    Some(Report {
        unloaded,
        at_peak: unloaded * slowdown(peak / service.replicas.max(1) as f32),
        stake: (peak * unloaded).sqrt(),
    })
}

fn utilization_at(slowdown: f32) -> f32 {
    1.0 - 1.0 / slowdown
}
