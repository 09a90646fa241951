//! DQN for placement and moves.
//!
//! The agent is a pod. Its actions are to stay and to move to a candidate node, and its cost in a step is
//! what it adds to the objective there. The network values one node, and Q is that value with the pod minus
//! that without. A decision rests only on the difference between two actions, so the loss is on that.

mod episode;

use candle_core::{Result, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use rayon::prelude::*;
use serde::Serialize;

use super::curriculum::{Curriculum, Task};
use super::{
    BestCheckpoint, Mlp, Progress, Trained, column, frozen, init_layers, outputs, trainable,
};
use crate::decide::features::{FORECAST_FEATURES, LATENCY_FEATURES, MAX_FEATURES, Schema};
use crate::decide::objective::Weights;
use crate::decide::rebalance::settings::Settings;
use crate::decide::scorer::Scorer;
use crate::flags::within;
use crate::model::{Layer, QNetwork, Ranges};
use crate::sim::STEP;
use crate::sim::controller::Controller;
use crate::sim::runner::Tuning;
use crate::sim::scenario::Base;
use crate::sim::world::World;

const BATCH: usize = 256;
const REPLAY_CAPACITY: usize = 500_000;
const STEPS_PER_TARGET_COPY: usize = 40;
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
    #[arg(long, default_value_t = 12_000, value_parser = within(1..=100_000_000_usize))]
    pub steps: usize,
    /// Runs of the simulator, spread evenly over the steps
    #[arg(long, default_value_t = 160, value_parser = within(1..=1_000_000_usize))]
    pub episodes: usize,
    /// Widths of the hidden layers; 0 for a linear model. Fine-tuning keeps the model's own
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "24", value_parser = within(0..=1024_usize))]
    pub hidden: Vec<usize>,
    /// Adam's rate at the start; it falls linearly to zero
    #[arg(long, default_value_t = 0.004, value_parser = within(1e-6..=0.1))]
    pub learning_rate: f64,
    /// For each five-minute step
    #[arg(long, default_value_t = 0.92, value_parser = within(0.0..=0.999_f32))]
    pub discount: f32,
    /// Accepted for scripts that pass it. A transition is always one step
    #[arg(long, hide = true, value_parser = within(1..=288_usize))]
    #[serde(skip)]
    pub return_steps: Option<usize>,
    /// AdamW's
    #[arg(long, default_value_t = 0.05, value_parser = within(0.0..=10.0))]
    pub weight_decay: f64,
    /// A move must gain this many times its cost: the best of many noisy quotes is too hopeful
    #[arg(long, default_value_t = 1.6, value_parser = within(0.1..=10.0_f32))]
    pub caution: f32,
    /// Train without these inputs, to see what they add
    #[arg(long, value_name = "INPUTS", conflicts_with_all = ["from", "recording"])]
    pub ablate: Option<Inputs>,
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

#[derive(Clone, Copy, Debug, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Inputs {
    Forecast,
    Latency,
}

impl Hyperparameters {
    /// The indices of the features that are held at zero.
    fn ablated(&self) -> &'static [usize] {
        match self.ablate {
            None => &[],
            Some(Inputs::Forecast) => &FORECAST_FEATURES,
            Some(Inputs::Latency) => &LATENCY_FEATURES,
        }
    }

    pub fn reward(&self) -> Weights {
        let default = Weights::default();
        Weights {
            imbalance: self.alpha.unwrap_or(default.imbalance),
            migration: self.beta.unwrap_or(default.migration),
            delay: self.delta.unwrap_or(default.delay),
        }
    }

    /// Q is a cost for each step of the shipped `payback`. The planner's rule, that a move must earn its cost
    /// in that time, is then the greedy choice by Q.
    fn steps_per_value(&self) -> f32 {
        self.caution * payback_steps()
    }

    fn move_threshold(&self) -> f32 {
        self.reward().move_cost() / payback_steps()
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
    let (schema, reward) = (learner.schema, settings.reward());
    let scorer = |learner: &Learner| {
        let network = QNetwork::from_dense(learner.online.to_dense()?, schema, reward);
        Result::Ok(Scorer::learned(network))
    };
    let held_back = curriculum.held_back_worlds(Task::Placement);
    let costs_under =
        |controller: &(dyn Fn(&World) -> Result<Controller> + Sync)| -> Result<Vec<f64>> {
            let cost = |world| Ok(episode::mean_cost(world, controller(world)?, &reward));
            held_back.par_iter().map(cost).collect()
        };
    let held_back_costs =
        |learner: &Learner| costs_under(&|world| Ok(Controller::new(world, scorer(learner)?)));
    let start_costs = held_back_costs(&learner)?;
    let mut selection = BestCheckpoint::new(&learner.online, start_costs.clone())?;
    if start.is_none() {
        let tuned = Tuning::stored(Base::Bursty).map_err(candle_core::Error::wrap)?;
        selection.compare_with(costs_under(&|world| Ok(tuned.greedy(world)))?, &start_costs);
    }

    for step in 1..=settings.steps {
        let done = (step - 1) as f64 / settings.steps as f64;
        let episodes_due = (WARMUP_EPISODES + done).min(1.0) * settings.episodes as f64;
        while replay.transitions.is_empty() || (replay.episodes as f64) < episodes_due {
            let epsilon = EPSILON_START + done * (EPSILON_END - EPSILON_START);
            let worlds = [(); 2].map(|()| curriculum.training_world(Task::Placement, rng));
            let play = |world| {
                Ok(episode::play(
                    world,
                    scorer(&learner)?,
                    schema,
                    epsilon,
                    settings,
                ))
            };
            for episode in worlds.par_iter().map(play).collect::<Result<Vec<_>>>()? {
                replay.add_episode(episode.into_iter(), rng);
            }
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
            let score = selection.consider(step, &learner.online, &costs)?;
            report(Progress::Scored(score));
        }
    }
    let seen = replay
        .transitions
        .iter()
        .flat_map(|it| &it.actions)
        .flat_map(|it| &it.features);
    Ok(Trained {
        ranges: Some(Ranges::of(schema.width(), seen)),
        ..selection.trained
    })
}

