//! The scaling model, which maps a service's features to its agent's policy outputs.

use std::path::Path;

use super::file::{PROVENANCE_KEY, Signature, add_property, property};
use super::{CallLimit, Engine, Layer, LoadError, Network, WorkerProcess};
use crate::decide::objective::Weights;
use crate::decide::scale::Actor;
use crate::decide::scale::observation::{FEATURE_COUNT, Features, Leaning, SCHEMA_VERSION};
use crate::decide::scorer::ModelError;

pub(super) const SHIPPED: &[u8] = include_bytes!("../../onnx/scaling.onnx");
const SHIPPED_INDEPENDENT: &[u8] = include_bytes!("../../onnx/scaling-independent.onnx");
pub(super) const SCALING: Signature = Signature {
    kind: "scaling",
    schema: SCHEMA_VERSION,
    inputs: FEATURE_COUNT,
    outputs: 2,
};

const HEADROOM_KEY: &str = "trimtab.headroom";

pub struct ScalingNetwork {
    network: Network,
    extra_headroom: f32,
}

pub(super) fn extra_headroom(onnx: &[u8]) -> Result<f32, LoadError> {
    let Some(found) = property(onnx, HEADROOM_KEY) else {
        return Ok(headroom_in_provenance(onnx).unwrap_or(0.0));
    };
    let share = found.parse().ok().filter(|it| (0.0..=1.0).contains(it));
    share.ok_or_else(|| LoadError::Metadata {
        key: HEADROOM_KEY,
        found: format!("{found:.40}"),
        expected: "a share from 0 to 1".into(),
    })
}

/// A model without the key has its headroom in its biases, which the agents' sharper odds all but ignore.
fn headroom_in_provenance(onnx: &[u8]) -> Option<f32> {
    let provenance: serde_json::Value =
        serde_json::from_str(&property(onnx, PROVENANCE_KEY)?).ok()?;
    let share = provenance["hyperparameters"]["headroom"].as_f64()?;
    Some(share.clamp(0.0, 1.0) as f32)
}

impl ScalingNetwork {
    /// Without a path, loads the model that is embedded in the binary.
    pub fn load(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        super::load(path, SHIPPED, |onnx| Self::from_onnx(onnx, engine))
    }

    pub fn from_onnx(onnx: &[u8], engine: Engine) -> Result<Self, LoadError> {
        Ok(Self {
            network: Network::from_onnx(SCALING, onnx, engine)?,
            extra_headroom: extra_headroom(onnx)?,
        })
    }

    /// Limits each later call, and returns the model's worker if it has one.
    pub fn limit_calls(&mut self, limit: CallLimit) -> Option<WorkerProcess> {
        self.network.limit_calls(limit)
    }

    /// The simulator's baseline, which was trained without messages.
    pub fn load_independent(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        super::load(path, SHIPPED_INDEPENDENT, |it| Self::from_onnx(it, engine))
    }

    /// Nothing reads this model's reward, so its weights are recorded in the provenance alone.
    pub fn export(layers: &[Layer], extra_headroom: f32, provenance: &str) -> Vec<u8> {
        let mut onnx = SCALING.export(layers, Weights::default(), provenance);
        add_property(&mut onnx, HEADROOM_KEY, extra_headroom.to_string());
        onnx
    }
}

impl Actor for ScalingNetwork {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError> {
        let outputs = self.network.run(rows.as_flattened()).map_err(ModelError)?;
        Ok(outputs.as_chunks().0.to_vec())
    }

    fn extra_headroom(&self) -> f32 {
        self.extra_headroom
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_without_the_key_keeps_the_headroom_that_it_was_trained_with() {
        let layer = Layer {
            weights: vec![0.0; 2 * FEATURE_COUNT],
            bias: vec![0.0; 2],
        };
        let provenance = r#"{"hyperparameters": {"headroom": 0.25}}"#;
        let onnx = SCALING.export(&[layer], Weights::default(), provenance);
        assert_eq!(extra_headroom(&onnx).unwrap(), 0.25);
    }
}
