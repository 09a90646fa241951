//! Plays a world under one policy, and scores it. docs/reference/simulation.md defines each figure.

use anyhow::Result;
use serde::Serialize;

use super::plant::Plant;
use super::world::World;
use super::{STEP, STEPS_PER_DAY};
use crate::decide::scale::graph::CallGraph;
use crate::decide::scale::{Agent, Policy, Round, Service};
use crate::sim::figures::mean;

/// Of the report's chart: five minutes.
const STEPS_PER_MOMENT: usize = 20;

pub trait Scaler {
    /// What each service is to have from now on.
    fn replicas(&mut self, plant: &Plant) -> Result<Vec<u32>>;
}

/// The agents of a world, as the live controller keeps them.
pub struct Team {
    agents: Vec<Agent>,
    /// `None` if they exchange no messages.
    graph: Option<CallGraph>,
}

impl Team {
    pub fn new(world: &World, cooperates: bool) -> Self {
        Self {
            agents: vec![Agent::default(); world.stations.len()],
            graph: cooperates.then(|| world.graph()),
        }
    }

    pub fn begin_round<'a>(&'a mut self, services: &'a [Service]) -> Round<'a> {
        match &self.graph {
            Some(graph) => Round::begin(&mut self.agents, services, graph),
            None => Round::begin_alone(&mut self.agents, services),
        }
    }
}

impl Scaler for (Team, Policy) {
    fn replicas(&mut self, plant: &Plant) -> Result<Vec<u32>> {
        let (team, policy) = self;
        let decisions = team.begin_round(&plant.services()).decide(policy)?;
        Ok(decisions.iter().map(|decided| decided.replicas).collect())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    pub replica_hours: f64,
    pub success_rate: f64,
    pub mean_delay_ms: f64,
    pub utilization: f64,
    pub actions_per_service_day: f64,
}

impl Figures {
    /// Applies `combine` to each figure's values.
    pub fn combine(all: &[Self], combine: impl Fn(&[f64]) -> f64) -> Self {
        let over = |figure: fn(&Self) -> f64| combine(&all.iter().map(figure).collect::<Vec<_>>());
        Self {
            replica_hours: over(|one| one.replica_hours),
            success_rate: over(|one| one.success_rate),
            mean_delay_ms: over(|one| one.mean_delay_ms),
            utilization: over(|one| one.utilization),
            actions_per_service_day: over(|one| one.actions_per_service_day),
        }
    }

    pub fn mean(all: &[Self]) -> Self {
        Self::combine(all, mean)
    }
}

/// Five minutes of a run's first application, as means.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    pub replicas: f32,
    pub busy_replicas: f32,
    pub failed_share: f32,
}

pub struct Run {
    pub figures: Figures,
    pub moments: Vec<Moment>,
}

pub fn run(world: &World, scaler: &mut dyn Scaler) -> Result<Run> {
    let mut plant = Plant::new(world);
    let scored = world.steps() - world.history;
    let mut moments = vec![Moment::default(); scored.div_ceil(STEPS_PER_MOMENT)];
    let [mut requests, mut succeeded, mut delay, mut busy] = [0.0_f64; 4];
    let [mut paid, mut actions] = [0_u64; 2];
    for step in 0..world.steps() {
        let (mut changes, mut replicas) = (0, 0);
        for (service, wanted) in scaler.replicas(&plant)?.into_iter().enumerate() {
            changes += u64::from(plant.scale(service, wanted));
            replicas += u64::from(plant.replicas(service));
        }
        let served = plant.serve();
        let Some(since) = step.checked_sub(world.history) else {
            continue;
        };
        (paid, actions) = (paid + replicas, actions + changes);
        for app in &served {
            requests += f64::from(app.rate);
            succeeded += f64::from(app.rate * app.succeeded);
            delay += f64::from(app.rate * app.latency);
            busy += f64::from(app.busy_replicas);
        }
        let own = world.apps[0].services.clone();
        let own: u32 = own.map(|service| plant.replicas(service)).sum();
        let moment = &mut moments[since / STEPS_PER_MOMENT];
        let weight = 1.0 / (since % STEPS_PER_MOMENT + 1) as f32;
        moment.replicas += weight * (own as f32 - moment.replicas);
        moment.busy_replicas += weight * (served[0].busy_replicas - moment.busy_replicas);
        moment.failed_share += weight * (1.0 - served[0].succeeded - moment.failed_share);
    }
    let service_days = (world.stations.len() * scored) as f64 / STEPS_PER_DAY as f64;
    let figures = Figures {
        replica_hours: paid as f64 * STEP.as_secs_f64() / 3600.0,
        success_rate: succeeded / requests,
        mean_delay_ms: 1000.0 * delay / requests,
        utilization: busy / paid as f64,
        actions_per_service_day: actions as f64 / service_days,
    };
    Ok(Run { figures, moments })
}
