//! Dense networks: their weights, and the forward pass of the built-in engine.

use std::borrow::Cow;

/// `outputs = inputs × weights + bias`
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// The weight matrix in row-major order, with one row per input.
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

    /// `values` holds `rows` rows of this layer's inputs.
    #[allow(unsafe_code)]
    fn apply(&self, values: &[f32], rows: usize) -> Vec<f32> {
        let (inputs, outputs) = (self.inputs(), self.outputs());
        assert_eq!(values.len(), rows * inputs);
        let mut sums = self.bias.repeat(rows);
        // SAFETY: All three matrices are row-major without gaps. `values` has `rows × inputs` elements,
        // `weights` at least `inputs × outputs`, and `sums`, which aliases neither, `rows × outputs`.
        unsafe {
            matrixmultiply::sgemm(
                rows,
                inputs,
                outputs,
                1.0,
                values.as_ptr(),
                inputs as isize,
                1,
                self.weights.as_ptr(),
                outputs as isize,
                1,
                1.0,
                sums.as_mut_ptr(),
                outputs as isize,
                1,
            );
        }
        sums
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a layer of {expected} inputs is given {found}")]
pub struct ShapeError {
    expected: usize,
    found: usize,
}

/// A multilayer perceptron with a ReLU after every layer but the last.
#[derive(Clone, Debug)]
pub struct Dense {
    layers: Vec<Layer>,
}

impl Dense {
    pub fn new(layers: &[Layer]) -> Result<Self, ShapeError> {
        for pair in layers.windows(2) {
            check_inputs(&pair[1], pair[0].outputs())?;
        }
        Ok(Self {
            layers: layers.to_vec(),
        })
    }

    /// `values` holds whole rows of `width` values.
    pub fn run(&self, values: &[f32], width: usize) -> Result<Vec<f32>, ShapeError> {
        if let Some(first) = self.layers.first() {
            check_inputs(first, width)?;
        }
        let rows = values.len() / width;
        let mut values = Cow::Borrowed(values);
        for (index, layer) in self.layers.iter().enumerate() {
            if index > 0 {
                for value in values.to_mut() {
                    *value = value.max(0.0);
                }
            }
            values = Cow::Owned(layer.apply(&values, rows));
        }
        Ok(values.into_owned())
    }
}

fn check_inputs(layer: &Layer, found: usize) -> Result<(), ShapeError> {
    let expected = layer.inputs();
    if found == expected {
        Ok(())
    } else {
        Err(ShapeError { expected, found })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer(weights: &[f32], bias: &[f32]) -> Layer {
        Layer {
            weights: weights.to_vec(),
            bias: bias.to_vec(),
        }
    }

    #[test]
    fn a_relu_follows_every_layer_but_the_last() {
        let hidden = layer(&[1.0, -1.0, 2.0, 0.5], &[0.0, 1.0]);
        let dense = Dense::new(&[hidden, layer(&[1.0, 10.0], &[-6.0])]).unwrap();
        // The hidden sums are [5, -1.5] and [-2, 0.5].
        assert_eq!(dense.run(&[3.0, 1.0, 0.0, -1.0], 2), Ok(vec![-1.0, -1.0]));
        assert_eq!(dense.run(&[], 2), Ok(Vec::new()));
    }

    #[test]
    fn widths_that_do_not_match_are_refused() {
        let two_to_one = layer(&[1.0, 1.0], &[0.0]);
        let mismatch = |found| Some(ShapeError { expected: 2, found });
        let layers = [two_to_one.clone(), two_to_one];
        assert_eq!(Dense::new(&layers).err(), mismatch(1));
        let dense = Dense::new(&layers[..1]).unwrap();
        assert_eq!(dense.run(&[0.0; 3], 3).err(), mismatch(3));
    }
}
