//! Services for tests.

use std::time::Duration;

use super::{DEFAULT_SUCCESS_RATE, Limits, Reading, Service};

/// `load` is in replicas, of which each serves 100 requests a second.
pub fn service(replicas: u32, load: f32) -> Service {
    let cpu = (load / replicas as f32).min(1.0);
    Service {
        replicas,
        ready: replicas,
        limits: Limits {
            min: 1,
            max: 1000,
            latency_objective: None,
            success_rate: DEFAULT_SUCCESS_RATE,
            memory_target: None,
        },
        behavior: None,
        start_up: Duration::from_secs(60),
        reading: Some(Reading {
            serving: replicas,
            cpu,
            memory: 0.5,
            rate: Some(100.0 * load),
            ..Reading::default()
        }),
        stale: false,
        rolling_out: false,
        contested: false,
        paused: false,
    }
}
