//! DQN for placement and moves.
//!
//! The reward is a sum over nodes, so the network learns the value of one node, and
//! Q(pod, node) is that value with the pod minus that without. Every node gives a transition at
//! every step. Values are kept as costs, and count the moves that a node is going to need.

mod episode;

use candle_core::{Result, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::Serialize;

use super::curriculum::{Curriculum, Task};
use super::{
    BestCheckpoint, Mlp, Progress, Trained, column, frozen, init_network, outputs, trainable,
};
use crate::decide::features::{FEATURE_COUNT, Features};
use crate::decide::objective::Weights;
use crate::decide::rebalance::settings::Settings;
use crate::decide::scorer::Scorer;
use crate::flags::within;
use crate::model::{Layer, QNetwork, Ranges};
use crate::sim::STEP;
use episode::Episode;

const CONTEXT_COUNT: usize = 7;
const BATCH: usize = 256;
const REPLAY_CAPACITY: usize = 1_000_000;
const STEPS_PER_TARGET_COPY: usize = 100;
/// This share of the episodes is played before the first gradient step, so that early batches span many worlds.
const WARMUP_EPISODES: f64 = 0.2;
/// ε falls linearly over the training run.
const EPSILON_START: f64 = 0.15;
const EPSILON_END: f64 = 0.05;

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct Hyperparameters {
    /// Decides the weights, the worlds and the exploration
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Gradient steps
    #[arg(long, default_value_t = 16_000, value_parser = within(1..=100_000_000_usize))]
    pub steps: usize,
    /// Runs of the simulator, spread evenly over the steps
    #[arg(long, default_value_t = 80, value_parser = within(1..=1_000_000_usize))]
    pub episodes: usize,
    /// Widths of the hidden layers; 0 for a linear model. Fine-tuning keeps the model's own
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "32,16", value_parser = within(0..=1024_usize))]
    pub hidden: Vec<usize>,
    /// Adam's rate at the start; it falls linearly to zero
    #[arg(long, default_value_t = 0.001, value_parser = within(1e-6..=0.1))]
    pub learning_rate: f64,
    /// For each five-minute step
    #[arg(long, default_value_t = 0.97, value_parser = within(0.0..=0.999_f32))]
    pub discount: f32,
    /// Steps of real reward in a transition, before the target network takes over
    #[arg(long, default_value_t = 1, value_parser = within(1..=288_usize))]
    pub return_steps: usize,
    /// AdamW's; traces hold few independent bursts, so it is strong
    #[arg(long, default_value_t = 0.3, value_parser = within(0.0..=10.0))]
    pub weight_decay: f64,
    /// A move must gain this many times its cost: the best of many noisy quotes is too hopeful
    #[arg(long, default_value_t = 1.3, value_parser = within(0.1..=10.0_f32))]
    pub caution: f32,
    /// The reward's weight of imbalance [default: 1, or that of the model that is fine-tuned]
    #[arg(long, value_parser = within(0.0..=100.0_f32))]
    pub alpha: Option<f32>,
    /// The reward's weight of moves [default: 1, or that of the model that is fine-tuned]
    #[arg(long, value_parser = within(0.0..=100.0_f32))]
    pub beta: Option<f32>,
    /// The reward's weight of delay [default: 1, or that of the model that is fine-tuned]
    #[arg(long, value_parser = within(0.0..=100.0_f32))]
    pub delta: Option<f32>,
}

impl Hyperparameters {
    pub fn reward(&self) -> Weights {
        let default = Weights::default();
        Weights {
            imbalance: self.alpha.unwrap_or(default.imbalance),
            migration: self.beta.unwrap_or(default.migration),
            delay: self.delta.unwrap_or(default.delay),
        }
    }

    /// Fills in the weights that were not given.
    pub fn inherit(&mut self, reward: Weights) {
        self.alpha.get_or_insert(reward.imbalance);
        self.beta.get_or_insert(reward.migration);
        self.delta.get_or_insert(reward.delay);
    }
}

/// Returns the checkpoint that did best on held-back worlds.
pub fn train(
    settings: &Hyperparameters,
    curriculum: &Curriculum,
    start: Option<&[Layer]>,
    mut report: impl FnMut(Progress),
) -> Result<Trained> {
    let rng = &mut Pcg64::seed_from_u64(settings.seed);
    let mut learner = Learner::new(settings, start, rng)?;
    let mut replay = Replay::default();
    let play = |world: &_, learner: &Learner, epsilon| {
        let network = QNetwork::from_dense(learner.online.residual.to_dense()?, settings.reward());
        Result::Ok(Episode::play(world, Scorer::learned(network), epsilon))
    };
    let held_back = curriculum.held_back_worlds(Task::Placement);
    let held_back_costs = |learner: &Learner| -> Result<Vec<f64>> {
        held_back
            .iter()
            .map(|world| Ok(play(world, learner, 0.0)?.mean_cost))
            .collect()
    };
    let mut selection = BestCheckpoint::new(&learner.online.residual, held_back_costs(&learner)?)?;

    for step in 1..=settings.steps {
        let done = (step - 1) as f64 / settings.steps as f64;
        let episodes_due = (WARMUP_EPISODES + done).min(1.0) * settings.episodes as f64;
        while replay.transitions.is_empty() || (replay.episodes as f64) < episodes_due {
            let epsilon = EPSILON_START + done * (EPSILON_END - EPSILON_START);
            let episode = play(
                &curriculum.training_world(Task::Placement, rng),
                &learner,
                epsilon,
            )?;
            replay.add_episode(episode.transitions(settings), rng);
        }

        learner
            .optimizer
            .set_learning_rate(settings.learning_rate * (1.0 - done));
        selection.losses.push(learner.learn(&replay.sample(rng))?);
        if step.is_multiple_of(STEPS_PER_TARGET_COPY) {
            learner.copy_to_target()?;
        }
        report(Progress::Step);
        if curriculum.is_checkpoint(step, settings.steps) {
            let costs = held_back_costs(&learner)?;
            let score = selection.consider(step, &learner.online.residual, &costs)?;
            report(Progress::Scored(score));
        }
    }
    let seen = replay.transitions.iter().map(|it| &it.from.features);
    Ok(Trained {
        ranges: Some(Ranges::of(seen)),
        ..selection.trained
    })
}

