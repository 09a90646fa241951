//! PPO for migration: migrate or stay, for each pod whose move is a close call by Q.
//!
//! A path is one pod's run of proposals, step after step, until it migrates or is no longer proposed.
//! Migrating earns what the move really saves on its two nodes, less its cost; staying earns nothing,
//! and keeps the choice open. Masked actions never reach the policy: see `decide::rebalance::proposal`.

mod episode;

use candle_core::{Result, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::Serialize;

use super::curriculum::{Curriculum, Task};
use super::{BestCheckpoint, Mlp, Progress, Trained, column, init_network, outputs, trainable};
use crate::decide::rebalance::plan::Planner;
use crate::decide::rebalance::proposal::FEATURE_COUNT;
use crate::decide::scorer::Scorer;
use crate::flags::within;
use crate::model::{Layer, LoadError, MigrationNetwork, QNetwork};
use crate::sim::controller::Controller;
use crate::sim::simulation;

const WIDTHS: [usize; 3] = [FEATURE_COUNT, 32, 1];
const BATCH: usize = 256;
const EPOCHS: usize = 4;
const ENTROPY_BONUS: f64 = 0.01;

type Features = [f32; FEATURE_COUNT];

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct Hyperparameters {
    /// Decides the weights, the worlds and the actions
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Rounds of play and improvement
    #[arg(long, default_value_t = 9, value_parser = within(1..=1_000_000_usize))]
    pub steps: usize,
    /// Runs of the simulator in each round
    #[arg(long, default_value_t = 3, value_parser = within(1..=1000_usize))]
    pub episodes_per_step: usize,
    /// Adam's
    #[arg(long, default_value_t = 0.001, value_parser = within(1e-6..=0.1))]
    pub learning_rate: f64,
    /// For each five-minute step. Later moves would have closed the same gap, so it is steep
    #[arg(long, default_value_t = 0.75, value_parser = within(0.0..=0.999_f32))]
    pub discount: f32,
    /// λ of generalised advantage estimation
    #[arg(long, default_value_t = 0.9, value_parser = within(0.0..=1.0_f32))]
    pub gae_lambda: f32,
    /// How far a round may change the probability of an action, as a part of it
    #[arg(long, default_value_t = 0.2, value_parser = within(0.01..=1.0_f32))]
    pub clip: f32,
}

/// Returns the checkpoint that did best on held-back worlds. `load` gives the Q-network to move by.
pub fn train(
    settings: &Hyperparameters,
    curriculum: &Curriculum,
    start: Option<&[Layer]>,
    load: impl Fn() -> std::result::Result<QNetwork, LoadError>,
    mut report: impl FnMut(Progress),
) -> anyhow::Result<Trained> {
    let rng = &mut Pcg64::seed_from_u64(settings.seed);
    let mut learner = Learner::new(settings, start, rng)?;
    let held_back = curriculum.held_back_worlds(Task::Migration);
    let held_back_costs = |actor: &Mlp| -> anyhow::Result<Vec<f64>> {
        let cost = |world| {
            let planner = Planner::with_policy(MigrationNetwork::from_dense(actor.to_dense()?));
            let mut controller =
                Controller::new(world, Scorer::learned(load()?)).with_planner(planner);
            Ok(simulation::run(world, &mut controller).metrics.objective)
        };
        held_back.iter().map(cost).collect()
    };
    let mut selection = BestCheckpoint::new(&learner.actor, held_back_costs(&learner.actor)?)?;

    for step in 1..=settings.steps {
        let mut paths = Vec::new();
        for _ in 0..settings.episodes_per_step {
            let world = curriculum.training_world(Task::Migration, rng);
            let scorer = Scorer::learned(load()?);
            let actor = learner.actor.to_dense()?;
            paths.extend(episode::play(&world, scorer, actor, settings.discount));
        }
        selection.losses.extend(learner.improve(&paths, rng)?);
        report(Progress::Step);
        if curriculum.is_checkpoint(step, settings.steps) {
            let costs = held_back_costs(&learner.actor)?;
            let score = selection.consider(step, &learner.actor, &costs)?;
            report(Progress::Scored(score));
        }
    }
    Ok(selection.trained)
}

#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub features: Features,
    pub prior: f32,
    /// The log odds of migrating, under the policy that made the choice.
    pub log_odds: f32,
    pub migrated: bool,
    /// The unit is the default cost of one move.
    pub reward: f32,
}

