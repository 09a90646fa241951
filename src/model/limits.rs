//! What a model may use, and the ways in which it can overrun.
//!
//! A model is judged by CPU time, which a busy machine, a CPU limit and SIGSTOP do not add to.

use std::process::ExitStatus;
use std::time::Duration;

use super::Layer;

pub const MAX_LOAD_TIME: Duration = Duration::from_secs(5);
pub const MAX_BATCH_TIME: Duration = Duration::from_secs(1);
/// A model never sees more rows at once, so its trial can include the largest batch.
pub const MAX_BATCH_ROWS: usize = 1024;
pub const MAX_MEMORY_MIB: u64 = 256;
/// This wall-clock limit catches a worker that is blocked, and so uses no CPU time.
pub const MAX_SILENCE: Duration = Duration::from_secs(120);

const MAX_IN_PROCESS_WEIGHTS: usize = 100_000;
const MAX_IN_PROCESS_LAYERS: usize = 16;

/// What one call may take over all of its batches, for a caller that has a fallback.
#[derive(Clone, Copy)]
pub struct CallLimit {
    /// A model that uses more is stopped.
    pub cpu: Duration,
    /// After this the call fails, but the model is not blamed.
    pub timeout: Duration,
}

/// Why a model was stopped.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Overrun {
    #[error(
        "it went over its limit of CPU time ({MAX_LOAD_TIME:?} to load, {MAX_BATCH_TIME:?} for a batch)"
    )]
    Time,
    #[error("it went over its limit of CPU time ({0:?} for a call)")]
    CallTime(Duration),
    #[error("it went over its limit of memory ({MAX_MEMORY_MIB} MiB)")]
    Memory,
    #[error("its process stopped answering")]
    Silent,
    #[error("its process ended ({0})")]
    Crashed(ExitStatus),
}

/// Whether a dense network is so small that no input can take it near a limit.
pub fn is_small(layers: &[Layer]) -> bool {
    let weights = layers.iter().map(|layer| layer.weights.len());
    layers.len() <= MAX_IN_PROCESS_LAYERS && weights.sum::<usize>() <= MAX_IN_PROCESS_WEIGHTS
}
