//! Moving running pods: whether one may move, where it fits, whether that pays, and the steps.

mod domains;
pub mod fit;
pub mod gate;
mod liking;
pub mod migration;
pub mod plan;
pub mod proposal;
mod prospect;
pub mod quote;
pub mod record;
pub mod refusal;
mod repellers;
pub mod settings;
pub mod steer;
#[cfg(test)]
mod tests;
