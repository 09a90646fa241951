//! What a baseline would cost at a given success rate, if it had been tuned on this very run.

use std::time::Duration;

use anyhow::Result;

use super::hpa;
use super::run::Figures;
use crate::decide::scale::forecast::Forecast;

const HPA_WINDOWS: [u64; 3] = [60, 300, 900];
const COARSE_PERCENT: u32 = 5;

/// One setting of a baseline, and its means over the seeds.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Point {
    pub setting: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Targets from 10% to 95%, in steps of 1% where they pass `success`, so that interpolation does
/// not overstate the HPA's cost.
pub fn of_hpa(success: f64, play: impl Fn(hpa::Settings) -> Result<Figures>) -> Result<Vec<Point>> {
    let mut points = Vec::new();
    for seconds in HPA_WINDOWS {
        let mut reaches = |target_percent| {
            let figures = play(hpa::Settings {
                target_percent,
                window: Duration::from_secs(seconds),
            })?;
            points.push(Point {
                setting: format!("target {target_percent}%, window {seconds} s"),
                figures,
            });
            anyhow::Ok(figures.success_rate >= success)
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
    Ok(points)
}

/// The shipped settings, with the use at the expected peak varied.
pub fn of_forecast(play: impl Fn(Forecast) -> Result<Figures>) -> Result<Vec<Point>> {
    let point = |percent: u8| {
        let utilization = f32::from(percent) / 100.0;
        Ok(Point {
            setting: format!("{percent}% at the expected peak"),
            figures: play(Forecast {
                utilization,
                ..Forecast::default()
            })?,
        })
    };
    [50, 60, 65, 68, 71, 74, 77, 80, 85, 95]
        .into_iter()
        .map(point)
        .collect()
}

/// The cheapest blend of two points that has the given success rate. Where no point falls short
/// of it, the cheapest point; where none reaches it, the most successful.
pub fn interpolate(points: &[Point], success: f64) -> Option<Figures> {
    let (above, below): (Vec<_>, Vec<_>) = points
        .iter()
        .map(|point| point.figures)
        .partition(|figures| figures.success_rate >= success);
    let blend = |low: &Figures, high: &Figures| {
        let part = (success - low.success_rate) / (high.success_rate - low.success_rate);
        Figures::combine(&[*low, *high], |ends| ends[0] + part * (ends[1] - ends[0]))
    };
    let blends = above
        .iter()
        .flat_map(|high| below.iter().map(|low| blend(low, high)));
    let by_cost = |a: &Figures, b: &Figures| a.replica_hours.total_cmp(&b.replica_hours);
    let cheapest = blends.chain(above.iter().copied()).min_by(by_cost);
    cheapest.or_else(|| {
        let by_success = |a: &Figures, b: &Figures| a.success_rate.total_cmp(&b.success_rate);
        below
            .into_iter()
            .max_by(|a, b| by_success(a, b).then(by_cost(b, a)))
    })
}
