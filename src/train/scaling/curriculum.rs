//! The worlds that the agents train on, and the held-back ones that judge them.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::sim::scaling::generator::{self, Load};
use crate::sim::scaling::world::{Variation, World};
use crate::store::requests::Requests;

/// An hour of history, then three hours.
const HISTORY_STEPS: usize = 240;
const EPISODE_STEPS: usize = HISTORY_STEPS + 720;
const APPLICATIONS: usize = 32;
const HELD_BACK_APPLICATIONS: usize = 96;
/// Each series is cut into this many parts, and the last is held back.
const HELD_BACK_PART: usize = 5;
/// How often each kind of load is drawn. The given traces share their weight.
const GIVEN_WEIGHT: f64 = 0.8;
const DAILY_WEIGHT: f64 = 0.17;
const CROWD_WEIGHT: f64 = 0.03;

struct Source {
    training: Vec<Vec<f32>>,
    held_back: Vec<Vec<f32>>,
}

pub struct Curriculum {
    daily: Source,
    crowds: Source,
    given: Vec<Source>,
    services: RangeInclusive<usize>,
}

impl Curriculum {
    pub fn generated(seed: u64, services: RangeInclusive<usize>) -> Self {
        // Seed 0 is what `simulate-scaling` reports on.
        let source = |load| Source::split(generator::requests(load, !seed), 1.0);
        Self {
            daily: source(Load::Daily),
            crowds: source(Load::FlashCrowd),
            given: Vec::new(),
            services,
        }
    }

    /// Trains on only the first `share` of what is not held back.
    pub fn add(&mut self, requests: Requests, share: f32) -> Result<()> {
        let source = Source::split(requests, share);
        ensure!(
            !source.training.is_empty() && !source.held_back.is_empty(),
            "too short to learn from: it takes a series of 20 hours, and 4 hours of it within --data-share"
        );
        self.given.push(source);
        Ok(())
    }

    pub fn training_world(&self, rng: &mut Pcg64) -> World<'_> {
        let share = GIVEN_WEIGHT / self.given.len().max(1) as f64;
        let given = self.given.iter().map(|source| (source, share));
        let sources: Vec<_> = [(&self.daily, DAILY_WEIGHT), (&self.crowds, CROWD_WEIGHT)]
            .into_iter()
            .chain(given)
            .collect();
        self.world(APPLICATIONS, rng, |rng| {
            let drawn = sources.choose_weighted(rng, |&(_, weight)| weight);
            &drawn.map_or(&self.daily, |&(source, _)| source).training
        })
    }

    /// Returns a world for each given trace, and one of generated load.
    pub fn held_back_worlds(&self) -> Vec<World<'_>> {
        let rng = &mut Pcg64::seed_from_u64(0);
        let sources = self.given.iter().chain([&self.daily]);
        sources
            .map(|source| self.world(HELD_BACK_APPLICATIONS, rng, |_| &source.held_back))
            .collect()
    }

    fn world<'a>(
        &self,
        applications: usize,
        rng: &mut Pcg64,
        pick: impl Fn(&mut Pcg64) -> &'a [Vec<f32>],
    ) -> World<'a> {
        let mut world = World {
            history: HISTORY_STEPS,
            ..World::default()
        };
        for _ in 0..applications {
            let Some(series) = pick(rng).choose(rng) else {
                continue;
            };
            let start = rng.random_range(0..=series.len() - EPISODE_STEPS);
            let variation = draw_variation(rng);
            let application = generator::application(self.services.clone(), rng);
            let rates = &series[start..start + EPISODE_STEPS];
            world.add(&application, rates, variation, rng);
        }
        world
    }
}

fn draw_variation(rng: &mut Pcg64) -> Variation {
    let size = 2_f32.powf(rng.random_range(-1.7..0.7));
    let unusual = rng.random_bool(0.2).then(|| rng.random_range(2.5..8.0));
    let cpu_only = rng.random_bool(0.1);
    Variation {
        size,
        tolerated_slowdown: match unusual {
            // An agent that sees no latency cannot know of an unusual objective.
            Some(slowdown) if !cpu_only => slowdown,
            _ => Variation::default().tolerated_slowdown,
        },
        cpu_only,
        ..Variation::default()
    }
}

impl Source {
    fn split(requests: Requests, share: f32) -> Self {
        let (mut training, mut held_back) = (Vec::new(), Vec::new());
        for mut series in requests.series {
            held_back.push(series.split_off(series.len() - series.len() / HELD_BACK_PART));
            series.truncate((share * series.len() as f32) as usize);
            training.push(series);
        }
        for part in [&mut training, &mut held_back] {
            part.retain(|series| series.len() >= EPISODE_STEPS);
        }
        Self {
            training,
            held_back,
        }
    }
}
