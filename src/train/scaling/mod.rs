//! Multi-agent PPO for scaling: every agent acts by one shared actor on what it sees and hears,
//! and a centralised critic, which sees its whole application, judges it.
//!
//! The reward is −α·replicas − β·delay + δ·success rate, less a small cost for each change.
//! A heavier success weight (δ) makes the policy drift to too many replicas.

pub mod curriculum;
mod episode;
mod lookahead;
#[cfg(test)]
mod tests;

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::Serialize;

use super::{BestCheckpoint, Mlp, Progress, Trained, column, frozen, init_network, outputs};
use crate::decide::scale::observation::{FEATURE_COUNT, ODDS_PER_LEANING};
use crate::flags::within;
use curriculum::Curriculum;
use episode::{Choice, Episode, STATE_WIDTH};

const ACTOR: [usize; 4] = [FEATURE_COUNT, 32, 32, 2];
const CRITIC: [usize; 4] = [STATE_WIDTH, 32, 32, 1];
const CRITIC_BATCH: usize = 512;
const CRITIC_LEARNING_RATE: f64 = 0.002;
/// Neighbouring steps are so alike that the critic learns as much from one in this many.
const CRITIC_STRIDE: u32 = 6;
/// Rewards are divided by this, to keep the critic's outputs near 1.
const VALUE_UNIT: f32 = 100.0;
const ACTOR_BATCHES: usize = 4;
const CLIP: f32 = 0.2;
/// A choice with less uncertainty has almost no gradient, and is left out.
const MIN_UNCERTAINTY: f32 = 0.002;

/// Only the critic trains in these first steps, because its early values are noise.
const CRITIC_WARMUP_STEPS: usize = 10;
const CHECKPOINTS: usize = 5;

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct Hyperparameters {
    /// Decides the weights, the worlds and the actions
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Rounds of play and improvement
    #[arg(long, default_value_t = 240, value_parser = within(1..=1_000_000_usize))]
    pub steps: usize,
    /// The actor's, at the start. It falls to zero
    #[arg(long, default_value_t = 0.001, value_parser = within(1e-6..=0.1))]
    pub learning_rate: f64,
    /// For each 15-second round
    #[arg(long, default_value_t = 0.98, value_parser = within(0.0..=0.999_f32))]
    pub discount: f32,
    /// λ of generalised advantage estimation
    #[arg(long, default_value_t = 0.9, value_parser = within(0.0..=1.0_f32))]
    pub gae_lambda: f32,
    /// Weight of replicas, as a multiple of the application's mean load
    #[arg(long, default_value_t = 1.0, value_parser = within(0.0..=1000.0_f32))]
    pub alpha: f32,
    /// Weight of latency, as a multiple of the objective
    #[arg(long, default_value_t = 0.05, value_parser = within(0.0..=1000.0_f32))]
    pub beta: f32,
    /// Weight of the success rate. More buys fewer failures with more replicas
    #[arg(long, default_value_t = 38.0, value_parser = within(0.0..=1000.0_f32))]
    pub delta: f32,
    /// What a change of replicas costs, in rounds of the service's mean load
    #[arg(long, default_value_t = 0.15, value_parser = within(0.0..=1000.0_f32))]
    pub action_cost: f32,
    /// Replicas to keep beyond what each service's success rate needs, as a share
    #[arg(long, default_value_t = 0.0, value_parser = within(0.0..=1.0_f32))]
    pub headroom: f32,
    /// Show the actor only so many of its inputs, the most telling first
    #[arg(long, value_name = "N", default_value_t = FEATURE_COUNT, value_parser = within(1..=FEATURE_COUNT))]
    pub observation_size: usize,
    /// Train the baseline that has no messages and no centralised critic
    #[arg(long)]
    pub independent: bool,
}

/// Returns the checkpoint that did best on held-back worlds.
pub fn train(
    settings: &Hyperparameters,
    curriculum: &Curriculum,
    mut report: impl FnMut(Progress),
) -> Result<Trained> {
    let rng = &mut Pcg64::seed_from_u64(settings.seed);
    let mut learner = Learner::new(settings, rng)?;
    let held_back = curriculum.held_back_worlds();
    let held_back_costs = |actor: &Mlp| -> Result<Vec<f64>> {
        let cost = |world| Ok(episode::play(world, &actor.to_dense()?, settings, None)?.cost);
        held_back.iter().map(cost).collect()
    };
    let mut selection = BestCheckpoint::new(&learner.actor, held_back_costs(&learner.actor)?)?;

    for step in 1..=settings.steps {
        let progress = (step - 1) as f32 / settings.steps as f32;
        let world = curriculum.training_world(rng);
        let actor = learner.actor.to_dense()?;
        let played = episode::play(&world, &actor, settings, Some(rng))?;
        let mut targets = learner.targets(&played)?;
        selection.losses.extend(learner.fit_critic(&targets, rng)?);
        if step > CRITIC_WARMUP_STEPS {
            let rate = settings.learning_rate * f64::from(1.0 - progress);
            learner.actor_optimizer.set_learning_rate(rate);
            learner.improve_actor(&mut targets, rng)?;
        }
        report(Progress::Step);
        if step * CHECKPOINTS / settings.steps > (step - 1) * CHECKPOINTS / settings.steps {
            let costs = held_back_costs(&learner.actor)?;
            let score = selection.consider(step, &learner.actor, &costs)?;
            report(Progress::Scored(score));
        }
    }
    // Inputs that were hidden in training must not count afterwards.
    let mut trained = selection.trained;
    trained.layers[0].weights[settings.observation_size * ACTOR[1]..].fill(0.0);
    Ok(trained)
}

