//! Seeded synthetic load, for when no trace is given.

use std::f32::consts::TAU;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use rand_pcg::Pcg64;

use crate::cluster::Usage;
use crate::store::trace::{Series, Trace};

const HOUR: f32 = 3600.0;
const DAY: f32 = 24.0 * HOUR;
const GIB: f32 = (1 << 30) as f32;
/// How many workloads switch on and off together.
const GROUP_SIZE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Constant, with no noise at all.
    Flat,
    Steady,
    Diurnal,
    /// Idle, with bursts of its own.
    Bursts,
    /// Idle, with bursts that it shares with others.
    Group,
}

#[derive(Clone, Debug)]
pub struct Generator {
    pub workloads: usize,
    pub steps: usize,
    pub step: Duration,
    /// These shapes are assigned to workloads round-robin.
    pub shapes: &'static [Shape],
}

impl Default for Generator {
    /// A week of mixed load.
    fn default() -> Self {
        use Shape::{Bursts, Diurnal, Group, Steady};
        Self {
            workloads: 120,
            steps: 7 * super::STEPS_PER_DAY,
            step: super::STEP,
            shapes: &[Steady, Diurnal, Bursts, Steady, Diurnal, Group],
        }
    }
}

impl Generator {
    pub fn trace(&self, seed: u64) -> Trace {
        let rng = &mut Pcg64::seed_from_u64(seed);
        let mut group = Vec::new();
        let mut group_members = 0_usize;
        let mut series = Vec::new();
        for (index, &shape) in self.shapes.iter().cycle().take(self.workloads).enumerate() {
            let size = 0.4 * lognormal(rng, 0.8).min(4.0);
            let (levels, jitter) = match shape {
                Shape::Flat => (vec![1.0; self.steps], 0.0),
                Shape::Steady => (vec![1.0; self.steps], 0.08),
                Shape::Diurnal => (self.diurnal(rng), 0.08),
                Shape::Bursts => (self.bursts(rng), 0.05),
                Shape::Group => {
                    if group_members.is_multiple_of(GROUP_SIZE) {
                        group = self.bursts(rng);
                    }
                    group_members += 1;
                    (group.clone(), 0.05)
                }
            };
            let memory = size.sqrt() * lognormal(rng, 0.5) * GIB;
            let usage = |level: f32| Usage {
                cpu: size * level * lognormal(rng, jitter),
                memory: memory * (0.9 + 0.1 * level),
            };
            series.push(Series {
                workload: format!("{shape:?}-{index}").to_lowercase(),
                usage: levels.into_iter().map(usage).collect(),
            });
        }
        Trace { series }
    }

    fn seconds(&self) -> impl Iterator<Item = f32> {
        (0..self.steps).map(|index| index as f32 * self.step.as_secs_f32())
    }

    fn diurnal(&self, rng: &mut Pcg64) -> Vec<f32> {
        let swing = rng.random_range(0.2..0.8);
        let peak = rng.random_range(8.0..20.0) * HOUR;
        self.seconds()
            .map(|time| 1.0 + swing * (TAU * (time - peak) / DAY).cos())
            .collect()
    }

    fn bursts(&self, rng: &mut Pcg64) -> Vec<f32> {
        let (idle, busy) = (0.1, rng.random_range(3.0..6.0));
        let mean_burst = 2.0 * HOUR * lognormal(rng, 1.0);
        let busy_share = rng.random_range(0.1..0.35);
        let mean_pause = mean_burst * (1.0 - busy_share) / busy_share;
        let mut on = !rng.random_bool(busy_share.into());
        let mut next_switch = 0.0;
        let level = |time| {
            if time >= next_switch {
                on = !on;
                next_switch =
                    time + rng.sample::<f32, _>(Exp1) * if on { mean_burst } else { mean_pause };
            }
            if on { busy } else { idle }
        };
        self.seconds().map(level).collect()
    }
}

pub fn lognormal(rng: &mut Pcg64, sigma: f32) -> f32 {
    (sigma * rng.sample::<f32, _>(StandardNormal)).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_decides_the_trace() {
        let generator = Generator::default();
        assert!(generator.trace(1) == generator.trace(1));
        assert!(generator.trace(1) != generator.trace(2));
    }

    #[test]
    fn a_group_bursts_together_and_apart_from_the_next() {
        let generator = Generator {
            shapes: &[Shape::Group],
            ..Generator::default()
        };
        let trace = generator.trace(1);
        let busy = |index: usize| -> Vec<bool> {
            let cpu = trace.series[index].usage.iter().map(|usage| usage.cpu);
            let peak = cpu.clone().fold(0.0, f32::max);
            cpu.map(|cpu| cpu > peak / 4.0).collect()
        };
        assert!(busy(0) == busy(GROUP_SIZE - 1));
        assert!(busy(0) != busy(GROUP_SIZE));
    }
}
