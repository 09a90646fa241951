//! Dense networks: their weights, and the forward pass shared by the trainer and the built-in engine.

use candle_core::{Device, Result, Tensor};

/// `outputs = inputs × weights + bias`
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// Row-major, one row an input.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Layer {
    pub fn inputs(&self) -> usize {
        self.weights.len() / self.outputs().max(1)
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }
}

/// Layers with a ReLU between each two.
#[derive(Clone, Debug)]
pub struct Dense {
    /// Weights and bias of each layer.
    layers: Vec<[Tensor; 2]>,
}

impl Dense {
    pub fn new(layers: &[Layer]) -> Result<Self> {
        let tensors = |layer: &Layer| {
            Ok([
                Tensor::from_slice(
                    &layer.weights,
                    (layer.inputs(), layer.outputs()),
                    &Device::Cpu,
                )?,
                Tensor::from_slice(&layer.bias, layer.outputs(), &Device::Cpu)?,
            ])
        };
        Ok(Self {
            layers: layers.iter().map(tensors).collect::<Result<_>>()?,
        })
    }

    /// The same network over other tensors, such as trainable ones or a frozen copy.
    pub fn map(&self, mut convert: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let layers = self
            .layers
            .iter()
            .map(|[weights, bias]| Ok([convert(weights)?, convert(bias)?]));
        Ok(Self {
            layers: layers.collect::<Result<_>>()?,
        })
    }

    pub fn layers(&self) -> Result<Vec<Layer>> {
        let values = |[weights, bias]: &[Tensor; 2]| {
            Ok(Layer {
                weights: weights.flatten_all()?.to_vec1()?,
                bias: bias.to_vec1()?,
            })
        };
        self.layers.iter().map(values).collect()
    }

    pub fn forward(&self, rows: &Tensor) -> Result<Tensor> {
        let mut values = rows.clone();
        for (index, [weights, bias]) in self.layers.iter().enumerate() {
            if index > 0 {
                values = values.relu()?;
            }
            values = values.matmul(weights)?.broadcast_add(bias)?;
        }
        Ok(values)
    }

    /// `rows` holds `width` values a row.
    pub fn run(&self, rows: &[f32], width: usize) -> Result<Vec<f32>> {
        let rows = Tensor::from_slice(rows, (rows.len() / width, width), &Device::Cpu)?;
        self.forward(&rows)?.flatten_all()?.to_vec1()
    }
}
