//! The scaling model, which maps a service's features to its agent's policy outputs.

use std::path::Path;

use super::file::{KIND_KEY, Signature, property};
use super::{CallLimit, Engine, Layer, LoadError, Network, WorkerProcess, read_bounded};
use crate::decide::objective::Weights;
use crate::decide::scale::Actor;
use crate::decide::scale::observation::{FEATURE_COUNT, Features, Leaning, SCHEMA_VERSION};
use crate::decide::scorer::ModelError;

const SHIPPED: &[u8] = include_bytes!("../../onnx/scaling.onnx");
const SHIPPED_INDEPENDENT: &[u8] = include_bytes!("../../onnx/scaling-independent.onnx");
const SCALING: Signature = Signature {
    kind: "scaling",
    schema: SCHEMA_VERSION,
    inputs: FEATURE_COUNT,
    outputs: 2,
};

pub struct ScalingNetwork(Network);

impl ScalingNetwork {
    /// Without a path, loads the model that is embedded in the binary.
    pub fn load(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        super::load(path, SHIPPED, |onnx| {
            Network::from_onnx(SCALING, onnx, engine)
        })
        .map(Self)
    }

    /// The bytes that `load` would load.
    pub fn read(path: Option<&Path>) -> Result<Vec<u8>, LoadError> {
        match path {
            Some(path) => read_bounded(path).map_err(|cause| cause.in_file(path)),
            None => Ok(SHIPPED.to_vec()),
        }
    }

    pub fn from_onnx(onnx: &[u8], engine: Engine) -> Result<Self, LoadError> {
        Network::from_onnx(SCALING, onnx, engine).map(Self)
    }

    /// Limits each later call, and returns the model's worker if it has one.
    pub fn limit_calls(&mut self, limit: CallLimit) -> Option<WorkerProcess> {
        self.0.limit_calls(limit)
    }

    /// The simulator's baseline, which was trained without messages.
    pub fn load_independent(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        super::load(path, SHIPPED_INDEPENDENT, |onnx| {
            Network::from_onnx(SCALING, onnx, engine)
        })
        .map(Self)
    }

    /// Whether the file's metadata says that it is a scaling model.
    pub fn is_scaling_model(onnx: &[u8]) -> bool {
        property(onnx, KIND_KEY).is_some_and(|kind| kind == SCALING.kind)
    }

    /// Nothing reads this model's reward, so its weights are recorded in the provenance alone.
    pub fn export(layers: &[Layer], provenance: &str) -> Vec<u8> {
        SCALING.export(layers, Weights::default(), provenance)
    }
}

impl Actor for ScalingNetwork {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError> {
        let outputs = self.0.run(rows.as_flattened()).map_err(ModelError)?;
        Ok(outputs.as_chunks().0.to_vec())
    }
}
