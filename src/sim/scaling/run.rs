//! Runs a world under one policy, and scores it. docs/reference/simulation.md defines each metric.

use anyhow::Result;
use serde::Serialize;

use super::environment::Environment;
use super::world::World;
use super::{STEP, STEPS_PER_DAY};
use crate::decide::scale::graph::CallGraph;
use crate::decide::scale::{Agent, Clock, Context, Policy, Round, Service};
use crate::sim::metrics::mean;

/// Each sample in the report's chart covers five minutes.
const STEPS_PER_CHART_SAMPLE: usize = 20;

pub trait Scaler {
    /// The desired replica count of each service.
    fn replicas(&mut self, environment: &Environment) -> Result<Vec<u32>>;
}

/// The agents of a world, as the live controller keeps them.
pub struct AgentGroup {
    agents: Vec<Agent>,
    /// `None` if they exchange no messages.
    graph: Option<CallGraph>,
}

impl AgentGroup {
    pub fn new(world: &World, cooperates: bool) -> Self {
        Self {
            agents: vec![Agent::default(); world.service_models.len()],
            graph: cooperates.then(|| world.graph()),
        }
    }

    pub fn begin_round<'a>(
        &'a mut self,
        services: &'a [Service],
        clock: Clock,
        extra_headroom: f32,
    ) -> Round<'a> {
        let context = Context {
            graph: self.graph.as_ref(),
            clock,
            extra_headroom,
        };
        Round::begin(&mut self.agents, services, context)
    }
}

impl Scaler for (AgentGroup, Policy) {
    fn replicas(&mut self, environment: &Environment) -> Result<Vec<u32>> {
        let ((group, policy), services) = (self, environment.services());
        let mut round = group.begin_round(&services, environment.clock(), policy.extra_headroom());
        let decisions = round.decide(policy)?;
        Ok(decisions.iter().map(|decided| decided.replicas).collect())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct ScalingMetrics {
    pub replica_hours: f64,
    pub success_rate: f64,
    pub mean_delay_ms: f64,
    pub utilization: f64,
    pub actions_per_service_day: f64,
}

impl ScalingMetrics {
    /// Applies `combine` to each metric's values.
    pub fn combine(all: &[Self], combine: impl Fn(&[f64]) -> f64) -> Self {
        let over = |metric: fn(&Self) -> f64| combine(&all.iter().map(metric).collect::<Vec<_>>());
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
pub struct ChartSample {
    pub replicas: f32,
    pub busy_replicas: f32,
    pub failed_share: f32,
}

pub struct Run {
    pub metrics: ScalingMetrics,
    pub chart_samples: Vec<ChartSample>,
}

pub fn run(world: &World, scaler: &mut dyn Scaler) -> Result<Run> {
    let mut environment = Environment::new(world);
    let scored = world.steps() - world.history;
    let mut chart_samples = vec![ChartSample::default(); scored.div_ceil(STEPS_PER_CHART_SAMPLE)];
    let [mut requests, mut succeeded, mut delay, mut busy] = [0.0_f64; 4];
    let [mut replica_steps, mut actions] = [0_u64; 2];
    for step in 0..world.steps() {
        let (mut changes, mut replicas) = (0, 0);
        for (service, wanted) in scaler.replicas(&environment)?.into_iter().enumerate() {
            changes += u64::from(environment.scale(service, wanted));
            replicas += u64::from(environment.replicas(service));
        }
        let served = environment.serve();
        let Some(since) = step.checked_sub(world.history) else {
            continue;
        };
        (replica_steps, actions) = (replica_steps + replicas, actions + changes);
        for app in &served {
            requests += f64::from(app.rate);
            succeeded += f64::from(app.rate * app.succeeded);
            delay += f64::from(app.rate * app.latency);
            busy += f64::from(app.busy_replicas);
        }
        let own = world.apps[0].services.clone();
        let own: u32 = own.map(|service| environment.replicas(service)).sum();
        let sample = &mut chart_samples[since / STEPS_PER_CHART_SAMPLE];
        let weight = 1.0 / (since % STEPS_PER_CHART_SAMPLE + 1) as f32;
        sample.replicas += weight * (own as f32 - sample.replicas);
        sample.busy_replicas += weight * (served[0].busy_replicas - sample.busy_replicas);
        sample.failed_share += weight * (1.0 - served[0].succeeded - sample.failed_share);
    }
    let service_days = (world.service_models.len() * scored) as f64 / STEPS_PER_DAY as f64;
    let metrics = ScalingMetrics {
        replica_hours: replica_steps as f64 * STEP.as_secs_f64() / 3600.0,
        success_rate: succeeded / requests,
        mean_delay_ms: 1000.0 * delay / requests,
        utilization: busy / replica_steps as f64,
        actions_per_service_day: actions as f64 / service_days,
    };
    Ok(Run {
        metrics,
        chart_samples,
    })
}
