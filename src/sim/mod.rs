//! The simulator: replays a world in virtual time under one policy, and scores the result.
//!
//! A policy acts only through the scheduler, and hears of a step only once it is over.

pub mod compare;
pub mod controller;
pub mod figures;
pub mod generator;
pub mod policy;
pub mod scenario;
mod scheduler;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::cluster::Usage;
use figures::Figures;
use policy::{Measurement, Policy, Stock};
use scenario::World;
use scheduler::Scheduler;

pub const STEP: Duration = Duration::from_secs(300);
pub const STEPS_PER_DAY: usize = 288;

pub fn run(world: &World, policy: &mut dyn Policy) -> Figures {
    let mut scheduler = Scheduler::new(world);
    let mut homes = Vec::with_capacity(world.pods.len());
    for pod in 0..world.pods.len() {
        homes.push(scheduler.place(pod, &mut Stock));
        policy.pod_started(pod, homes[pod]);
    }

    let mut scored = Vec::new();
    for (step, restarts) in world.restarts.iter().enumerate() {
        for &pod in restarts {
            scheduler.release(pod, homes[pod]);
            policy.pod_stopped(pod);
            homes[pod] = scheduler.place(pod, policy);
            policy.pod_started(pod, homes[pod]);
        }

        let pods: Vec<_> = world.pods.iter().map(|pod| pod.usage(step)).collect();
        let mut nodes = vec![Usage::default(); world.nodes.len()];
        for (&usage, &home) in pods.iter().zip(&homes) {
            nodes[home] += usage;
        }
        if step >= world.history_steps {
            scored.push(Figures::of_step(
                &world.nodes,
                &nodes,
                scheduler.nodes_in_use(),
            ));
        }
        policy.observe(&Measurement { step, nodes, pods });
    }
    Figures {
        unfit_pods: scheduler.unfit_pods() as f64,
        ..Figures::mean(&scored)
    }
}
