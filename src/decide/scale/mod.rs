//! Scaling: one agent a service, which each round scales out, scales in or holds.
//!
//! An `agent` follows its service's `demand`, less any `stall`. It plans for the `predictor`'s load plus
//! `headroom`, or for a `daily` rise, and measures its `latency`. `messages` pass along the `graph` of calls,
//! `observation` is what the actor sees, and `guard` has the last word, within the owner's `behavior`.
//! Time is counted in rounds, apart from the time of day and `behavior`.

mod agent;
pub mod behavior;
mod daily;
mod demand;
#[cfg(test)]
pub mod fixture;
pub mod forecast;
pub mod graph;
mod guard;
mod headroom;
mod latency;
mod messages;
pub mod observation;
mod predictor;
mod snapshot;
mod stall;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use super::scorer::ModelError;
use crate::cluster::Timestamp;
pub use agent::Agent;
use behavior::Behavior;
pub use demand::SATURATED;
use forecast::Forecast;
use graph::CallGraph;
pub use guard::Reason;
use messages::Inbox;
use observation::{Features, Leaning, Observation};

/// The length of a round that the shipped actor was trained at.
pub const ROUND: Duration = Duration::from_secs(15);
/// For a service whose owner states none.
pub const DEFAULT_SUCCESS_RATE: f32 = 0.995;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Timestamp,
    /// The time between rounds.
    pub round: Duration,
}

/// A service as it stands at the start of a round.
#[derive(Clone, Debug)]
pub struct Service {
    /// Asked for, whether ready or not.
    pub replicas: u32,
    pub ready: u32,
    pub limits: Limits,
    pub behavior: Option<Arc<Behavior>>,
    /// From a replica's creation until it is ready.
    pub start_up: Duration,
    /// `None` without a fresh sample of its CPU.
    pub reading: Option<Reading>,
    /// A signal that it should have is missing, or is from before its last change.
    pub stale: bool,
    pub rolling_out: bool,
    /// Something else has set its replicas of late.
    pub contested: bool,
    pub paused: bool,
}

/// What the service's owner asks for.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub min: u32,
    pub max: u32,
    pub latency_objective: Option<Duration>,
    /// The share of the load that should arrive while the service meets that objective.
    pub success_rate: f32,
    /// A share of the request, for a service whose memory is spread over its replicas.
    pub memory_target: Option<f32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// The replicas that shared the load.
    pub serving: u32,
    /// Those that are ready as well, but have no sample.
    pub unmeasured: u32,
    /// Mean use by those that have warmed up, as a share of their requests.
    pub cpu: f32,
    pub memory: f32,
    /// Requests that arrive in a second.
    pub rate: Option<f32>,
    /// In seconds, the time spent in callees included.
    pub latency: Option<f32>,
    /// Requests that wait.
    pub queue: Option<f32>,
    /// The share of requests that fail.
    pub errors: Option<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Hold,
    ScaleOut,
    ScaleIn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub replicas: u32,
    pub reason: Reason,
    /// `None` without a reading.
    pub plan: Option<CapacityTarget>,
}

/// What an agent plans for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CapacityTarget {
    /// The latest load, in fully used replicas.
    pub load: f32,
    /// The load that the service should be ready for.
    pub expected_peak: f32,
    /// The CPU use that its share of the latency objective allows at that load.
    pub allowed_utilization: f32,
}

/// The network that all agents share.
pub trait Actor: Send {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError>;

    /// The share of replicas to keep beyond what the success rate needs.
    fn extra_headroom(&self) -> f32 {
        0.0
    }
}

pub enum Policy {
    Forecast(Forecast),
    Learned(Box<dyn Actor>),
}

impl Policy {
    pub fn extra_headroom(&self) -> f32 {
        match self {
            Self::Forecast(_) => 0.0,
            Self::Learned(actor) => actor.extra_headroom(),
        }
    }
}

/// What the agents of a round have in common.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Agents, services and its nodes share their indices. It is `None` for the baseline whose agents
    /// exchange no messages.
    pub graph: Option<&'a CallGraph>,
    pub clock: Clock,
    /// The policy's.
    pub extra_headroom: f32,
}

/// One round: what each agent has seen and heard, and has yet to act on.
pub struct Round<'a> {
    agents: &'a mut [Agent],
    services: &'a [Service],
    context: Context<'a>,
    pub observations: Vec<Observation>,
}

