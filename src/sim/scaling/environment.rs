//! The simulated services: replica startup, request queues, and the metrics that they report.

use std::collections::VecDeque;
use std::time::Duration;

use super::STEP;
use super::world::{App, UNLOADED_LATENCY, World};
use crate::cluster::Timestamp;
use crate::decide::scale::{Clock, Limits, Reading, Service};

/// Metrics are 30 s old.
const METRIC_LAG_STEPS: usize = 2;
const QUEUE_SECONDS: f32 = 15.0;
/// No policy reaches this limit: even an HPA with a 10% target asks for only 400.
const MAX_REPLICAS: u32 = 2000;

#[derive(Clone, Default)]
struct ReplicaPool {
    ready: u32,
    /// The step at which each starting replica will be ready, oldest first.
    starting: VecDeque<usize>,
    backlog: f32,
    /// Requests a second in the last step.
    served: f32,
    /// Offered rate over ready capacity in the last steps, and what was measured then; oldest first.
    samples: [Option<(f32, Reading)>; METRIC_LAG_STEPS],
}

/// One step of one application.
#[derive(Clone, Copy, Default)]
pub struct StepResult {
    pub rate: f32,
    /// End-to-end latency in seconds.
    pub latency: f32,
    /// The share of requests that were not dropped, or zero if latency exceeded the objective.
    pub succeeded: f32,
    pub busy_replicas: f32,
}

pub struct Environment<'a> {
    pub world: &'a World<'a>,
    pub step: usize,
    pools: Vec<ReplicaPool>,
    /// The slowest path beneath each service, in seconds.
    latencies: Vec<f32>,
}

impl<'a> Environment<'a> {
    /// Every service starts at 50% utilization.
    pub fn new(world: &'a World<'a>) -> Self {
        let pools = world.apps.iter().flat_map(|app| {
            let service_models = world.service_models[app.services.clone()].iter();
            service_models.map(|service_model| ReplicaPool {
                ready: ((2.0 * service_model.load(app.rates[0])).ceil() as u32).max(1),
                ..ReplicaPool::default()
            })
        });
        Self {
            world,
            step: 0,
            pools: pools.collect(),
            latencies: vec![0.0; world.service_models.len()],
        }
    }

    pub fn clock(&self) -> Clock {
        Clock {
            now: Timestamp::default() + STEP * self.step as u32,
            round: STEP,
        }
    }

    pub fn replicas(&self, service: usize) -> u32 {
        self.pools[service].ready + self.pools[service].starting.len() as u32
    }

    pub fn ready(&self, service: usize) -> u32 {
        self.pools[service].ready
    }

    /// The latest utilization of the ready replicas, and their count. It may exceed 1, as for pods
    /// with no CPU limit, which lets the HPA scale up in fewer steps.
    pub fn offered_utilization(&self, service: usize) -> Option<(f32, u32)> {
        let cpu_when_full = self.world.service_models[service].curve.cpu_when_full();
        let (offered, reading) = self.pools[service].samples[0]?;
        // A service that something else holds back uses no more CPU, however much it is offered.
        let used = if cpu_when_full < 1.0 {
            reading.cpu
        } else {
            offered
        };
        Some((used, reading.serving))
    }

    /// The services as a live controller would observe them.
    pub fn services(&self) -> Vec<Service> {
        let mut services = Vec::with_capacity(self.pools.len());
        for app in &self.world.apps {
            let objective = (!app.cpu_only).then(|| Duration::from_secs_f32(app.objective));
            services.extend(app.services.clone().map(|index| {
                let service_model = &self.world.service_models[index];
                Service {
                    replicas: self.replicas(index),
                    ready: self.ready(index),
                    limits: Limits {
                        min: 1,
                        max: MAX_REPLICAS,
                        latency_objective: objective.filter(|_| service_model.from_users > 0.0),
                        success_rate: app.success_rate,
                        memory_target: None,
                    },
                    behavior: None,
                    start_up: service_model.start_up(),
                    reading: self.pools[index].samples[0].map(|(_, reading)| reading),
                    stale: false,
                    rolling_out: false,
                    contested: false,
                    paused: false,
                }
            }));
        }
        services
    }