/// A pod's being on one node.
#[derive(Clone, Copy)]
pub(super) struct Action {
    /// The node without the pod, and with it. A narrower schema leaves the end unused.
    pub features: [[f32; MAX_FEATURES]; 2],
    /// The node's cores, over the average node's.
    pub size: f32,
    /// The part of Q that needs no network. Q is kept as a cost.
    pub analytic: f32,
}

/// A pod's staying and its moving to one node. The simulator knows the outcome of both.
#[derive(Clone, Copy)]
pub(super) struct Transition {
    pub actions: [Action; 2],
    pub costs: [f32; 2],
    /// The same two nodes a step later, and then other candidates.
    pub next: [Action; NEXT_ACTIONS],
    pub move_cost: f32,
    /// About how large its error may be. Dividing by it keeps overloaded nodes from drowning out the rest.
    pub scale: f32,
}

/// Indices of the actions of a transition.
const STAY: usize = 0;
const MOVE: usize = 1;
const NEXT_ACTIONS: usize = 4;

pub(super) fn q<'a>(
    network: &Mlp,
    actions: impl Iterator<Item = &'a Action> + Clone,
) -> Result<Tensor> {
    let [without, with] =
        [0, 1].map(|side| outputs(network, actions.clone().map(|it| it.features[side])));
    let residual = ((with? - without?)? * column(actions.clone().map(|it| it.size))?)?;
    residual + column(actions.map(|it| it.analytic))?
}

pub(super) fn payback_steps() -> f32 {
    Settings::default().payback.div_duration_f32(STEP)
}

pub(super) struct Learner {
    pub online: Mlp,
    target: Mlp,
    optimizer: AdamW,
    discount: f32,
    steps_per_value: f32,
    schema: Schema,
}

impl Learner {
    /// Without layers to `start` from, its first policy is the analytic one.
    pub fn new(
        settings: &Hyperparameters,
        start: Option<&[Layer]>,
        rng: &mut Pcg64,
    ) -> Result<Self> {
        let schema = Schema::of_width(start.and_then(<[_]>::first).map_or(0, Layer::inputs));
        let mut widths = [&[schema.width()], &settings.hidden[..], &[1]].concat();
        widths.retain(|&width| width > 0);
        let mut variables = Vec::new();
        let online = match start {
            Some(layers) => trainable(layers, &mut variables)?,
            None => {
                let mut layers = init_layers(&widths, rng);
                // An input that is always zero gets no gradient, so its weights stay as they begin.
                for &feature in settings.ablated() {
                    layers[0].weights[feature * widths[1]..][..widths[1]].fill(0.0);
                }
                trainable(&layers, &mut variables)?
            }
        };
        let parameters = ParamsAdamW {
            lr: settings.learning_rate,
            weight_decay: settings.weight_decay,
            ..ParamsAdamW::default()
        };
        Ok(Self {
            target: frozen(&online)?,
            online,
            optimizer: AdamW::new(variables, parameters)?,
            discount: settings.discount,
            steps_per_value: settings.steps_per_value(),
            schema,
        })
    }

    /// One gradient step on the temporal-difference error. Returns the loss.
    pub fn learn(&mut self, batch: &[Transition]) -> Result<f32> {
        let next = || batch.iter().flat_map(|it| &it.next);
        let chosen_by: Vec<f32> = q(&frozen(&self.online)?, next())?.to_vec1()?;
        let valued_by: Vec<f32> = q(&self.target, next())?.to_vec1()?;
        let later = chosen_by
            .chunks(NEXT_ACTIONS)
            .zip(valued_by.chunks(NEXT_ACTIONS));
        let targets = batch.iter().zip(later).map(|(it, (chosen_by, valued_by))| {
            // Double Q: the online network picks the best next action, and the target network values it.
            let moving = |to| {
                if to == STAY {
                    0.0
                } else {
                    it.move_cost / self.steps_per_value
                }
            };
            let by_cost = |&a: &usize, &b: &usize| {
                (chosen_by[a] + moving(a)).total_cmp(&(chosen_by[b] + moving(b)))
            };
            let best = (0..NEXT_ACTIONS).min_by(by_cost).unwrap_or(STAY);
            // A pod that has just moved is in its cooldown, so its only action is to stay.
            let later = valued_by[best] + moving(best) - valued_by[MOVE];
            (it.costs[STAY] - it.costs[MOVE]) / self.steps_per_value + self.discount * later
        });
        let [staying, moving] =
            [STAY, MOVE].map(|side| q(&self.online, batch.iter().map(move |it| &it.actions[side])));
        let error = ((staying? - moving?)? - column(targets)?)?;
        let loss = (error / column(batch.iter().map(|it| it.scale))?)?
            .sqr()?
            .mean_all()?;
        self.optimizer.backward_step(&loss)?;
        loss.to_scalar()
    }

    pub fn copy_to_target(&mut self) -> Result<()> {
        self.target = frozen(&self.online)?;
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
