//! Seeded request rates and call graphs, for when no file is given, and for training.

use std::f32::consts::TAU;
use std::ops::RangeInclusive;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

use super::STEPS_PER_DAY;
use crate::store::calls::{Application, Callee};
use crate::store::requests::Requests;

pub const SERVICES: RangeInclusive<usize> = 2..=10;
const SERIES: usize = 10;
const APPLICATIONS: usize = 50;
const STEPS: usize = 3 * STEPS_PER_DAY;
const STEPS_PER_MINUTE: usize = 4;
const FLASH_CROWD_FACTOR: f32 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Load {
    /// A daily wave with noise, from nearly none to much
    Daily,
    /// Steady load that grows tenfold within a minute, twice a day, for 10 to 60 minutes
    FlashCrowd,
}

pub fn requests(load: Load, seed: u64) -> Requests {
    let rng = &mut Pcg64::seed_from_u64(seed);
    let series = |_| match load {
        Load::Daily => {
            let (swing, noise) = (rng.random_range(0.1..0.7), rng.random_range(0.1..0.55_f32));
            daily(swing, noise.powi(2), rng)
        }
        Load::FlashCrowd => with_flash_crowds(daily(0.1, 0.04, rng), rng),
    };
    Requests {
        series: (0..SERIES).map(series).collect(),
    }
}

fn daily(swing: f32, noise: f32, rng: &mut Pcg64) -> Vec<f32> {
    let (phase, persistence) = (rng.random_range(0.0..TAU), rng.random_range(0.8..0.98_f32));
    let (steps_per_sample, mut drift) = (1 << rng.random_range(0..=2), 0.0_f32);
    let mut rates = Vec::with_capacity(STEPS);
    for step in (0..STEPS).step_by(steps_per_sample) {
        let mut normal = || noise * rng.sample::<f32, _>(StandardNormal);
        drift = persistence * drift + 0.7 * (1.0 - persistence.powi(2)).sqrt() * normal();
        let wave = 1.0 + swing * (phase + TAU * step as f32 / STEPS_PER_DAY as f32).sin();
        let rate = 100.0 * wave * (1.0 + drift + normal()).max(0.0);
        rates.resize(step + steps_per_sample, rate);
    }
    rates
}

fn with_flash_crowds(mut rates: Vec<f32>, rng: &mut Pcg64) -> Vec<f32> {
    for half_day in rates.chunks_mut(STEPS_PER_DAY / 2) {
        let length = STEPS_PER_MINUTE * rng.random_range(10..=60);
        let start = rng.random_range(0..half_day.len() - length);
        let rise = rng.random_range(1..=STEPS_PER_MINUTE) as f32;
        for (since, rate) in half_day[start..start + length].iter_mut().enumerate() {
            *rate *= 1.0 + (FLASH_CROWD_FACTOR - 1.0) * ((since + 1) as f32 / rise).min(1.0);
        }
    }
    rates
}

/// The applications that `simulate-scaling` samples from. Training generates different ones.
pub fn applications(services: RangeInclusive<usize>) -> Vec<Application> {
    let rng = &mut Pcg64::seed_from_u64(u64::MAX);
    (0..APPLICATIONS)
        .map(|_| application(services.clone(), rng))
        .collect()
}

/// Generates a call graph between a chain and a fan-out, in which some services have two callers.
pub fn application(services: RangeInclusive<usize>, rng: &mut Pcg64) -> Application {
    let (count, fan) = (rng.random_range(services), rng.random_range(0.0..0.8));
    let callee = |index: usize| {
        let mut callers = Vec::new();
        if index > 0 {
            callers.push(match rng.random_range(0.0..1.0) {
                draw if draw < fan => 0,
                draw if draw < 0.5 + fan / 2.0 => rng.random_range(0..index),
                _ => index - 1,
            });
            let second = rng.random_range(0..index);
            callers.extend((rng.random_bool(0.3) && second != callers[0]).then_some(second));
        }
        let with_calls = |caller| (caller, *[1.0, 1.0, 1.0, 2.0].choose(rng).unwrap_or(&1.0));
        Callee {
            from_users: if index == 0 { 1.0 } else { 0.0 },
            callers: callers.into_iter().map(with_calls).collect(),
        }
    };

    Application {
        services: (0..count).map(callee).collect(),
    }
}
