//! The input of a scaling run: applications, their services, and their request rates.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::curve::Curve;
use super::{STEP, STEPS_PER_DAY};
use crate::decide::scale::DEFAULT_SUCCESS_RATE;
use crate::decide::scale::graph::{Call, CallGraph};
use crate::store::calls::Application;
use crate::store::requests::Requests;

const APPLICATIONS: usize = 5;
const MAX_SCORED_DAYS: usize = 2;
/// The latency of an idle service, in seconds.
pub const UNLOADED_LATENCY: f32 = 0.010;
/// A request succeeds within this multiple of its unloaded latency.
const TOLERATED_SLOWDOWN: f32 = 4.0;
const PEAK_REPLICAS: Range<f32> = 10.0..40.0;

#[derive(Clone)]
pub struct App<'a> {
    /// Requests a second, one value a step.
    pub rates: &'a [f32],
    /// Callers come before their callees.
    pub services: Range<usize>,
    /// The latency objective, in seconds.
    pub objective: f32,
    /// What its agents are asked for.
    pub success_rate: f32,
    /// Its agents get neither rate, latency, queue nor errors.
    pub cpu_only: bool,
}

#[derive(Clone)]
pub struct ServiceModel {
    /// Calls from outside for each request of the application.
    pub from_users: f32,
    /// Each caller, and its calls for each request that it serves.
    pub callers: Vec<(usize, f32)>,
    /// Calls for each request of the application, if nothing is dropped.
    pub visits: f32,
    pub rate_per_replica: f32,
    pub curve: Curve,
    pub start_up_steps: usize,
    /// Memory usage when idle, as a share of the memory request.
    pub idle_memory: f32,
}

#[derive(Clone, Default)]
pub struct World<'a> {
    pub apps: Vec<App<'a>>,
    pub service_models: Vec<ServiceModel>,
    /// Warm-up steps, which are simulated but not scored.
    pub history: usize,
}

/// How an application differs from the benchmark's.
#[derive(Clone, Copy)]
pub struct Variation {
    /// Scales the number of replicas that the application's peak load saturates.
    pub size: f32,
    pub tolerated_slowdown: f32,
    pub success_rate: f32,
    pub curve: Curve,
    pub cpu_only: bool,
}

impl Default for Variation {
    fn default() -> Self {
        Self {
            size: 1.0,
            tolerated_slowdown: TOLERATED_SLOWDOWN,
            success_rate: DEFAULT_SUCCESS_RATE,
            curve: Curve::Queue,
            cpu_only: false,
        }
    }
}

impl<'a> World<'a> {
    /// The benchmark's world for a seed.
    pub fn draw(
        requests: &'a Requests,
        applications: &[Application],
        variation: Variation,
        seed: u64,
    ) -> Result<Self> {
        let rng = &mut Pcg64::seed_from_u64(seed);
        let longest = requests.series.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(
            longest > STEPS_PER_DAY,
            "the longest unbroken series lasts {:.1} hours, but the first 24 are history and are not scored",
            (STEP * longest as u32).as_secs_f32() / 3600.0
        );
        let steps = longest.min((1 + MAX_SCORED_DAYS) * STEPS_PER_DAY);
        let mut runs = Vec::new();
        for series in &requests.series {
            let days = series.windows(steps).step_by(STEPS_PER_DAY);
            runs.extend(days.filter(|run| run[STEPS_PER_DAY..].iter().any(|&rate| rate > 0.0)));
        }
        let mut world = Self {
            history: STEPS_PER_DAY,
            ..Self::default()
        };
        for _ in 0..APPLICATIONS {
            let drawn = runs.choose(rng).zip(applications.choose(rng));
            let Some((rates, application)) = drawn else {
                anyhow::bail!("there are no requests after the first day");
            };
            world.add(application, rates, variation, rng);
        }
        Ok(world)
    }

    pub fn add(
        &mut self,
        application: &Application,
        rates: &'a [f32],
        variation: Variation,
        rng: &mut Pcg64,
    ) {
        let first = self.service_models.len();
        let peak = rates.iter().copied().fold(1e-6, f32::max);
        let mut depths = Vec::new();
        for (service, visits) in application.services.iter().zip(application.visits()) {
            let callers = || service.callers.iter();

            let deepest = callers().map(|&(caller, _)| depths[caller]);
            depths.push(1.0 + deepest.fold(0.0, f32::max));
            let peak_replicas = variation.size * rng.random_range(PEAK_REPLICAS);
            self.service_models.push(ServiceModel {
                from_users: service.from_users,
                callers: callers()
                    .map(|&(caller, calls)| (first + caller, calls))
                    .collect(),
                visits,
                rate_per_replica: peak * visits / peak_replicas,
                curve: variation.curve.of_service(self.service_models.len()),
                start_up_steps: rng.random_range(2..=8),
                idle_memory: rng.random_range(0.05..0.7),
            });
        }
        let depth = depths.into_iter().fold(0.0, f32::max);
        self.apps.push(App {
            rates,
            services: first..self.service_models.len(),
            objective: variation.tolerated_slowdown * UNLOADED_LATENCY * depth,
            success_rate: variation.success_rate,
            cpu_only: variation.cpu_only,
        });
    }

    pub fn steps(&self) -> usize {
        let lengths = self.apps.iter().map(|app| app.rates.len());
        lengths.min().unwrap_or(0)
    }

    pub fn graph(&self) -> CallGraph {
        let service_models = self.service_models.iter().enumerate();
        let calls = service_models.flat_map(|(callee, service_model)| {
            let callers = service_model.callers.iter();
            callers.map(move |&(caller, _)| Call { caller, callee })
        });
        CallGraph::new(self.service_models.len(), calls).0
    }
}

impl ServiceModel {
    /// The replicas that the application's rate would keep busy.
    pub fn load(&self, rate: f32) -> f32 {
        rate * self.visits / self.rate_per_replica
    }

    pub fn start_up(&self) -> Duration {
        STEP * self.start_up_steps as u32
    }
}
