//! Guards against a metrics source whose clock is ahead.

use std::time::Duration;

use crate::cluster::{Reading, Timestamp, Usage};

/// Histories only grow forwards, so one timestamp from the future stops their averages until that time.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// A reading from too far ahead becomes NaN, which the cluster refuses and counts.
pub fn checked_reading(at: Timestamp, mut usage: Usage, now: Timestamp) -> Reading {
    if at.since(now) > MAX_CLOCK_SKEW {
        usage.cpu = f32::NAN;
    }
    Reading { at, usage }
}
