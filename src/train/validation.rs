//! Which parts of a recording teach, choose and judge; and whether a candidate has earned promotion.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::RngExt;
use rand_pcg::Pcg64;
use rayon::prelude::*;
use serde::Serialize;

use crate::decide::rebalance::plan::Planner;
use crate::decide::scorer::Scorer;
use crate::model::{self, Engine, MigrationNetwork, QNetwork};
use crate::sim::STEPS_PER_DAY;
use crate::sim::controller::Controller;
use crate::sim::replay::Recording;
use crate::sim::runner::checked;
use crate::sim::world::World;
use crate::store::recording::civil;

const MIN_STEPS: usize = 8;
/// Of the steps that are not held back, the last so many choose among checkpoints.
const CHOOSING_SHARE: f64 = 0.25;
/// One early move changes all that follow, so a period is replayed from several starts.
const GATE_REPLAYS: u64 = 6;
/// Bounds the time that an episode on a large cluster takes.
const NODE_STEPS_AN_EPISODE: usize = 20_000;
const EPISODE_STEPS: (usize, usize) = (36, 2 * STEPS_PER_DAY);

/// A recording in three periods, in this order.
pub struct Periods {
    recording: Recording,
    teaching: Range<usize>,
    choosing: Range<usize>,
    judging: Range<usize>,
}

/// The models that a replay runs under. With neither, it is the analytic policy.
#[derive(Clone, Copy, Default)]
pub struct Contender<'a> {
    pub placement: Option<&'a [u8]>,
    pub migration: Option<&'a [u8]>,
}

/// Costs are the objective's mean over the replays of the held-back period.
#[derive(Serialize)]
pub struct Validation {
    pub passed: bool,
    /// Too little was held back for any candidate to pass.
    pub too_short: bool,
    pub candidate: f64,
    pub current: f64,
    pub analytic: f64,
    pub margin: f64,
    pub held_back_from: jiff::Timestamp,
    pub held_back_to: jiff::Timestamp,
}

impl Validation {
    pub fn state_in(&self, onnx: &mut Vec<u8>) -> serde_json::Result<()> {
        model::add_property(onnx, model::GATE_KEY, serde_json::to_string(self)?);
        Ok(())
    }
}

impl Periods {
    pub fn new(mut recording: Recording, held_back: f64) -> Result<Self> {
        let steps = recording.steps();
        ensure!(
            steps >= MIN_STEPS,
            "too short to train on and to hold a later period back: it has {steps} steps, and {MIN_STEPS} are the fewest"
        );
        let last = |share: f64, of: usize| ((share * of as f64) as usize).clamp(2, of - 2);
        let judged_from = (steps - last(held_back, steps)).max(4);
        let chosen_from = judged_from - last(CHOOSING_SHARE, judged_from);
        recording.fit_backgrounds(judged_from);
        Ok(Self {
            recording,
            teaching: 0..chosen_from,
            choosing: chosen_from..judged_from,
            judging: judged_from..steps,
        })
    }

    /// Without the time in which nothing was recorded.
    pub fn held_back(&self) -> Duration {
        self.recording.timeline.step * self.judging.len() as u32
    }

    pub fn end(&self) -> jiff::Timestamp {
        let timeline = &self.recording.timeline;
        civil(timeline.steps[self.judging.end - 1].at + timeline.step)
    }

    pub(super) fn training_world(&self, rng: &mut Pcg64) -> World<'_> {
        let longest = NODE_STEPS_AN_EPISODE / self.recording.timeline.nodes.len();
        let longest = longest.clamp(EPISODE_STEPS.0, EPISODE_STEPS.1);
        let length = (self.teaching.len() / 2).min(longest);
        let start = rng.random_range(1..=self.teaching.end - length);
        self.recording.world(
            longest.min(STEPS_PER_DAY),
            start..start + length,
            rng.random(),
        )
    }

    pub(super) fn choosing_worlds(&self, count: u64) -> Vec<World<'_>> {
        self.replays(&self.choosing, count)
    }

    /// They start at even distances through the period's first half, after a day of watching.
    fn replays(&self, period: &Range<usize>, count: u64) -> Vec<World<'_>> {
        let world = |seed: u64| {
            let start = period.start + period.len() * seed as usize / (2 * count as usize);
            self.recording.world(STEPS_PER_DAY, start..period.end, seed)
        };
        (0..count).map(world).collect()
    }

    /// The candidate passes if it costs less than each of the others, by `margin` of their cost,
    /// over a period no shorter than `least`.
    pub fn judge(
        &self,
        candidate: Contender,
        current: Contender,
        margin: f64,
        least: Duration,
    ) -> Result<Validation> {
        let worlds = self.replays(&self.judging, GATE_REPLAYS);
        let cost = |contender: Contender| {
            let costs = worlds.par_iter().map(|world| contender.cost(world));
            let costs: Vec<_> = costs.collect::<Result<_>>()?;
            anyhow::Ok(costs.iter().sum::<f64>() / costs.len() as f64)
        };
        let (candidate, current) = (cost(candidate)?, cost(current)?);
        let (analytic, timeline) = (cost(Contender::default())?, &self.recording.timeline);
        let too_short = self.held_back() < least;
        Ok(Validation {
            too_short,
            passed: !too_short && candidate < (1.0 - margin) * current.min(analytic),
            candidate,
            current,
            analytic,
            margin,
            held_back_from: civil(timeline.steps[self.judging.start].at),
            held_back_to: self.end(),
        })
    }
}

impl Contender<'_> {
    fn cost(self, world: &World) -> Result<f64> {
        let network = self
            .placement
            .map(|it| QNetwork::from_onnx(it, Engine::Auto));
        let scorer = network
            .transpose()?
            .map_or_else(Scorer::analytic, Scorer::learned);
        let policy = self
            .migration
            .map(|it| MigrationNetwork::from_onnx(it, Engine::Auto));
        let planner = policy.transpose()?.map(Planner::with_policy);
        let controller = Controller::new(world, scorer).with_planner(planner.unwrap_or_default());
        Ok(checked(world, controller)?.figures.objective)
    }
}
