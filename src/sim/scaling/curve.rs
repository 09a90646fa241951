//! How a simulated service slows down as it fills.

use serde::Serialize;

use crate::decide::objective::slowdown;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Curve {
    /// A single queue: 1 / (1 − utilization)
    Queue,
    /// Its square, as where requests contend for a lock
    Steep,
    /// Flat and then a cliff, as with eight workers in a replica
    Cliff,
    /// A queue that is full at 60% of its CPU, as with too few threads
    EarlyKnee,
    /// The four above, in turns
    Mixed,
}

impl Curve {
    pub fn of_service(self, index: usize) -> Self {
        match self {
            Self::Mixed => [Self::Queue, Self::Steep, Self::Cliff, Self::EarlyKnee][index % 4],
            own => own,
        }
    }

    /// `filled` is the offered rate over the most that the service can serve.
    pub fn slowdown(self, filled: f32) -> f32 {
        let queue = slowdown(filled);
        match self {
            Self::Steep => queue * queue,
            // This is Sakasegawa's approximation of the M/M/8 queue.
            Self::Cliff => 1.0 + filled.min(1.0).powf(18_f32.sqrt() - 1.0) * queue / 8.0,
            Self::Queue | Self::EarlyKnee | Self::Mixed => queue,
        }
    }

    pub fn cpu_when_full(self) -> f32 {
        if self == Self::EarlyKnee { 0.6 } else { 1.0 }
    }
}
