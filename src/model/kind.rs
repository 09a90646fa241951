//! The kinds of model that a server can swap, for code that handles them as bytes.

use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::file::{self, Signature};
use super::{
    Engine, Layer, LoadError, MIGRATION, Network, SHIPPED, SHIPPED_MIGRATION, TRIAL_SCALES, actor,
    placement, read_bounded, schema_of,
};
use crate::decide::objective::Weights;

const VALIDATION_ROWS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kind {
    Placement,
    Migration,
    Scaling,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Placement, Self::Migration, Self::Scaling];

    /// That which the file must have, if it is of this kind.
    fn signature(self, onnx: &[u8]) -> Signature {
        match self {
            Self::Placement => placement(schema_of(onnx)),
            Self::Migration => MIGRATION,
            Self::Scaling => actor::SCALING,
        }
    }

    pub fn name(self) -> &'static str {
        self.signature(&[]).kind
    }

    /// The kind that a file claims to be.
    pub fn of(onnx: &[u8]) -> Option<Self> {
        let claimed = file::property(onnx, file::KIND_KEY)?;
        Self::ALL.into_iter().find(|kind| kind.name() == claimed)
    }

    /// Without a path, the model that is embedded in the binary.
    pub fn read(self, path: Option<&Path>) -> Result<Vec<u8>, LoadError> {
        match (path, self) {
            (Some(path), _) => read_bounded(path).map_err(|cause| cause.in_file(path)),
            (None, Self::Placement) => Ok(SHIPPED.to_vec()),
            (None, Self::Migration) => Ok(SHIPPED_MIGRATION.to_vec()),
            (None, Self::Scaling) => Ok(actor::SHIPPED.to_vec()),
        }
    }

    /// Checks more strictly than loading does, because this model would replace one that works.
    /// Every output must be finite over a wide range of inputs, in batches of one row and of many.
    pub fn validate(self, onnx: &[u8], engine: Engine) -> Result<(), LoadError> {
        let signature = self.signature(onnx);
        let mut network = Network::from_onnx(signature, onnx, engine)?;
        let rng = &mut Pcg64::seed_from_u64(0);
        for (scale, rows) in TRIAL_SCALES
            .map(|it| (it, VALIDATION_ROWS))
            .into_iter()
            .chain([(1.0, 1)])
        {
            let values = (0..rows * signature.inputs).map(|_| rng.random_range(-scale..scale));
            let outputs = network.run(&values.collect::<Vec<_>>());
            if !outputs
                .map_err(LoadError::Run)?
                .iter()
                .all(|it| it.is_finite())
            {
                return Err(LoadError::NotFinite);
            }
        }
        if self == Self::Scaling {
            actor::extra_headroom(onnx)?;
        }
        super::Ranges::from_metadata(onnx, signature.inputs).map(drop)
    }

    /// The weights from which to resume training. `None` for a graph that trimtab did not export.
    pub fn layers(self, onnx: &[u8]) -> Result<Option<(Vec<Layer>, Weights)>, LoadError> {
        let (graph, reward) = self.signature(onnx).check(onnx)?;
        Ok(file::dense_layers(&graph).map(|layers| (layers, reward)))
    }
}
