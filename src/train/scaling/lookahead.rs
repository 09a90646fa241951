//! What only the centralised critic sees: a whole application, and the requests that are to come.
//!
//! No action changes those requests, so knowing them takes noise out of the gradient and adds no bias.

use std::ops::Range;

use crate::decide::objective::slowdown;
use crate::sim::scaling::environment::Environment;
use crate::sim::scaling::world::{App, UNLOADED_LATENCY, World};

/// Steps ahead, over which failures are summed at the replicas that are ready, and at all of them.
const WHILE_STARTING: [Range<usize>; 3] = [0..2, 2..4, 4..8];
const ONCE_STARTED: [Range<usize>; 5] = [2..4, 4..8, 8..16, 16..32, 32..64];
pub const WIDTH: usize = WHILE_STARTING.len() + ONCE_STARTED.len();
const BISECTIONS: usize = 12;

/// The highest rate that an application serves in time, kept until its replicas change.
#[derive(Clone, Default)]
struct Capacity {
    replicas: Vec<u32>,
    rate: f32,
}

#[derive(Clone, Default)]
pub struct Lookahead {
    ready: Capacity,
    started: Capacity,
}

impl Lookahead {
    /// Requests that would fail if no agent acted again, in steps' worth of `mean_rate`.
    pub fn failures(
        &mut self,
        environment: &Environment,
        app: &App,
        mean_rate: f32,
    ) -> [f32; WIDTH] {
        let services = || app.services.clone();
        let ready = services().map(|service| environment.ready(service));
        let started = services().map(|service| environment.replicas(service));
        let ready = self.ready.at(ready, environment.world, app);
        let started = self.started.at(started, environment.world, app);

        let ahead = &app.rates[environment.step..];
        let failing = |steps: Range<usize>, capacity: f32| {
            let rates = ahead.iter().take(steps.end).skip(steps.start);
            let failed = |rate: &f32| rate * (0.5 + 12.0 * (rate / capacity - 1.0)).clamp(0.0, 1.0);
            rates.map(failed).sum::<f32>() / mean_rate
        };
        let soon = WHILE_STARTING.map(|steps| failing(steps, ready));
        let later = ONCE_STARTED.map(|steps| failing(steps, started));
        std::array::from_fn(|index| *soon.iter().chain(&later).nth(index).unwrap_or(&0.0))
    }
}

impl Capacity {
    fn at(&mut self, replicas: impl Iterator<Item = u32> + Clone, world: &World, app: &App) -> f32 {
        if replicas.clone().eq(self.replicas.iter().copied()) {
            return self.rate;
        }
        self.replicas = replicas.collect();
        let service_models = || world.service_models[app.services.clone()].iter();
        let use_per_request: Vec<_> = service_models()
            .zip(&self.replicas)
            .map(|(service_model, &replicas)| service_model.load(1.0) / replicas as f32)
            .collect();
        let mut elapsed = vec![0.0; self.replicas.len()];
        let mut in_time = |rate: f32| {
            for (index, service_model) in service_models().enumerate() {
                let callers = service_model.callers.iter();
                let before = callers.map(|&(caller, _)| elapsed[caller - app.services.start]);
                elapsed[index] = before.fold(0.0, f32::max)
                    + UNLOADED_LATENCY * slowdown(rate * use_per_request[index]);
            }
            elapsed.iter().all(|&seconds| seconds <= app.objective)
        };
        let saturating = 1.0 / use_per_request.iter().copied().fold(0.0, f32::max);
        let mut rates = 0.0..saturating;
        for _ in 0..BISECTIONS {
            let middle = rates.start.midpoint(rates.end);
            if in_time(middle) {
                rates.start = middle;
            } else {
                rates.end = middle;
            }
        }
        self.rate = rates.end;
        self.rate
    }
}
