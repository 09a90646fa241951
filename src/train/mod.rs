//! Training in the simulator: one module an algorithm, and the worlds that they learn from.

pub mod curriculum;
pub mod dqn;
mod mlp;
pub mod ppo;
pub mod scaling;
#[cfg(test)]
mod tests;
pub mod validation;

use candle_core::{Device, Result, Tensor, Var};
use rand::RngExt;
use rand_pcg::Pcg64;
use serde::Serialize;

use crate::model::{Layer, Ranges};
use mlp::Mlp;

/// One point of a learning curve.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Score {
    pub step: usize,
    /// The mean loss since the previous point.
    pub loss: f32,
    /// The cost on held-back worlds, over that of `greedy-tuned` or of the policy that training started from.
    pub relative_cost: f64,
}

pub enum Progress {
    Step,
    Scored(Score),
}

pub struct Trained {
    pub layers: Vec<Layer>,
    pub best: Score,
    pub curve: Vec<Score>,
    /// The range of each feature in the training data, if the learner records it.
    pub ranges: Option<Ranges>,
}

/// Keeps the checkpoint that does best on held-back worlds.
struct BestCheckpoint {
    reference_costs: Vec<f64>,
    losses: Vec<f32>,
    trained: Trained,
}

impl BestCheckpoint {
    fn new(start: &Mlp, start_costs: Vec<f64>) -> Result<Self> {
        let best = Score {
            step: 0,
            loss: 0.0,
            relative_cost: 1.0,
        };
        Ok(Self {
            reference_costs: start_costs,
            losses: Vec::new(),
            trained: Trained {
                layers: start.layers()?,
                best,
                curve: Vec::new(),
                ranges: None,
            },
        })
    }

    /// Scores are then relative to another policy than the one that training starts from.
    fn compare_with(&mut self, reference_costs: Vec<f64>, start_costs: &[f64]) {
        self.reference_costs = reference_costs;
        self.trained.best.relative_cost = self.relative(start_costs);
    }

    fn relative(&self, costs: &[f64]) -> f64 {
        let ratios = costs
            .iter()
            .zip(&self.reference_costs)
            .map(|(cost, reference)| cost / reference);
        ratios.sum::<f64>() / costs.len() as f64
    }

    fn consider(&mut self, step: usize, network: &Mlp, costs: &[f64]) -> Result<Score> {
        let score = Score {
            step,
            loss: self.losses.iter().sum::<f32>() / self.losses.len().max(1) as f32,
            relative_cost: self.relative(costs),
        };
        self.losses.clear();
        self.trained.curve.push(score);
        if score.relative_cost < self.trained.best.relative_cost {
            self.trained.best = score;
            self.trained.layers = network.layers()?;
        }
        Ok(score)
    }
}

fn init_network(widths: &[usize], variables: &mut Vec<Var>, rng: &mut Pcg64) -> Result<Mlp> {
    trainable(&init_layers(widths, rng), variables)
}

/// The last layer is zero, so that the network starts by changing nothing.
fn init_layers(widths: &[usize], rng: &mut Pcg64) -> Vec<Layer> {
    let layer = |(index, pair): (usize, &[usize])| {
        let bound = if index + 2 == widths.len() {
            0.0
        } else {
            (6.0 / pair[0] as f32).sqrt()
        };
        Layer {
            weights: (0..pair[0] * pair[1])
                .map(|_| bound * rng.random_range(-1.0..1.0))
                .collect(),
            bias: vec![0.0; pair[1]],
        }
    };
    widths.windows(2).enumerate().map(layer).collect()
}

fn trainable(layers: &[Layer], variables: &mut Vec<Var>) -> Result<Mlp> {
    Mlp::new(layers)?.map(|tensor| {
        let variable = Var::from_tensor(tensor)?;
        variables.push(variable.clone());
        Ok(variable.into_inner())
    })
}

fn frozen(network: &Mlp) -> Result<Mlp> {
    network.map(|tensor| tensor.detach().copy())
}

/// A network's one output for each row, of which it reads as many values as it has inputs.
fn outputs<const N: usize>(network: &Mlp, rows: impl Iterator<Item = [f32; N]>) -> Result<Tensor> {
    let rows: Vec<_> = rows.collect();
    network
        .forward(
            &Tensor::from_slice(rows.as_flattened(), (rows.len(), N), &Device::Cpu)?
                .narrow(1, 0, network.inputs())?
                .contiguous()?,
        )?
        .squeeze(1)
}

fn column(values: impl Iterator<Item = f32>) -> Result<Tensor> {
    Tensor::from_iter(values, &Device::Cpu)
}
