//! What agents tell their callers and callees.
//!
//! Going down, a caller tells how much load it is holding back. Going up, a callee tells what it
//! costs to speed up the calls beneath it. Going down again, each takes its share of the latency
//! objective and hands on the rest. A service that keeps `load` replicas busy needs
//! `load × unloaded / extra` more of them to add only `extra` to its unloaded latency. The sum along a
//! path is least when each takes extra in proportion to √(load × unloaded), which is its stake.
//!
//! Replicas are whole, so no service is exactly at its share. Each also hears the latency of the rest of its
//! slowest path, and may use what the others leave.

use super::demand::{MAX_OVERLOAD, SATURATED};
use super::graph::CallGraph;
use super::latency::{DEFAULT_SLOWDOWN, Delay, LatencyCurve};
use super::{Agent, Clock, Service};

/// Whatever the objective, the expected peak is planned within these shares of the requested CPU.
const MIN_UTILIZATION: f32 = 1.0 / 3.0;
const MAX_UTILIZATION: f32 = 0.9;
/// A service gives up at most this part of its share to the others on its path, which may be unable to grow.
const MAX_CONCESSION: f32 = 0.03;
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
    /// Its part of the slack of the calls that it serves.
    pub share: f32,
    /// At the expected peak and at the latest load. They are `None` if its latency is not measured.
    at_peak: Option<Path>,
    at_latest: Option<Path>,
}

/// The slowest path through a service, without the service itself.
#[derive(Clone, Copy, Debug)]
struct Path {
    objective: f32,
    delay: Delay,
}

/// From a callee to its callers, about the slowest path from it down. Times are in seconds.
#[derive(Clone, Copy, Default)]
struct Report {
    unloaded: f32,
    default_objective: f32,
    stake: f32,
    at_peak: Delay,
    at_latest: Delay,
}

/// From a caller to its callees.
#[derive(Clone, Copy)]
struct Allowance {
    /// The seconds that the shares leave to them.
    planned: f32,
    /// The caller's whole slack, for comparison.
    slack: f32,
    /// The path down to them.
    at_peak: Path,
    at_latest: Path,
}

impl Inbox {
    /// The multiple of the expected peak that its path could serve in time, with the service at `utilization`.
    pub fn room_at_peak(&self, agent: &Agent, utilization: f32) -> f32 {
        self.room(self.at_peak.zip(agent.curve), utilization, MAX_UTILIZATION)
    }

    /// The same for the latest load, by the latency that was measured.
    pub fn room_at_latest(&self, agent: &Agent, utilization: f32) -> f32 {
        let Some(curve) = agent.curve else {
            return self.room(None, utilization, SATURATED);
        };
        let measured = curve.times(agent.latency_residual);
        let share = curve.at(self.allowed_utilization).seconds;
        let as_measured = Self {
            allowed_utilization: within_reason(measured.utilization_at(share)),
            ..*self
        };
        as_measured.room(self.at_latest.zip(Some(measured)), utilization, SATURATED)
    }

    /// What the others on its paths leave to it, at the replicas that they have.
    pub fn affordable_utilization(&self, agent: &Agent) -> f32 {
        let left =
            |(path, curve): (Path, LatencyCurve)| within_reason(curve.utilization_at(path.left()));
        (self.at_peak.zip(agent.curve)).map_or(self.allowed_utilization, left)
    }

    fn room(&self, path: Option<(Path, LatencyCurve)>, utilization: f32, fullest: f32) -> f32 {
        let utilization = utilization.max(f32::MIN_POSITIVE);
        let limit = path.map_or(self.allowed_utilization, |(path, curve)| {
            let room = (path.delay + curve.at(utilization)).room(path.objective);
            let least = ((1.0 - MAX_CONCESSION) * self.allowed_utilization).max(MIN_UTILIZATION);
            (room * utilization.min(SATURATED)).max(least).min(fullest)
        });
        limit / utilization
    }
}

impl Path {
    fn left(self) -> f32 {
        self.objective - self.delay.seconds
    }

    fn tighter(self, other: Self) -> Self {
        if self.left() <= other.left() {
            self
        } else {
            other
        }
    }

    fn with(self, delay: Delay) -> Self {
        Self {
            delay: self.delay + delay,
            ..self
        }
    }
}

/// Also records each reading in its agent, as load that callers hold back is part of it.
pub fn exchange(
    agents: &mut [Agent],
    services: &[Service],
    graph: &CallGraph,
    clock: Clock,
) -> Vec<Inbox> {
    let mut inboxes = pass_load_down(agents, services, graph, clock);
    let own = agents.iter().zip(services);
    let own: Vec<_> = own.map(|it| own_report(it.0, it.1, clock)).collect();
    let below = pass_costs_up(&own, graph);
    share_objectives(agents, services, graph, &own, &below, &mut inboxes);
    inboxes
}

