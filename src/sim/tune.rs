//! The grid search that gives each baseline its best settings for a scenario.
//!
//! Every point of a coarse grid runs on two worlds, and the best few run on all of them. Coordinate
//! descent on the finer axes then refines the best one.

use std::collections::HashMap;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::baselines::Thresholds;
use super::runner::{PACKED_HOT_SHARE, PolicyName, PolicyRunner, Tuning};
use super::world::World;
use crate::decide::objective::Objective;

const SCREENING_WORLDS: usize = 2;
/// One point of the coarse grid in this many goes on to all worlds.
const FINALIST_EVERY: usize = 16;
const MIN_FINALISTS: usize = 2;
/// The penalty, in nodes, per unit of hot share above the limit. It is large enough to outweigh any
/// saving.
const HOT_PENALTY: f64 = 10_000.0;

#[derive(Clone, Copy)]
struct Axis {
    setting: &'static str,
    /// The subset of `values` that is in the coarse grid.
    coarse: &'static [f64],
    /// All candidate values, in ascending order.
    values: &'static [f64],
}

const fn axis(setting: &'static str, coarse: &'static [f64], values: &'static [f64]) -> Axis {
    Axis {
        setting,
        coarse,
        values,
    }
}

const UTILIZATIONS: &[f64] = &[
    0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.88, 0.9, 0.92, 0.95,
    1.0,
];
const WEIGHTS: &[f64] = &[1.0, 2.0, 5.0, 10.0, 30.0, 100.0];
const THRESHOLDS: [Axis; 4] = [
    axis("hotCpu", &[0.7, 0.8, 0.92], UTILIZATIONS),
    axis("coldCpu", &[0.3, 0.5, 0.65, 0.85], UTILIZATIONS),
    axis("hotMemory", &[0.8, 1.0], UTILIZATIONS),
    axis("coldMemory", &[0.55, 0.8], UTILIZATIONS),
];
const DEVIATIONS: &[f64] = &[0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 1.0];
const DEVIATION_THRESHOLDS: [Axis; 4] = [
    axis("hotCpu", &[0.1, 0.2, 0.3], DEVIATIONS),
    axis("coldCpu", &[0.02, 0.15], DEVIATIONS),
    axis("hotMemory", &[0.2, 1.0], DEVIATIONS),
    axis("coldMemory", &[0.0], DEVIATIONS),
];
const LOAD_AWARE: [Axis; 4] = [
    axis("weight", &[1.0, 30.0], WEIGHTS),
    axis("cpuWeight", &[0.8], &[0.5, 0.67, 0.8, 0.9, 1.0]),
    axis("filterCpu", &[0.65, 0.95], UTILIZATIONS),
    axis("filterMemory", &[0.95], UTILIZATIONS),
];
const NETWORK: [Axis; 1] = [axis("networkWeight", &[5.0], WEIGHTS)];
const TRIMARAN: [Axis; 4] = [
    axis("weight", &[1.0, 5.0, 100.0], WEIGHTS),
    axis(
        "windowMinutes",
        &[15.0, 360.0, 1440.0],
        &[5.0, 15.0, 60.0, 360.0, 1440.0],
    ),
    axis("margin", &[0.0, 1.0, 2.0], &[0.0, 0.5, 1.0, 2.0, 3.0]),
    axis("packingTarget", &[0.4], UTILIZATIONS),
];
/// The same axes, with a coarse grid that is small enough to multiply by the descheduler's.
const TRIMARAN_BESIDE_DESCHEDULER: [Axis; 4] = [
    axis("weight", &[2.0, 30.0], WEIGHTS),
    axis("windowMinutes", &[15.0], TRIMARAN[1].values),
    axis("margin", &[0.5], TRIMARAN[2].values),
    TRIMARAN[3],
];
const PAYBACK_MINUTES: &[f64] = &[5.0, 7.0, 10.0, 15.0, 25.0, 40.0, 60.0, 120.0, 240.0];
const ROOM: Axis = axis("roomWeight", &[3.0], &[0.0, 1.0, 3.0, 8.0]);
const GREEDY: [Axis; 3] = [
    axis("paybackMinutes", &[10.0, 25.0], PAYBACK_MINUTES),
    axis("varianceWeight", &[1.0], &[0.0, 0.25, 0.5, 1.0, 2.0, 3.0]),
    ROOM,
];
/// What is foreseen has no variance.
const CLAIRVOYANT: [Axis; 3] = [
    axis("paybackMinutes", &[25.0, 40.0], PAYBACK_MINUTES),
    axis("varianceWeight", &[0.0], &[0.0]),
    ROOM,
];

