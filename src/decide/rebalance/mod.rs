//! Moving running pods: whether one may move, where it fits, whether that pays, and the steps.

pub(super) mod anti_affinity;
mod candidates;
mod chain;
pub mod coverage;
mod domains;
pub mod evaluator;
pub mod fit;
pub mod gate;
pub mod history;
pub mod migration;
pub mod plan;
pub mod proposal;
pub mod refusal;
pub mod selection;
pub mod settings;
mod soft_constraints;
pub mod steer;
mod strategy;
#[cfg(test)]
mod tests;
