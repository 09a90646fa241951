//! Decisions, as pure functions of a `Cluster`. The server and the simulator both run this code.

pub mod features;
pub mod objective;
pub mod place;
mod preference;
pub mod price;
#[cfg(test)]
mod tests;
pub mod value;
