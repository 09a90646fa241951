//! Training in the simulator: one file an algorithm, and the worlds that they learn from.

pub mod curriculum;
pub mod dqn;
#[cfg(test)]
mod tests;