impl<'a> Round<'a> {
    pub fn begin(agents: &'a mut [Agent], services: &'a [Service], context: Context<'a>) -> Self {
        let clock = context.clock;
        for (agent, service) in agents.iter_mut().zip(services) {
            agent.begin_round(service.replicas, context);
        }
        let inboxes = match context.graph {
            Some(graph) => messages::exchange(agents, services, graph, clock),
            None => {
                let alone = CallGraph::unconnected(services.len());
                messages::pass_load_down(agents, services, &alone, clock)
            }
        };
        let observe = |((agent, service), inbox): ((&mut Agent, &Service), &Inbox)| {
            let utilization = agent.utilization_as_wanted(service, clock);
            agent.record_room(inbox.room_at_latest(agent, utilization));
            Observation::new(agent, service, inbox)
        };
        let observations = agents
            .iter_mut()
            .zip(services)
            .zip(&inboxes)
            .map(observe)
            .collect();
        Self {
            agents,
            services,
            context,
            observations,
        }
    }

    /// Fails if the actor does; `Policy::Forecast` never fails.
    pub fn decide(&mut self, policy: &mut Policy) -> Result<Vec<Decision>, ModelError> {
        let actor = match policy {
            Policy::Forecast(forecast) => return Ok(self.by_forecast(forecast)),
            Policy::Learned(actor) => actor,
        };
        let rows: Vec<_> = self.observations.iter().map(|seen| seen.features).collect();
        let leanings = actor.leanings(&rows)?;
        if leanings.len() != rows.len() || !leanings.as_flattened().iter().all(|l| l.is_finite()) {
            return Err(ModelError("the actor's outputs are not finite".into()));
        }
        let actions = self.choose(&leanings);
        Ok(self.carry_out(&actions))
    }

    pub fn choose(&mut self, leanings: &[Leaning]) -> Vec<Action> {
        let choose = |((agent, seen), &leaning): ((&mut Agent, &Observation), _)| {
            agent.choose(observation::chances(seen.priors, leaning), seen.open)
        };
        self.agents
            .iter_mut()
            .zip(&self.observations)
            .zip(leanings)
            .map(choose)
            .collect()
    }

    /// What the shares leave over, or lack, is common to an application. So of the agents that would act on that
    /// alone, only the keenest does, and the others look again in the next round.
    pub fn carry_out(&mut self, actions: &[Action]) -> Vec<Decision> {
        let application = |service| {
            self.context
                .graph
                .map_or(service, |it| it.application(service))
        };
        // A service's own `behavior` may hold it back for good, and the others must not wait for that.
        let bid = |service: usize| {
            let bid = self.observations[service].bid(actions[service]);
            bid.filter(|_| self.services[service].behavior.is_none())
        };
        let mut keenest = vec![None; actions.len()];
        for service in (0..actions.len()).filter(|&service| bid(service).is_some()) {
            let other: &mut Option<usize> = &mut keenest[application(service)];
            if other.is_none_or(|other| bid(other) < bid(service)) {
                *other = Some(service);
            }
        }
        let wish = |(service, seen): (usize, &Observation)| {
            let must_wait =
                bid(service).is_some() && keenest[application(service)] != Some(service);
            seen.replicas_after(if must_wait {
                Action::Hold
            } else {
                actions[service]
            })
        };
        let wishes = self.observations.iter().enumerate().map(wish).collect();
        self.guard(wishes)
    }

    pub fn by_forecast(&mut self, forecast: &Forecast) -> Vec<Decision> {
        let wish = |(agent, service): (&Agent, &Service)| {
            forecast.replicas(&agent.demand, service.replicas)
        };
        self.guard(self.agents.iter().zip(self.services).map(wish).collect())
    }

    fn guard(&mut self, wishes: Vec<u32>) -> Vec<Decision> {
        let decide = |(index, wish): (usize, u32)| {
            let (agent, service) = (&mut self.agents[index], &self.services[index]);
            let (replicas, reason) = guard::apply(agent, service, wish, self.context.clock.now);
            Decision {
                replicas,
                reason,
                plan: service.reading.map(|_| self.observations[index].plan),
            }
        };
        wishes.into_iter().enumerate().map(decide).collect()
    }
}
