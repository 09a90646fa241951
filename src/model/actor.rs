//! The scaling model: a service's features in, its agent's leanings out.

use std::path::Path;

use super::file::{Contract, KIND_KEY, property};
use super::{Engine, Layer, LoadError, Network};
use crate::decide::objective::Weights;
use crate::decide::scale::Actor;
use crate::decide::scale::observation::{FEATURE_COUNT, Features, Leaning, SCHEMA_VERSION};
use crate::decide::scorer::ModelError;

const SHIPPED: &[u8] = include_bytes!("../../onnx/scaling.onnx");
const SHIPPED_INDEPENDENT: &[u8] = include_bytes!("../../onnx/scaling-independent.onnx");
const SCALING: Contract = Contract {
    kind: "scaling",
    schema: SCHEMA_VERSION,
    inputs: FEATURE_COUNT,
    outputs: 2,
};

pub struct ScalingNetwork(Network);

impl ScalingNetwork {
    /// Without a path, loads the model that is embedded in the binary.
    pub fn load(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        Network::load(SCALING, path, SHIPPED, engine).map(Self)
    }

    /// The simulator's baseline, which was trained without messages.
    pub fn load_independent(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        Network::load(SCALING, path, SHIPPED_INDEPENDENT, engine).map(Self)
    }

    /// Whether a file claims to be one.
    pub fn is_claimed_by(onnx: &[u8]) -> bool {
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
