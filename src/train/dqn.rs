//! DQN for placement.
//!
//! The reward is a sum over nodes, so the network learns the value of one node, and
//! Q(pod, node) is that value with the pod minus that without. Every node gives a transition at
//! every step. The maximum over actions is taken where the pods are placed: a transition counts
//! only if each pod that reached its node was placed greedily. Values are kept as costs.

use std::ops::RangeInclusive;

use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::Serialize;

use super::curriculum::Curriculum;
use crate::decide::features::{self, FEATURE_COUNT, Features};
use crate::decide::objective::Weights;
use crate::decide::value::{Outlook, Valuer};
use crate::model::{Dense, Layer, QNetwork};
use crate::sim::controller::Controller;
use crate::sim::policy::{Measurement, Policy};
use crate::sim::{self, world::World};

const WIDTHS: [usize; 4] = [FEATURE_COUNT, 32, 16, 1];
const BATCH: usize = 256;
const REPLAY_CAPACITY: usize = 1_000_000;
const STEPS_PER_EPISODE: usize = 100;
const STEPS_PER_TARGET_COPY: usize = 200;
const CHECKPOINTS: usize = 8;
/// ε falls linearly from the first to the second.
const EXPLORATION: (f64, f64) = (0.2, 0.02);

#[derive(Clone, Debug, Serialize, clap::Args)]
pub struct Hyperparameters {
    /// Decides the weights, the worlds and the exploration
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Gradient steps
    #[arg(long, default_value_t = 24_000, value_parser = within(1..=100_000_000_usize))]
    pub steps: usize,
    /// Adam's rate at the start; it falls linearly to zero
    #[arg(long, default_value_t = 0.001, value_parser = within(1e-6..=0.1))]
    pub learning_rate: f64,
    /// For each five-minute step
    #[arg(long, default_value_t = 0.99, value_parser = within(0.0..=0.999_f32))]
    pub discount: f32,
    /// Steps of real reward in a transition, before the target network takes over
    #[arg(long, default_value_t = 12, value_parser = within(1..=288_usize))]
    pub return_steps: usize,
    /// AdamW's; traces hold few independent bursts, so it is strong
    #[arg(long, default_value_t = 1.0, value_parser = within(0.0..=10.0))]
    pub weight_decay: f64,
    /// The reward's weight of imbalance
    #[arg(long, default_value_t = 1.0, value_parser = within(0.0..=100.0_f32))]
    pub alpha: f32,
    /// The reward's weight of moves; stored in the model, though placement makes none
    #[arg(long, default_value_t = 1.0, value_parser = within(0.0..=100.0_f32))]
    pub beta: f32,
    /// The reward's weight of delay
    #[arg(long, default_value_t = 1.0, value_parser = within(0.0..=100.0_f32))]
    pub delta: f32,
}

impl Hyperparameters {
    pub fn reward(&self) -> Weights {
        Weights {
            imbalance: self.alpha,
            migration: self.beta,
            delay: self.delta,
        }
    }
}