/// Tunes those of `policies` that are tuned variants, and leaves the others as in `start`.
/// `found` is called with each policy's best score.
pub fn tune(
    worlds: &[World],
    policies: &[PolicyName],
    start: Tuning,
    mut found: impl FnMut(PolicyName, f64),
) -> Result<Tuning> {
    let mut tuned = json!(start);
    for &policy in policies {
        let (key, other_axes) = match policy {
            PolicyName::DeschedulerTuned => ("descheduler", Vec::new()),
            PolicyName::TrimaranTuned => ("trimaran", TRIMARAN.to_vec()),
            PolicyName::DeschedulerTrimaranTuned => {
                ("descheduler-trimaran", TRIMARAN_BESIDE_DESCHEDULER.to_vec())
            }
            PolicyName::KoordinatorTuned => ("koordinator", LOAD_AWARE.to_vec()),
            PolicyName::NetworkAwareTuned => {
                ("network-aware", [&LOAD_AWARE[..], &NETWORK].concat())
            }
            PolicyName::GreedyTuned => ("greedy", GREEDY.to_vec()),
            PolicyName::GreedyForecast => ("greedy-forecast", GREEDY.to_vec()),
            PolicyName::Clairvoyant => ("clairvoyant", CLAIRVOYANT.to_vec()),
            _ => continue,
        };
        let kinds: &[(_, &[Axis])] = match policy {
            PolicyName::TrimaranTuned
            | PolicyName::GreedyTuned
            | PolicyName::GreedyForecast
            | PolicyName::Clairvoyant => &[(Thresholds::Absolute, &[])],
            _ => &[
                (Thresholds::Absolute, &THRESHOLDS),
                (Thresholds::Deviation, &DEVIATION_THRESHOLDS),
            ],
        };
        let mut least = f64::INFINITY;
        for &(thresholds, axes) in kinds {
            let mut search = Search {
                worlds,
                policy,
                key,
                thresholds,
                axes: [axes, &other_axes].concat(),
                scores: HashMap::new(),
            };
            let (best, score) = search.best()?;
            if score < least {
                least = score;
                tuned[key] = search.settings(&best)[key].take();
            }
        }
        found(policy, least);
    }
    Ok(serde_json::from_value(tuned)?)
}

/// An index into each axis's values.
type GridPoint = Vec<usize>;

struct Search<'a> {
    worlds: &'a [World<'a>],
    policy: PolicyName,
    key: &'static str,
    thresholds: Thresholds,
    axes: Vec<Axis>,
    /// For each point tried, its score on the first worlds.
    scores: HashMap<GridPoint, Vec<f64>>,
}

impl Search<'_> {
    fn coarse_grid(&self) -> Vec<GridPoint> {
        let mut grid = vec![GridPoint::new()];
        for Axis { coarse, values, .. } in &self.axes {
            let indices = (0..values.len()).filter(|&index| coarse.contains(&values[index]));
            let with = |index| grid.iter().map(move |point| [point, &[index][..]].concat());
            grid = indices.flat_map(with).collect();
        }
        grid
    }

    fn best(&mut self) -> Result<(GridPoint, f64)> {
        let grid = self.coarse_grid();
        let count = (grid.len() / FINALIST_EVERY).max(MIN_FINALISTS);
        let screened = self.ranked(grid, SCREENING_WORLDS)?.into_iter();
        let finalists = screened.take(count).map(|(point, _)| point).collect();
        let mut best = self.ranked(finalists, self.worlds.len())?.swap_remove(0);
        loop {
            let before = best.1;
            for axis in 0..self.axes.len() {
                let here = best.0[axis];
                let steps = [
                    here,
                    here.saturating_sub(1),
                    (here + 1).min(self.axes[axis].values.len() - 1),
                ];
                let neighbors = steps.map(|index| {
                    let mut point = best.0.clone();
                    point[axis] = index;
                    point
                });
                best = self
                    .ranked(neighbors.into(), self.worlds.len())?
                    .swap_remove(0);
            }
            if best.1 >= before {
                return Ok(best);
            }
        }
    }

    /// Ranks grid points by their mean score on the first `worlds` worlds, best first.
    fn ranked(&mut self, points: Vec<GridPoint>, worlds: usize) -> Result<Vec<(GridPoint, f64)>> {
        let worlds = &self.worlds[..worlds.min(self.worlds.len())];
        let mut ranked = Vec::new();
        for point in points {
            let runner = PolicyRunner {
                tuned: serde_json::from_value(self.settings(&point))?,
                ..PolicyRunner::default()
            };
            let (policy, scores) = (self.policy, self.scores.entry(point.clone()).or_default());
            let score = |world: &World| {
                let metrics = runner.run(policy, world, None)?.metrics;
                Ok(match world.scenario.objective {
                    Objective::Balance => metrics.objective,
                    Objective::Pack => {
                        metrics.objective
                            + HOT_PENALTY * (metrics.hot_share - PACKED_HOT_SHARE).max(0.0)
                    }
                })
            };
            scores.extend(
                worlds[scores.len()..]
                    .par_iter()
                    .map(score)
                    .collect::<Result<Vec<_>>>()?,
            );
            ranked.push((point, scores.iter().sum::<f64>() / scores.len() as f64));
        }
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(ranked)
    }

    fn settings(&self, point: &GridPoint) -> Value {
        let mut settings = json!(Tuning::default());
        if self.thresholds == Thresholds::Deviation {
            *slot(&mut settings[self.key], "thresholds") = json!(self.thresholds);
        }
        for (axis, &index) in self.axes.iter().zip(point) {
            // Whole numbers are written as integers, because some settings are counts.
            let value = axis.values[index];
            *slot(&mut settings[self.key], axis.setting) = if value.fract() == 0.0 {
                json!(value as u64)
            } else {
                json!(value)
            };
        }
        settings
    }
}

/// Where a setting is kept: among a policy's own, or those of the part of it that has one of that name.
fn slot<'a>(settings: &'a mut Value, name: &str) -> &'a mut Value {
    let mut parts = settings.as_object().into_iter().flatten();
    match parts.find_map(|(part, own)| own.get(name).map(|_| part.clone())) {
        Some(part) => &mut settings[part][name],
        None => &mut settings[name],
    }
}
