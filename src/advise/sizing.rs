//! How much a pod needs, before any limit or owner has a say. docs/advise.md explains the rules.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{Reading, WorkloadHistory, mean};
use super::resource::MIB;
use crate::cluster::Resources;
use crate::sim::scenario::DAY;

// These four were chosen on the `fleet` scenario with the training traces.
/// The share of a node's CPU that pods use when their requests fill it, in the busy hours.
const TARGET_UTILIZATION: f32 = 0.85;
/// θ below, times the node's cores. A higher value gives rare bursts more weight.
const RISK_AVERSION: f32 = 48.0;
/// How much of its bursts a pod reserves. trimtab keeps bursts apart, and relieves a node of a pod that may move.
const BURSTS_RESERVED: f32 = 0.5;
const BURSTS_RESERVED_IF_MOVABLE: f32 = 0.35;

const MIN_MILLICORES: u64 = 10;
const MEMORY_MARGIN: f64 = 1.15;
const MIN_BYTES: u64 = 32 * MIB;

/// The VPA recommender's defaults.
const VPA_PERCENTILE: f64 = 0.9;
const VPA_MARGIN: f32 = 1.15;
const VPA_HALF_LIFE: Duration = DAY;
const VPA_MIN: Resources = Resources {
    millicores: 25,
    bytes: 250 * MIB,
};

/// The cores that a pod should request: enough for its pool's busy hours, its last day, and a part of its own bursts.
///
/// Bursts count by their effective bandwidth, `ln E[exp(θx)] / θ`, which adds up over a node's pods and bounds
/// the chance that they overload it together. A burst that is small beside the node then costs little, and one
/// that could fill it counts nearly whole.
pub fn cores(history: &WorkloadHistory, is_movable: bool) -> f32 {
    let (theta, peak) = (
        RISK_AVERSION / history.mean_node_cores.max(1.0),
        history.peak.cpu,
    );
    let scaled = (history.readings.iter()).map(|it| (theta * (it.usage.cpu - peak)).exp());
    let bandwidth = peak + mean(scaled).max(f32::MIN_POSITIVE).ln() / theta;
    let reserved = if is_movable {
        BURSTS_RESERVED_IF_MOVABLE
    } else {
        BURSTS_RESERVED
    };
    let with_bursts = history.mean_cpu + reserved * (bandwidth - history.mean_cpu).max(0.0);
    with_bursts.max(history.busy_cpu).max(history.last_day_cpu) / TARGET_UTILIZATION
}

pub fn requests(cores: f32, peak_memory: f32) -> Resources {
    Resources {
        millicores: ((1000.0 * cores).ceil() as u64).max(MIN_MILLICORES),
        bytes: ((MEMORY_MARGIN * f64::from(peak_memory)).ceil() as u64).max(MIN_BYTES),
    }
}

/// The VPA's target: a percentile of CPU, and of the daily peaks of memory, in which later readings weigh more.
pub fn by_vpa(history: &WorkloadHistory, steps_per_day: usize) -> Resources {
    let half_life = steps_per_day as f64 * VPA_HALF_LIFE.div_duration_f64(DAY);
    let last = history.readings.iter().map(|it| it.step).max().unwrap_or(0);
    let target = |mut values: Vec<(f32, usize)>| {
        let weight = |&(_, step): &(f32, usize)| (-((last - step) as f64) / half_life).exp2();
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut left = VPA_PERCENTILE * values.iter().map(weight).sum::<f64>();
        let percentile = values.iter().find(|it| {
            left -= weight(it);
            left <= 0.0
        });
        VPA_MARGIN * percentile.map_or(0.0, |it| it.0)
    };
    let cpu = history.readings.iter().map(|it| (it.usage.cpu, it.step));
    let mut daily_peaks = BTreeMap::new();
    // A step that does not follow the last one begins another pod's readings.
    for (pod, readings) in (history.readings.chunk_by(|a, b| a.step < b.step)).enumerate() {
        for &Reading { step, usage } in readings {
            let peak = daily_peaks.entry((pod, step / steps_per_day));
            let peak = peak.or_insert((0.0_f32, step));
            *peak = (peak.0.max(usage.memory), step);
        }
    }
    VPA_MIN.max(Resources {
        millicores: (1000.0 * target(cpu.collect())).ceil() as u64,
        bytes: target(daily_peaks.into_values().collect()) as u64,
    })
}
