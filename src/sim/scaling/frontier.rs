//! What a baseline would cost at a given success rate, if it had been tuned on this very run.

use std::time::Duration;

use anyhow::Result;

use super::hpa;
use super::run::ScalingMetrics;
use crate::decide::scale::forecast::Forecast;

const HPA_WINDOWS: [u64; 5] = [60, 300, 900, 1800, 3600];
const HPA_TOLERANCES: [u32; 3] = [0, 5, 10];
const COARSE_PERCENT: u32 = 5;

/// One setting of a baseline, and its means over the seeds.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Trial {
    pub setting: String,
    #[serde(flatten)]
    pub metrics: ScalingMetrics,
}

/// Targets from 10% to 95%, in steps of 1% where they pass `success`, so that interpolation does
/// not overstate the HPA's cost.
pub fn of_hpa(
    success: f64,
    evaluate: impl Fn(hpa::Settings) -> Result<ScalingMetrics>,
) -> Result<Vec<Trial>> {
    let mut trials = Vec::new();
    let settings = HPA_WINDOWS.map(|seconds| HPA_TOLERANCES.map(|percent| (seconds, percent)));
    for &(seconds, tolerance_percent) in settings.as_flattened() {
        let mut reaches = |target_percent| {
            let metrics = evaluate(hpa::Settings {
                target_percent,
                window: Duration::from_secs(seconds),
                tolerance_percent,
            })?;
            trials.push(Trial {
                setting: format!(
                    "target {target_percent}%, window {seconds} s, tolerance {tolerance_percent}%"
                ),
                metrics,
            });
            anyhow::Ok(metrics.success_rate >= success)
        };
        let mut highest = None;
        for target in (10..=95).step_by(COARSE_PERCENT as usize) {
            if reaches(target)? {
                highest = Some(target);
            }
        }
        if let Some(highest) = highest {
            for target in highest + 1..(highest + COARSE_PERCENT).min(95) {
                reaches(target)?;
            }
        }
    }
    Ok(trials)
}

/// Sweeps the target utilization at the expected peak, and keeps the other default settings.
pub fn of_forecast(evaluate: impl Fn(Forecast) -> Result<ScalingMetrics>) -> Result<Vec<Trial>> {
    let trial = |percent: u8| {
        let utilization = f32::from(percent) / 100.0;
        Ok(Trial {
            setting: format!("{percent}% at the expected peak"),
            metrics: evaluate(Forecast {
                utilization,
                ..Forecast::default()
            })?,
        })
    };
    [50, 60, 65, 68, 71, 74, 77, 80, 85, 95]
        .into_iter()
        .map(trial)
        .collect()
}

/// The cheapest interpolation between two trials that has the given success rate. If every trial
/// reaches that rate, this is the cheapest trial. If none does, it is the most successful one.
pub fn interpolate(trials: &[Trial], success: f64) -> Option<ScalingMetrics> {
    let (above, below): (Vec<_>, Vec<_>) = trials
        .iter()
        .map(|trial| trial.metrics)
        .partition(|metrics| metrics.success_rate >= success);
    let blend = |low: &ScalingMetrics, high: &ScalingMetrics| {
        let part = (success - low.success_rate) / (high.success_rate - low.success_rate);
        ScalingMetrics::combine(&[*low, *high], |ends| ends[0] + part * (ends[1] - ends[0]))
    };
    let blends = above
        .iter()
        .flat_map(|high| below.iter().map(|low| blend(low, high)));
    let by_cost =
        |a: &ScalingMetrics, b: &ScalingMetrics| a.replica_hours.total_cmp(&b.replica_hours);
    let cheapest = blends.chain(above.iter().copied()).min_by(by_cost);
    cheapest.or_else(|| {
        let by_success =
            |a: &ScalingMetrics, b: &ScalingMetrics| a.success_rate.total_cmp(&b.success_rate);
        below
            .into_iter()
            .max_by(|a, b| by_success(a, b).then(by_cost(b, a)))
    })
}
