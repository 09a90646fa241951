//! The scaling simulator: applications of queueing services, in virtual time, under one autoscaler.

pub mod compare;
pub mod curve;
pub mod environment;
mod frontier;
pub mod generator;
mod hpa;
pub mod report;
pub mod run;
#[cfg(test)]
mod tests;
pub mod world;

pub use crate::decide::scale::ROUND as STEP;

pub const STEPS_PER_DAY: usize = 24 * 3600 / STEP.as_secs() as usize;