    /// Like a ReplicaSet, removes replicas that are not ready first. Returns whether anything changed.
    pub fn scale(&mut self, service: usize, replicas: u32) -> bool {
        let before = self.replicas(service);
        let ready_at = self.step + self.world.service_models[service].start_up_steps;
        let (pool, replicas) = (&mut self.pools[service], replicas.clamp(1, MAX_REPLICAS));
        pool.ready = pool.ready.min(replicas);
        pool.starting
            .resize((replicas - pool.ready) as usize, ready_at);
        replicas != before
    }

    /// Simulates one step.
    pub fn serve(&mut self) -> Vec<StepResult> {
        let apps = self.world.apps.iter();
        let served = apps.map(|app| self.serve_app(app)).collect();
        self.step += 1;
        for pool in &mut self.pools {
            while pool.starting.pop_front_if(|at| *at <= self.step).is_some() {
                pool.ready += 1;
            }
        }
        served
    }

    fn serve_app(&mut self, app: &App) -> StepResult {
        let (seconds, service_models) = (STEP.as_secs_f32(), &self.world.service_models);
        let mut result = StepResult {
            rate: app.rates[self.step],
            succeeded: 1.0,
            ..StepResult::default()
        };
        for index in app.services.clone() {
            let service_model = &service_models[index];
            let relayed = service_model.callers.iter();
            let relayed = relayed.map(|&(caller, calls)| calls * self.pools[caller].served);
            let offered = service_model.from_users * result.rate + relayed.sum::<f32>();

            let pool = &mut self.pools[index];
            let capacity = pool.ready as f32 * service_model.rate_per_replica;
            let waiting = pool.backlog + offered * seconds;
            let left = (waiting - capacity * seconds).max(0.0);
            pool.served = (waiting / seconds).min(capacity);
            pool.backlog = left.min(capacity * QUEUE_SECONDS);
            let dropped = ((left - pool.backlog) / (offered * seconds).max(1e-12)).min(1.0);

            let cpu = service_model.curve.cpu_when_full() * pool.served / capacity;
            let queued = pool.backlog / capacity;
            let reading = Reading {
                serving: pool.ready,
                unmeasured: 0,
                cpu,
                memory: service_model.idle_memory + 0.15 * cpu + 0.1 * queued / QUEUE_SECONDS,
                rate: (!app.cpu_only).then_some(offered),
                latency: None,
                queue: (!app.cpu_only).then_some(pool.backlog),
                errors: (!app.cpu_only).then_some(dropped),
            };
            pool.samples.rotate_left(1);
            pool.samples[METRIC_LAG_STEPS - 1] = Some((offered / capacity, reading));
            self.latencies[index] = 0.0;
            result.succeeded *= 1.0 - dropped;
            result.busy_replicas += cpu * pool.ready as f32;
        }
        for index in app.services.clone().rev() {
            let pool = &mut self.pools[index];
            let Some((offered, reading)) = &mut pool.samples[METRIC_LAG_STEPS - 1] else {
                continue;
            };
            let queued =
                pool.backlog / (pool.ready as f32 * service_models[index].rate_per_replica);
            let own = UNLOADED_LATENCY * service_models[index].curve.slowdown(*offered);
            let whole = self.latencies[index] + own + queued;
            reading.latency = (!app.cpu_only).then_some(whole);
            for &(caller, _) in &service_models[index].callers {
                self.latencies[caller] = self.latencies[caller].max(whole);
            }
            result.latency = result.latency.max(whole);
        }
        if result.latency > app.objective {
            result.succeeded = 0.0;
        }
        result
    }
}