struct Target {
    choice: Choice,
    advantage: f32,
    value: f32,
}

pub(super) struct Learner {
    actor: Mlp,
    critic: Mlp,
    optimizer: AdamW,
    settings: Hyperparameters,
}

impl Learner {
    pub fn new(
        settings: &Hyperparameters,
        start: Option<&[Layer]>,
        rng: &mut Pcg64,
    ) -> Result<Self> {
        let mut variables = Vec::new();
        let actor = match start {
            Some(layers) => trainable(layers, &mut variables)?,
            None => init_network(&WIDTHS, &mut variables, rng)?,
        };
        let critic = init_network(&WIDTHS, &mut variables, rng)?;
        let parameters = ParamsAdamW {
            lr: settings.learning_rate,
            ..ParamsAdamW::default()
        };
        Ok(Self {
            actor,
            critic,
            optimizer: AdamW::new(variables, parameters)?,
            settings: settings.clone(),
        })
    }

    #[cfg(test)]
    pub fn log_odds(&self, rows: &[Features]) -> Result<Vec<f32>> {
        outputs(&self.actor, rows.iter().copied())?.to_vec1()
    }

    /// Returns each batch's loss.
    pub fn improve(&mut self, paths: &[Vec<Choice>], rng: &mut Pcg64) -> Result<Vec<f32>> {
        let mut targets = self.advantages(paths)?;
        let mut losses = Vec::new();
        for _ in 0..EPOCHS {
            targets.shuffle(rng);
            for batch in targets.chunks(BATCH) {
                let loss = self.loss(batch)?;
                self.optimizer.backward_step(&loss)?;
                losses.push(loss.to_scalar()?);
            }
        }
        Ok(losses)
    }

    /// Generalised advantage estimation, scaled to unit spread.
    fn advantages(&self, paths: &[Vec<Choice>]) -> Result<Vec<Target>> {
        let Hyperparameters {
            discount,
            gae_lambda,
            ..
        } = self.settings;
        let mut targets = Vec::new();
        for path in paths {
            let values: Vec<f32> =
                outputs(&self.critic, path.iter().map(|choice| choice.features))?.to_vec1()?;
            let (mut advantage, mut next_value) = (0.0, 0.0);
            for (&choice, &value) in path.iter().zip(&values).rev() {
                advantage = choice.reward + discount * next_value - value
                    + discount * gae_lambda * advantage;
                next_value = value;
                targets.push(Target {
                    choice,
                    advantage,
                    value: value + advantage,
                });
            }
        }
        let squares: f32 = targets.iter().map(|it| it.advantage.powi(2)).sum();
        let spread = (squares / targets.len() as f32).sqrt();
        for target in &mut targets {
            target.advantage /= spread.max(1e-6);
        }
        Ok(targets)
    }

    fn loss(&self, batch: &[Target]) -> Result<Tensor> {
        let each = |value: fn(&Target) -> f32| column(batch.iter().map(value));
        let rows = || batch.iter().map(|target| target.choice.features);
        let log_odds = (outputs(&self.actor, rows())? + each(|target| target.choice.prior)?)?;
        let side = each(|target| if target.choice.migrated { 1.0 } else { -1.0 })?;
        let probability = |log_odds: Tensor| {
            candle_nn::ops::sigmoid(&(log_odds * &side)?.clamp(-15.0_f32, 15.0_f32)?)
        };
        let new = probability(log_odds)?;
        let old = probability(each(|target| target.choice.log_odds)?)?;

        let ratio = (&new / old)?;
        let advantage = each(|target| target.advantage)?;
        let clip = self.settings.clip;
        let clipped = (ratio.clamp(1.0 - clip, 1.0 + clip)? * &advantage)?;
        let gain = (ratio * advantage)?.minimum(&clipped)?;
        let complement = new.affine(-1.0, 1.0)?;
        let negative_entropy = ((&new * new.log()?)? + (&complement * complement.log()?)?)?;
        let value_error = (outputs(&self.critic, rows())? - each(|target| target.value)?)?.sqr()?;
        ((value_error * 0.5)? - gain + (negative_entropy * ENTROPY_BONUS)?)?.mean_all()
    }
}

pub(super) fn sample(log_odds: f32, rng: &mut Pcg64) -> bool {
    rng.random::<f32>() * (1.0 + (-log_odds).exp()) < 1.0
}
