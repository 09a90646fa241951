//! A model in one of the two engines, in this process and without limits.

use super::runtime::Runtime;
use super::{Dense, Engine, Layer, LoadError};

pub enum Backend {
    OnnxRuntime(Runtime),
    BuiltIn(Dense),
}

impl Backend {
    /// `layers` are those of `onnx`, if it is a dense network.
    pub fn load(onnx: &[u8], layers: Option<&[Layer]>, engine: Engine) -> Result<Self, LoadError> {
        let built_in = || {
            Dense::new(layers.ok_or(LoadError::NotDense)?)
                .map(Self::BuiltIn)
                .map_err(|error| LoadError::Run(error.to_string()))
        };
        match engine {
            Engine::BuiltIn => built_in(),
            Engine::OnnxRuntime => Runtime::load(onnx).map(Self::OnnxRuntime),
            Engine::Auto => match Runtime::load(onnx) {
                Err(LoadError::NoRuntime(cause)) if layers.is_some() => {
                    tracing::debug!(cause, "ONNX Runtime is not available");
                    built_in()
                }
                runtime => runtime.map(Self::OnnxRuntime),
            },
        }
    }

    pub fn engine(&self) -> Engine {
        match self {
            Self::OnnxRuntime(_) => Engine::OnnxRuntime,
            Self::BuiltIn(_) => Engine::BuiltIn,
        }
    }

    /// Maps rows of `inputs` values to as many rows of `outputs` values.
    pub fn run(
        &mut self,
        batch: &[f32],
        inputs: usize,
        outputs: usize,
    ) -> Result<Vec<f32>, String> {
        let values = match self {
            Self::OnnxRuntime(runtime) => runtime.run(batch, inputs).map_err(|it| it.to_string()),
            Self::BuiltIn(dense) => dense.run(batch, inputs).map_err(|it| it.to_string()),
        }?;
        let rows = batch.len() / inputs;
        if values.len() == rows * outputs {
            Ok(values)
        } else {
            Err(format!("{} outputs for {rows} rows", values.len()))
        }
    }
}
