//! The simulator: replays a world in virtual time under one policy, and scores the result.
//!
//! A policy acts only through the scheduler, and sees a step's usage only after the step has ended.

mod autoscaler;
mod baselines;
#[cfg(test)]
mod bursts;
pub mod compare;
pub mod controller;
pub mod generator;
pub mod log;
pub mod metrics;
pub mod network;
pub mod page;
pub mod policy;
pub mod replay;
pub mod report;
pub mod runner;
pub mod scaling;
pub mod scenario;
mod scheduler;
pub mod simulation;
pub mod table;
#[cfg(test)]
mod tests;
pub mod tune;
pub mod world;

use std::time::Duration;

pub const STEP: Duration = Duration::from_secs(300);
pub const STEPS_PER_DAY: usize = 288;
