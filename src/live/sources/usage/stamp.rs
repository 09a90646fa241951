//! How far a source's clock is believed.

use std::time::Duration;

use crate::cluster::{Reading, Timestamp, Usage};

/// Histories only grow forwards, so one stamp from the future stops their averages until that time.
const FURTHEST_AHEAD: Duration = Duration::from_secs(3600);

/// A reading from too far ahead becomes NaN, which the cluster refuses and counts.
pub fn stamped(at: Timestamp, mut usage: Usage, now: Timestamp) -> Reading {
    if at.since(now) > FURTHEST_AHEAD {
        usage.cpu = f32::NAN;
    }
    Reading { at, usage }
}
