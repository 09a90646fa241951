//! Decisions, as pure functions of a `Cluster`. The server and the simulator both run this code.

mod cache;
pub mod drain;
pub mod features;
pub mod locality;
pub mod objective;
pub mod pack;
pub mod place;
pub mod preference;
pub mod rebalance;
pub mod scale;
pub mod scorer;
pub mod shortlist;
#[cfg(test)]
mod tests;
pub mod value;