fn within<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> std::result::Result<T, String> + Clone
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd + Clone,
{
    move |text| {
        let value = text.parse().ok().filter(|value| range.contains(value));
        value.ok_or_else(|| {
            format!(
                "expected a number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

pub struct Checkpoint {
    pub step: usize,
    pub layers: Vec<Layer>,
    /// The mean since the checkpoint before.
    pub loss: f32,
    /// The cost on held-back worlds, over that of the analytic policy.
    pub relative_cost: f64,
}

/// Returns the checkpoint that did best on held-back worlds.
pub fn train(
    settings: &Hyperparameters,
    curriculum: &Curriculum,
    mut report: impl FnMut(&Checkpoint),
) -> Result<Checkpoint> {
    let rng = &mut Pcg64::seed_from_u64(settings.seed);
    let mut learner = Learner::new(settings, rng)?;
    let mut replay = Replay::default();

    let held_back = curriculum.held_back_worlds();
    let held_back_costs = |learner: &Learner| -> Vec<f64> {
        let cost = |world| play(world, learner, settings, 0.0).mean_cost();
        held_back.iter().map(cost).collect()
    };
    let analytic_costs = held_back_costs(&learner);
    let mut best = Checkpoint {
        step: 0,
        layers: learner.online.residual.layers()?,
        loss: 0.0,
        relative_cost: 1.0,
    };

    let mut losses = Vec::new();
    for step in 1..=settings.steps {
        let remaining = 1.0 - (step - 1) as f64 / settings.steps as f64;
        while replay.transitions.is_empty() || (step / STEPS_PER_EPISODE >= replay.episodes) {
            let epsilon = EXPLORATION.1 + remaining * (EXPLORATION.0 - EXPLORATION.1);
            let world = curriculum.training_world(rng);
            let episode = play(&world, &learner, settings, epsilon);
            replay.add_episode(episode.transitions(settings), rng);
        }

        learner
            .optimizer
            .set_learning_rate(settings.learning_rate * remaining);
        losses.push(learner.learn(&replay.sample(rng))?);
        if step.is_multiple_of(STEPS_PER_TARGET_COPY) {
            learner.copy_to_target()?;
        }

        if step.is_multiple_of(settings.steps.div_ceil(CHECKPOINTS).max(1000))
            || step == settings.steps
        {
            let costs = held_back_costs(&learner);
            let ratios = costs
                .iter()
                .zip(&analytic_costs)
                .map(|(cost, analytic)| cost / analytic);
            let checkpoint = Checkpoint {
                step,
                layers: learner.online.residual.layers()?,
                loss: losses.iter().sum::<f32>() / losses.len() as f32,
                relative_cost: ratios.sum::<f64>() / costs.len() as f64,
            };
            losses.clear();
            report(&checkpoint);
            if checkpoint.relative_cost < best.relative_cost {
                best = checkpoint;
            }
        }
    }
    Ok(best)
}

/// A node's state. Costs here are those above an evenly loaded cluster's, which no placement changes.
#[derive(Clone, Copy)]
pub(super) struct State {
    pub features: Features,
    pub analytic: f32,
}

impl State {
    /// Roughly how widely the costs that follow this state scatter; at least 1.
    fn turbulence(&self) -> f32 {
        let spread: f32 = self.features.iter().map(|feature| feature.powi(2)).sum();
        (1.0 + self.analytic.powi(2) + spread / FEATURE_COUNT as f32).sqrt()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Transition {
    pub from: State,
    /// The discounted cost on the way, times 1 − γ, so that a value is a cost per step.
    pub cost: f32,
    pub to: State,
}

/// `exp(log_scale) × (analytic + residual)`.
///
/// Later placements even out part of any imbalance, so the true value is a fraction of the
/// analytic one. The scale takes that up. It changes no ranking and is not exported, which
/// leaves the residual in the analytic cost's units.
#[derive(Clone)]
pub(super) struct Value {
    pub residual: Dense,
    log_scale: Tensor,
}

impl Value {
    pub fn of<'a>(&self, states: impl Iterator<Item = &'a State>) -> Result<Tensor> {
        let (rows, analytic): (Vec<Features>, Vec<f32>) =
            states.map(|state| (state.features, state.analytic)).unzip();
        let rows = Tensor::from_slice(
            rows.as_flattened(),
            (rows.len(), FEATURE_COUNT),
            &Device::Cpu,
        )?;
        let unscaled =
            (self.residual.forward(&rows)?.squeeze(1)? + Tensor::new(analytic, &Device::Cpu)?)?;
        unscaled.broadcast_mul(&self.log_scale.exp()?)
    }

    fn map(&self, mut convert: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self {
            residual: self.residual.map(&mut convert)?,
            log_scale: convert(&self.log_scale)?,
        })
    }
}

pub(super) struct Learner {
    pub online: Value,
    target: Value,
    optimizer: AdamW,
    /// γ to the power of a transition's length.
    bootstrap: f64,
}

impl Learner {
    /// The last layer starts at zero, so that the first policy is the analytic one.
    pub fn new(settings: &Hyperparameters, rng: &mut Pcg64) -> Result<Self> {
        let layer = |widths: &[usize]| {
            let bound = if widths[1] == 1 {
                0.0
            } else {
                (6.0 / widths[0] as f32).sqrt()
            };
            Layer {
                weights: (0..widths[0] * widths[1])
                    .map(|_| bound * rng.random_range(-1.0..1.0))
                    .collect(),
                bias: vec![0.0; widths[1]],
            }
        };
        let target = Value {
            residual: Dense::new(&WIDTHS.windows(2).map(layer).collect::<Vec<_>>())?,
            log_scale: Tensor::new(0.0_f32, &Device::Cpu)?,
        };
        let mut variables = Vec::new();
        let online = target.map(|tensor| {
            let variable = Var::from_tensor(tensor)?;
            variables.push(variable.clone());
            Ok(variable.into_inner())
        })?;
        let parameters = ParamsAdamW {
            lr: settings.learning_rate,
            weight_decay: settings.weight_decay,
            ..ParamsAdamW::default()
        };
        Ok(Self {
            online,
            target,
            optimizer: AdamW::new(variables, parameters)?,
            bootstrap: f64::from(settings.discount).powi(settings.return_steps as i32),
        })
    }

    /// One gradient step on the temporal-difference error. Returns the loss.
    pub fn learn(&mut self, batch: &[Transition]) -> Result<f32> {
        let column = |value: fn(&Transition) -> f32| {
            Tensor::from_iter(batch.iter().map(value), &Device::Cpu)
        };
        let later = self
            .target
            .of(batch.iter().map(|transition| &transition.to))?;
        let target = (column(|transition| transition.cost)? + (later * self.bootstrap)?)?;
        let error = (self
            .online
            .of(batch.iter().map(|transition| &transition.from))?
            - target)?;
        // Overloaded nodes have the largest errors, yet get no pods. Weighting by the state
        // quiets them; a Huber loss would also hide the rare overloads of the nodes that matter.
        let weight = column(|transition| 1.0 / transition.from.turbulence())?;
        let loss = (error * weight)?.sqr()?.mean_all()?;
        self.optimizer.backward_step(&loss)?;
        loss.to_scalar()
    }

    pub fn copy_to_target(&mut self) -> Result<()> {
        self.target = self.online.map(|tensor| tensor.detach().copy())?;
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
    fn add_episode(&mut self, transitions: Vec<Transition>, rng: &mut Pcg64) {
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

/// One node during one scored step.
struct Moment {
    /// Once the step is over.
    state: State,
    cost: f32,
    even_cost: f32,
    /// Whether a pod came to the node by exploration.
    explored: bool,
}

/// The product's controller, made ε-greedy, and recording what each node goes through.
struct Episode<'a> {
    world: &'a World<'a>,
    controller: Controller,
    reward: Weights,
    epsilon: f64,
    rng: Pcg64,
    explored: Vec<usize>,
    moments: Vec<Vec<Moment>>,
}

fn play<'a>(
    world: &'a World,
    learner: &Learner,
    settings: &Hyperparameters,
    epsilon: f64,
) -> Episode<'a> {
    let network = QNetwork::from_dense(learner.online.residual.clone(), settings.reward());
    let mut episode = Episode {
        world,
        controller: Controller::new(world, Valuer::learned(network)),
        reward: settings.reward(),
        epsilon,
        rng: Pcg64::seed_from_u64(!world.seed),
        explored: Vec::new(),
        moments: world.nodes.iter().map(|_| Vec::new()).collect(),
    };
    sim::simulation::run(world, &mut episode);
    episode
}

impl Episode<'_> {
    /// The end of an episode is a time limit, not a terminal state: no transition crosses it.
    fn transitions(&self, settings: &Hyperparameters) -> Vec<Transition> {
        let gamma = settings.discount;
        let windows = self
            .moments
            .iter()
            .flat_map(|node| node.windows(settings.return_steps + 1));
        windows
            .filter(|window| !window[1..].iter().any(|moment| moment.explored))
            .map(|window| Transition {
                from: window[0].state,
                cost: window[1..].iter().rfold(0.0, |later, moment| {
                    (1.0 - gamma) * (moment.cost - moment.even_cost) + gamma * later
                }),
                to: window[settings.return_steps].state,
            })
            .collect()
    }

    /// Minus the reward, per core and step.
    fn mean_cost(&self) -> f64 {
        let (mut total, mut weight) = (0.0, 0.0);
        for (node, moments) in self.world.nodes.iter().zip(&self.moments) {
            total += moments
                .iter()
                .map(|moment| f64::from(node.cpu * moment.cost))
                .sum::<f64>();
            weight += f64::from(node.cpu) * moments.len() as f64;
        }
        total / weight
    }
}

impl Policy for Episode<'_> {
    fn pod_started(&mut self, pod: usize, node: usize) {
        self.controller.pod_started(pod, node);
    }

    fn pod_stopped(&mut self, pod: usize) {
        self.controller.pod_stopped(pod);
    }

    fn filter(&mut self, pod: usize, nodes: &[usize]) -> Vec<usize> {
        if self.rng.random_bool(self.epsilon)
            && let Some(&node) = nodes.choose(&mut self.rng)
        {
            self.explored.push(node);
            return vec![node];
        }
        self.controller.filter(pod, nodes)
    }

    fn points(&mut self, pod: usize, nodes: &[usize]) -> Vec<f32> {
        self.controller.points(pod, nodes)
    }

    fn observe(&mut self, measurement: &Measurement) {
        self.controller.observe(measurement);
        let explored = std::mem::take(&mut self.explored);
        let scored = measurement.step >= self.world.scenario.history_steps();
        let Some(surroundings) = self.controller.surroundings().filter(|_| scored) else {
            return;
        };
        let mean = surroundings.per_core.latest;
        let even_cost = self.reward.node_cost(mean, mean);
        for (index, moments) in self.moments.iter_mut().enumerate() {
            let node = self.controller.node_state(index);
            moments.push(Moment {
                state: State {
                    features: features::encode(&node, &surroundings),
                    analytic: Outlook::default().cost(&node, &surroundings, &self.reward)
                        - even_cost,
                },
                cost: self
                    .reward
                    .node_cost(measurement.nodes[index].cpu / node.capacity.cpu, mean),
                even_cost,
                explored: explored.contains(&index),
            });
        }
    }
}