struct Target<'a> {
    choice: &'a Choice,
    advantage: f32,
    value: f32,
}

struct Learner<'a> {
    actor: Mlp,
    critic: Mlp,
    actor_optimizer: AdamW,
    critic_optimizer: AdamW,
    settings: &'a Hyperparameters,
}

impl<'a> Learner<'a> {
    fn new(settings: &'a Hyperparameters, rng: &mut Pcg64) -> Result<Self> {
        let mut trainable = |widths: &[usize], lr| {
            let mut variables = Vec::new();
            let network = init_network(widths, &mut variables, rng)?;
            let parameters = ParamsAdamW {
                lr,
                ..ParamsAdamW::default()
            };
            anyhow::Ok((network, AdamW::new(variables, parameters)?))
        };
        let (actor, actor_optimizer) = trainable(&ACTOR, settings.learning_rate)?;
        let (critic, critic_optimizer) = trainable(&CRITIC, CRITIC_LEARNING_RATE)?;
        Ok(Self {
            actor,
            critic,
            actor_optimizer,
            critic_optimizer,
            settings,
        })
    }

    /// Generalised advantage estimation. The last step is a time limit, and is only used to bootstrap.
    fn targets<'e>(&self, episode: &'e Episode) -> Result<Vec<Target<'e>>> {
        let discount = self.settings.discount;
        let critic = frozen(&self.critic)?;
        let mut targets = Vec::with_capacity(episode.choices.len());
        let mut advantages = vec![0.0; episode.services];
        let mut later: Option<Vec<f32>> = None;
        for step in episode.choices.rchunks(episode.services) {
            let values = outputs(&critic, step.iter().map(|choice| choice.state))?.to_vec1()?;
            for (service, next) in later.iter().flatten().enumerate() {
                let (choice, value) = (&step[service], values[service]);
                let advantage = &mut advantages[service];
                *advantage = choice.reward / VALUE_UNIT + discount * next - value
                    + discount * self.settings.gae_lambda * *advantage;
                targets.push(Target {
                    choice,
                    advantage: *advantage,
                    value: value + *advantage,
                });
            }
            later = Some(values);
        }
        Ok(targets)
    }

    /// Returns each batch's loss.
    fn fit_critic(&mut self, targets: &[Target], rng: &mut Pcg64) -> Result<Vec<f32>> {
        let mut sample: Vec<_> = targets
            .iter()
            .filter(|_| rng.random_ratio(1, CRITIC_STRIDE))
            .collect();
        sample.shuffle(rng);
        let mut losses = Vec::new();
        for batch in sample.chunks_exact(CRITIC_BATCH) {
            let values = outputs(&self.critic, batch.iter().map(|target| target.choice.state))?;
            let error = (values - column(batch.iter().map(|target| target.value))?)?;
            let loss = error.sqr()?.mean_all()?;
            self.critic_optimizer.backward_step(&loss)?;
            losses.push(loss.to_scalar()?);
        }
        Ok(losses)
    }

    fn improve_actor(&mut self, targets: &mut Vec<Target>, rng: &mut Pcg64) -> Result<()> {
        targets.retain(|target| target.choice.uncertainty > MIN_UNCERTAINTY);
        targets.shuffle(rng);
        for batch in targets.chunks(targets.len().div_ceil(ACTOR_BATCHES).max(1)) {
            let loss = self.actor_loss(batch)?;
            self.actor_optimizer.backward_step(&loss)?;
        }
        Ok(())
    }

    fn actor_loss(&self, batch: &[Target]) -> Result<Tensor> {
        let table = |values: Vec<f32>| Tensor::from_vec(values, (batch.len(), ()), &Device::Cpu);
        let choices = || batch.iter().map(|target| target.choice);
        let features = choices().flat_map(|choice| &choice.state[..FEATURE_COUNT]);
        let leanings = self.actor.forward(&table(features.copied().collect())?)?;
        let priors = table(choices().flat_map(|choice| choice.priors).collect())?;
        let odds = ((leanings * f64::from(ODDS_PER_LEANING))? + priors)?;
        let chances = candle_nn::ops::softmax(&odds.pad_with_zeros(1, 1, 0)?, 1)?;
        let taken = choices().flat_map(|choice| {
            [0, 1, 2].map(|action| f32::from(action == choice.action) / choice.probability)
        });
        let ratio = (chances * table(taken.collect())?)?.sum(1)?;

        let advantage = column(batch.iter().map(|target| target.advantage))?;
        let clipped = (ratio.clamp(1.0 - CLIP, 1.0 + CLIP)? * &advantage)?;
        Ok((ratio * advantage)?.minimum(&clipped)?.mean_all()?.neg()?)
    }
}
