//! Splits a recording into periods for training, checkpoint selection and validation, and decides whether a candidate may be promoted.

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
use crate::sim::runner::run_without_fallback;
use crate::sim::world::World;
use crate::store::recording::to_jiff;

const MIN_STEPS: usize = 8;
/// This share of the steps before the validation period is used to choose among checkpoints.
const SELECTION_SHARE: f64 = 0.25;
/// One early move changes all that follow, so a period is replayed from several starts.
const GATE_REPLAYS: u64 = 6;
/// Bounds the time that an episode on a large cluster takes.
const NODE_STEPS_PER_EPISODE: usize = 20_000;
const MIN_EPISODE_STEPS: usize = 36;
const MAX_EPISODE_STEPS: usize = 2 * STEPS_PER_DAY;

/// A recording in three periods, in this order.
pub struct Periods {
    recording: Recording,
    training: Range<usize>,
    selection: Range<usize>,
    validation: Range<usize>,
}

/// The models that a replay runs under. With neither, it is the analytic policy.
#[derive(Clone, Copy, Default)]
pub struct Models<'a> {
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
    pub fn write_to(&self, onnx: &mut Vec<u8>) -> serde_json::Result<()> {
        model::add_property(
            onnx,
            model::PROMOTION_GATE_KEY,
            serde_json::to_string(self)?,
        );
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
        let validation_start = (steps - last(held_back, steps)).max(4);
        let selection_start = validation_start - last(SELECTION_SHARE, validation_start);
        recording.estimate_background_usage(validation_start);
        Ok(Self {
            recording,
            training: 0..selection_start,
            selection: selection_start..validation_start,
            validation: validation_start..steps,
        })
    }

    /// The length of the validation period, not counting gaps in the recording.
    pub fn held_back(&self) -> Duration {
        self.recording.timeline.step * self.validation.len() as u32
    }

    pub fn end(&self) -> jiff::Timestamp {
        let timeline = &self.recording.timeline;
        to_jiff(timeline.steps[self.validation.end - 1].at + timeline.step)
    }

    pub(super) fn training_world(&self, rng: &mut Pcg64) -> World<'_> {
        let max_steps = NODE_STEPS_PER_EPISODE / self.recording.timeline.nodes.len();
        let max_steps = max_steps.clamp(MIN_EPISODE_STEPS, MAX_EPISODE_STEPS);
        let length = (self.training.len() / 2).min(max_steps);
        let start = rng.random_range(1..=self.training.end - length);
        self.recording.world(
            max_steps.min(STEPS_PER_DAY),
            start..start + length,
            rng.random(),
        )
    }

    pub(super) fn selection_worlds(&self, count: u64) -> Vec<World<'_>> {
        self.replays(&self.selection, count)
    }

    /// The replays start at even intervals through the period's first half, each with a day of history.
    fn replays(&self, period: &Range<usize>, count: u64) -> Vec<World<'_>> {
        let world = |seed: u64| {
            let start = period.start + period.len() * seed as usize / (2 * count as usize);
            self.recording.world(STEPS_PER_DAY, start..period.end, seed)
        };
        (0..count).map(world).collect()
    }

    /// The candidate passes if it costs less than each of the others, by `margin` of their cost,
    /// over a period no shorter than `min_held_back`.
    pub fn evaluate(
        &self,
        candidate: Models,
        current: Models,
        margin: f64,
        min_held_back: Duration,
    ) -> Result<Validation> {
        let worlds = self.replays(&self.validation, GATE_REPLAYS);
        let cost = |models: Models| {
            let costs = worlds.par_iter().map(|world| models.cost(world));
            let costs: Vec<_> = costs.collect::<Result<_>>()?;
            anyhow::Ok(costs.iter().sum::<f64>() / costs.len() as f64)
        };
        let candidate = cost(candidate)?;
        let current = cost(current)?;
        let analytic = cost(Models::default())?;
        let timeline = &self.recording.timeline;
        let too_short = self.held_back() < min_held_back;
        Ok(Validation {
            too_short,
            passed: !too_short && candidate < (1.0 - margin) * current.min(analytic),
            candidate,
            current,
            analytic,
            margin,
            held_back_from: to_jiff(timeline.steps[self.validation.start].at),
            held_back_to: self.end(),
        })
    }
}

impl Models<'_> {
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
        Ok(run_without_fallback(world, controller)?.metrics.objective)
    }
}
