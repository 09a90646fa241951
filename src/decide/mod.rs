//! Decisions, as pure functions of a `Cluster`. The server and the simulator both run this code.

pub mod features;
mod memo;
pub mod objective;
mod pack;
pub mod place;
pub mod preference;
pub mod price;
pub mod rebalance;
pub mod scale;
pub mod shortlist;
#[cfg(test)]
mod tests;
pub mod value;
pub mod valuer;
