//! A dense network as candle's tensors, which can be differentiated.

use candle_core::{Device, Error, Result, Tensor};

use crate::model::{Dense, Layer};

/// A multilayer perceptron: layers with a ReLU between each two.
pub struct Mlp {
    /// Weights and bias of each layer.
    layers: Vec<[Tensor; 2]>,
}

impl Mlp {
    pub fn new(layers: &[Layer]) -> Result<Self> {
        let tensors = |layer: &Layer| {
            let shape = (layer.inputs(), layer.outputs());
            Ok([
                Tensor::from_slice(&layer.weights, shape, &Device::Cpu)?,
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

    pub fn inputs(&self) -> usize {
        self.layers
            .first()
            .map_or(0, |[weights, _]| weights.dims()[0])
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

    /// Copies the present weights for the built-in engine, so that episodes run what a server would.
    pub fn to_dense(&self) -> Result<Dense> {
        Dense::new(&self.layers()?).map_err(Error::wrap)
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
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;

    #[test]
    fn the_built_in_engine_gives_the_outputs_that_were_trained() -> Result<()> {
        let mut rng = Pcg64::seed_from_u64(0);
        let mut random =
            |count| -> Vec<f32> { (0..count).map(|_| rng.random_range(-1.0..1.0)).collect() };
        let layers = [(19, 32), (32, 17), (17, 2)].map(|(inputs, outputs)| Layer {
            weights: random(inputs * outputs),
            bias: random(outputs),
        });
        let mlp = Mlp::new(&layers)?;
        for rows in [1, 33, 1000] {
            let values = random(rows * 19);
            let trained = mlp.forward(&Tensor::from_slice(&values, (rows, 19), &Device::Cpu)?)?;
            let trained: Vec<f32> = trained.flatten_all()?.to_vec1()?;
            let served = mlp.to_dense()?.run(&values, 19).unwrap();
            assert_eq!(served.len(), trained.len());
            for (served, trained) in served.iter().zip(trained) {
                assert!((served - trained).abs() < 1e-4, "{served} != {trained}");
            }
        }
        Ok(())
    }
}
