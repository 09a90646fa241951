//! Scaling: one agent a service, which each round scales out, scales in or holds.
//!
//! `demand` follows a service's load, `messages` pass along the `graph` of calls, `observation` is
//! what the actor sees, and `guard` has the last word. Time is counted in rounds.

mod demand;
pub mod forecast;
pub mod graph;
mod guard;
mod messages;
pub mod observation;
#[cfg(test)]
mod tests;

use std::time::Duration;

use super::scorer::ModelError;
use demand::Demand;
use forecast::Forecast;
use graph::CallGraph;
pub use guard::Reason;
use messages::Inbox;
use observation::{Features, Leaning, Observation};

/// The length of a round that the shipped actor was trained at.
pub const ROUND: Duration = Duration::from_secs(15);
/// From one round to the next, so that the chances of an hour ago fade.
const URGE_KEPT: f32 = 1.0 - 1.0 / 240.0;

/// A service as it stands at the start of a round.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// Asked for, whether ready or not.
    pub replicas: u32,
    pub ready: u32,
    pub limits: Limits,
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
    /// The load that the service should be ready for, in fully used replicas.
    pub expected_peak: f32,
    /// The CPU use that its share of the latency objective allows at that load.
    pub allowed_utilization: f32,
}

/// The network that all agents share.
pub trait Actor: Send {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError>;
}

pub enum Policy {
    Forecast(Forecast),
    Learned(Box<dyn Actor>),
}

/// What one service's agent remembers.
#[derive(Clone, Debug, Default)]
pub struct Agent {
    demand: Demand,
    /// The replicas of the round before, by which it notices a change, whoever made it.
    replicas: Option<u32>,
    rounds_unchanged: u32,
    last_change_was_out: bool,
    /// The chances of scaling out, and in, that have added up since the last change.
    urges: [f32; 2],
}

impl Agent {
    fn note_replicas(&mut self, replicas: u32) {
        self.rounds_unchanged = self.rounds_unchanged.saturating_add(1);
        if let Some(before) = self.replicas.replace(replicas)
            && before != replicas
        {
            self.rounds_unchanged = 0;
            self.last_change_was_out = replicas > before;
            self.urges = [0.0; 2];
        }
    }

    /// The actor was trained to draw its actions. This acts once such draws would on average have
    /// acted, which keeps the trained pace and leaves nothing to chance.
    fn choose(&mut self, [_, outward, inward]: [f32; 3], open: [bool; 2]) -> Action {
        let due = [(0, outward), (1, inward)].map(|(way, chance)| {
            let urge = &mut self.urges[way];
            *urge = if open[way] {
                (*urge * URGE_KEPT + chance).min(1.0)
            } else {
                0.0
            };
            // An action that is not open is still chosen, so that the guards can say why it is not taken.
            *urge >= 1.0 || chance > 0.5
        });
        match due {
            [true, _] => Action::ScaleOut,
            [_, true] => Action::ScaleIn,
            _ => Action::Hold,
        }
    }
}

/// One round: what each agent has seen and heard, and has yet to act on.
pub struct Round<'a> {
    agents: &'a mut [Agent],
    services: &'a [Service],
    pub observations: Vec<Observation>,
}

impl<'a> Round<'a> {
    /// Agents, services and the graph's nodes share their indices.
    pub fn begin(agents: &'a mut [Agent], services: &'a [Service], graph: &CallGraph) -> Self {
        let inboxes = messages::exchange(agents, services, graph);
        Self::observe(agents, services, &inboxes)
    }

    /// For the baseline whose agents exchange no messages.
    pub fn begin_alone(agents: &'a mut [Agent], services: &'a [Service]) -> Self {
        let inboxes =
            messages::pass_load_down(agents, services, &CallGraph::unconnected(services.len()));
        Self::observe(agents, services, &inboxes)
    }

    fn observe(agents: &'a mut [Agent], services: &'a [Service], inboxes: &[Inbox]) -> Self {
        let observe = |((agent, service), inbox): ((&mut Agent, &Service), _)| {
            agent.note_replicas(service.replicas);
            Observation::new(agent, service, inbox)
        };
        let observations = agents
            .iter_mut()
            .zip(services)
            .zip(inboxes)
            .map(observe)
            .collect();
        Self {
            agents,
            services,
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
        Ok(self.carry_out(actions.into_iter()))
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

    pub fn carry_out(&self, actions: impl Iterator<Item = Action>) -> Vec<Decision> {
        let wishes = self.observations.iter().zip(actions);
        self.guard(wishes.map(|(seen, action)| seen.replicas_after(action)))
    }

    pub fn by_forecast(&self, forecast: &Forecast) -> Vec<Decision> {
        let wish = |(agent, service): (&Agent, &Service)| {
            forecast.replicas(&agent.demand, service.replicas)
        };
        self.guard(self.agents.iter().zip(self.services).map(wish))
    }

    fn guard(&self, wishes: impl Iterator<Item = u32>) -> Vec<Decision> {
        let decide = |(index, wish): (usize, u32)| {
            let (replicas, reason) = guard::apply(&self.agents[index], &self.services[index], wish);
            Decision {
                replicas,
                reason,
                plan: self.services[index]
                    .reading
                    .map(|_| self.observations[index].plan),
            }
        };
        wishes.enumerate().map(decide).collect()
    }
}