/// A node's state. Costs here are those above an evenly loaded cluster's, which no placement changes.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub features: Features,
    pub analytic: f32,
    /// The node's size and the cluster's load, which no placement changes either.
    pub context: [f32; CONTEXT_COUNT],
}

impl State {
    /// Estimates the standard deviation of the costs that follow this state. It is at least 1.
    fn cost_deviation(&self) -> f32 {
        let spread: f32 = self.features.iter().map(|feature| feature.powi(2)).sum();
        (1.0 + self.analytic.powi(2) + spread / FEATURE_COUNT as f32).sqrt()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Transition {
    pub from: State,
    /// The discounted cost between the two states.
    pub cost: f32,
    pub to: State,
}

/// `analytic + residual + baseline`, as a cost for each step of the shipped `payback`. The planner's
/// rule, that a move must earn its cost in that time, is then the greedy choice by Q.
///
/// The baseline takes up what depends on context alone, which would otherwise be blamed on the pods.
/// It cancels in Q, and is not exported.
pub(super) struct Value {
    pub residual: Mlp,
    baseline: Mlp,
}

impl Value {
    pub fn of<'a>(&self, states: impl Iterator<Item = &'a State> + Clone) -> Result<Tensor> {
        outputs(&self.residual, states.clone().map(|state| state.features))?
            + outputs(&self.baseline, states.clone().map(|state| state.context))?
            + column(states.map(|state| state.analytic))?
    }

    fn frozen(&self) -> Result<Self> {
        Ok(Self {
            residual: frozen(&self.residual)?,
            baseline: frozen(&self.baseline)?,
        })
    }
}

pub(super) fn payback_steps() -> f32 {
    Settings::default().payback.div_duration_f32(STEP)
}

pub(super) struct Learner {
    pub online: Value,
    target: Value,
    optimizer: AdamW,
    /// γ to the power of a transition's length.
    bootstrap: f64,
    steps_per_value: f32,
}

impl Learner {
    /// Without layers to `start` from, its first policy is the analytic one.
    pub fn new(
        settings: &Hyperparameters,
        start: Option<&[Layer]>,
        rng: &mut Pcg64,
    ) -> Result<Self> {
        let mut widths = [&[FEATURE_COUNT], &settings.hidden[..], &[1]].concat();
        widths.retain(|&width| width > 0);
        let mut variables = Vec::new();
        let online = Value {
            residual: match start {
                Some(layers) => trainable(layers, &mut variables)?,
                None => init_network(&widths, &mut variables, rng)?,
            },
            baseline: init_network(&[CONTEXT_COUNT, 16, 1], &mut variables, rng)?,
        };
        let parameters = ParamsAdamW {
            lr: settings.learning_rate,
            weight_decay: settings.weight_decay,
            ..ParamsAdamW::default()
        };
        Ok(Self {
            target: online.frozen()?,
            online,
            optimizer: AdamW::new(variables, parameters)?,
            steps_per_value: settings.caution * payback_steps(),
            bootstrap: f64::from(settings.discount).powi(settings.return_steps as i32),
        })
    }

    /// One gradient step on the temporal-difference error. Returns the loss.
    pub fn learn(&mut self, batch: &[Transition]) -> Result<f32> {
        let later = self.target.of(batch.iter().map(|it| &it.to))?;
        let costs = column(batch.iter().map(|it| it.cost / self.steps_per_value))?;
        let target = (costs + (later * self.bootstrap)?)?;
        let error = (self.online.of(batch.iter().map(|it| &it.from))? - target)?;
        // Overloaded nodes have the largest errors, yet get no pods. Weighting by the state
        // quiets them; a Huber loss would also hide the rare overloads of the nodes that matter.
        let weight = column(batch.iter().map(|it| 1.0 / it.from.cost_deviation()))?;
        let loss = (error * weight)?.sqr()?.mean_all()?;
        self.optimizer.backward_step(&loss)?;
        loss.to_scalar()
    }

    pub fn copy_to_target(&mut self) -> Result<()> {
        self.target = self.online.frozen()?;
        Ok(())
    }
}

#[derive(Default)]
struct Replay {
    transitions: Vec<Transition>,
    episodes: usize,
}

impl Replay {
    /// Once full, each new transition replaces a random one.
    fn add_episode(&mut self, transitions: impl Iterator<Item = Transition>, rng: &mut Pcg64) {
        self.episodes += 1;
        for transition in transitions {
            if self.transitions.len() < REPLAY_CAPACITY {
                self.transitions.push(transition);
            } else {
                self.transitions[rng.random_range(0..REPLAY_CAPACITY)] = transition;
            }
        }
    }

    fn sample(&self, rng: &mut Pcg64) -> Vec<Transition> {
        (0..BATCH)
            .filter_map(|_| self.transitions.choose(rng).copied())
            .collect()
    }
}