pub fn pass_load_down(
    agents: &mut [Agent],
    services: &[Service],
    graph: &CallGraph,
    clock: Clock,
) -> Vec<Inbox> {
    let silence = Inbox {
        held_back: 1.0,
        trend: 1.0,
        pressure: 0.0,
        allowed_utilization: 1.0 - 1.0 / DEFAULT_SLOWDOWN,
        share: 1.0,
        at_peak: None,
        at_latest: None,
    };
    let mut inboxes = vec![silence; services.len()];
    let mut sent = inboxes.clone();
    let latency_of = |service: usize| services[service].reading?.latency;
    for index in graph.callers_first() {
        let (agent, service) = (&mut agents[index], &services[index]);
        let heard = || graph.callers(index).map(|caller| &sent[caller]);
        // One caller of several may be a small part of the load, so all must be behind.
        let held_back = heard().map(|from| from.held_back).reduce(f32::min);
        let trend = heard().map(|from| from.trend).reduce(f32::max);
        let own_pressure = latency_of(index)
            .zip(service.limits.latency_objective)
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
        if let Some(reading) = &service.reading {
            let is_late = inbox.pressure > 1.0;
            let offered = agent.demand.offered(reading, is_late);
            agent.record_load(inbox.held_back * offered, reading.serving, service, clock);

            let in_callees = graph.callees(index).filter_map(latency_of);
            let in_callees = in_callees.fold(0.0, f32::max);
            let own = |whole: f32| {
                let (own, least) = (whole - in_callees, MIN_OWN_SHARE * whole);
                // Beside a callee that is overloaded, its own part cannot be told.
                (own > least || !is_late).then_some(own.max(least))
            };
            agent.record_latency(reading, reading.latency.and_then(own));

            let demand = &mut agent.demand;
            let (load, busy) = (demand.latest, reading.busy());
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
                    let coming = load.min(busy.max(service.limits.max as f32));
                    message.held_back = (coming.max(relayed.min(load)) / relayed).min(MAX_OVERLOAD);
                }
            }
        }
        inbox.trend = trend.unwrap_or(message.trend);
        sent[index] = message;
    }
    inboxes
}

/// Returns what each service hears from its callees. One whose latency is not measured reports nothing,
/// and is part of its callers' own time.
fn pass_costs_up(own: &[Option<Report>], graph: &CallGraph) -> Vec<Report> {
    let mut heard = vec![Report::default(); own.len()];
    for index in graph.callers_first().rev() {
        let mut below = Report::default();
        for callee in graph.callees(index) {
            let Some(report) = own[callee].map(|own| own.and(heard[callee])) else {
                continue;
            };
            below.unloaded = below.unloaded.max(report.unloaded);
            below.default_objective = below.default_objective.max(report.default_objective);
            below.at_peak = below.at_peak.slower(report.at_peak);
            below.at_latest = below.at_latest.slower(report.at_latest);
            // Callees wait side by side, so their costs add, and not their stakes.
            below.stake += report.stake.powi(2) / graph.callers(callee).len() as f32;
        }
        below.stake = below.stake.sqrt();
        heard[index] = below;
    }
    heard
}

fn share_objectives(
    agents: &[Agent],
    services: &[Service],
    graph: &CallGraph,
    own: &[Option<Report>],
    below: &[Report],
    inboxes: &mut [Inbox],
) {
    let mut handed_on: Vec<Option<Allowance>> = vec![None; services.len()];
    for index in graph.callers_first() {
        let Some((own, curve)) = own[index].zip(agents[index].curve) else {
            continue;
        };
        let (below, whole) = (below[index], own.and(below[index]));
        let of_objective = |objective: f32| {
            let delay = Delay::default();
            Allowance {
                planned: objective,
                slack: objective - whole.unloaded,
                at_peak: Path { objective, delay },
                at_latest: Path { objective, delay },
            }
        };
        let objective = services[index].limits.latency_objective;
        let allowance = graph
            .callers(index)
            .filter_map(|caller| handed_on[caller])
            .chain(objective.map(|objective| of_objective(objective.as_secs_f32())))
            .reduce(|a, b| Allowance {
                at_peak: a.at_peak.tighter(b.at_peak),
                at_latest: a.at_latest.tighter(b.at_latest),
                ..if a.planned <= b.planned { a } else { b }
            })
            .unwrap_or(of_objective(whole.default_objective));

        let extra = (allowance.planned - whole.unloaded) * own.stake / whole.stake;
        let allowed = within_reason(curve.utilization_at(own.unloaded + extra));
        let inbox = &mut inboxes[index];
        inbox.allowed_utilization = allowed;
        inbox.at_peak = Some(allowance.at_peak.with(below.at_peak));
        inbox.at_latest = Some(allowance.at_latest.with(below.at_latest));
        if allowance.slack > 0.0 {
            inbox.share = (extra / allowance.slack).clamp(0.0, 1.0);
        }
        handed_on[index] = Some(Allowance {
            planned: allowance.planned - curve.at(allowed).seconds,
            at_peak: allowance.at_peak.with(own.at_peak),
            at_latest: allowance.at_latest.with(own.at_latest),
            ..allowance
        });
    }
}

impl Report {
    /// This service, and then the path beneath it.
    fn and(self, below: Self) -> Self {
        Self {
            unloaded: self.unloaded + below.unloaded,
            default_objective: self.default_objective + below.default_objective,
            stake: self.stake + below.stake,
            at_peak: self.at_peak + below.at_peak,
            at_latest: self.at_latest + below.at_latest,
        }
    }
}

fn own_report(agent: &Agent, service: &Service, clock: Clock) -> Option<Report> {
    let curve = agent.curve.filter(|_| agent.peak > 0.0)?;
    let measured = curve.times(agent.latency_residual);
    let unloaded = curve.unloaded();
    Some(Report {
        unloaded,
        default_objective: curve.default_objective(),
        // A steeper curve gains as much from a replica as a slower service does.
        stake: (agent.peak * unloaded).sqrt() * curve.steepness(),
        at_peak: curve.at(agent.peak / service.replicas.max(1) as f32),
        at_latest: measured.at(agent.utilization_as_wanted(service, clock)),
    })
}

fn within_reason(utilization: f32) -> f32 {
    utilization.clamp(MIN_UTILIZATION, MAX_UTILIZATION)
}
