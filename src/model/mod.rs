//! Models as ONNX files: export, load, check and run.
//!
//! A model that loads has the right kind, schema and shape, and has answered probe rows with
//! finite values. A small dense network runs in this process, since its cost is known. Any other
//! model runs in a `worker`, within the `limits`.

mod actor;
mod backend;
mod dense;
mod file;
mod kind;
mod library;
mod limits;
mod promotion;
mod proto;
mod ranges;
mod runtime;
mod scan;
#[cfg(test)]
mod tests;
mod worker;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::{Deserialize, Serialize};

use crate::decide::features::Schema;
use crate::decide::objective::Weights;
use crate::decide::rebalance::proposal::{self, MigrationPolicy, Proposal};
use crate::decide::scorer::{ModelError, ValueModel};
pub use actor::ScalingNetwork;
use backend::Backend;
pub use dense::{Dense, Layer};
use file::Signature;
pub use file::{add_property, property};
pub use kind::Kind;
pub use limits::CallLimit;
use limits::MAX_BATCH_ROWS;
pub use promotion::{PROMOTION_GATE_KEY, failed_promotion_gate};
pub use ranges::Ranges;
use worker::{CallError, Worker};
pub use worker::{WORKER_COMMAND, WorkerProcess, serve as serve_as_worker};

const SHIPPED: &[u8] = include_bytes!("../../onnx/placement.onnx");
const SHIPPED_MIGRATION: &[u8] = include_bytes!("../../onnx/migration.onnx");
pub const MAX_FILE_MIB: u64 = 16;
/// Trial inputs are drawn at these scales, because features have either sign and are mostly small.
const TRIAL_SCALES: [f32; 4] = [0.01, 0.3, 2.0, 10.0];
const MIGRATION: Signature = Signature {
    kind: "migration",
    schema: proposal::SCHEMA_VERSION,
    inputs: proposal::FEATURE_COUNT,
    outputs: 1,
};

const fn placement(schema: Schema) -> Signature {
    Signature {
        kind: "placement",
        schema: schema.version(),
        inputs: schema.width(),
        outputs: 1,
    }
}

/// The schema that a placement model states. Any other than a known one fails its check as the newest.
fn schema_of(onnx: &[u8]) -> Schema {
    let stated = property(onnx, file::SCHEMA_KEY);
    let mut known = Schema::ALL.into_iter();
    known
        .find(|it| stated == Some(it.version().to_string()))
        .unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    /// ONNX Runtime if its library is found, else the built-in engine
    #[default]
    Auto,
    /// Runs any graph with the right input and output
    OnnxRuntime,
    /// Runs only the dense networks that trimtab exports
    BuiltIn,
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Auto => "auto",
            Self::OnnxRuntime => "onnx-runtime",
            Self::BuiltIn => "built-in",
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{}: {cause}", path.display())]
    InFile { path: PathBuf, cause: Box<Self> },
    #[error("{0}")]
    Unreadable(io::Error),
    #[error("the model is larger than {MAX_FILE_MIB} MiB")]
    TooLarge,
    #[error(
        "the model has more than {} fields, not counting its weights",
        scan::MAX_FIELDS
    )]
    TooManyFields,
    #[error("the model has external data; save it with its weights in the one file")]
    ExternalData,
    #[error("cannot start a process for the model: {0}")]
    NoWorker(io::Error),
    /// The text of a worker's own `LoadError`.
    #[error("{0}")]
    InWorker(String),
    #[error("not an ONNX model, or a damaged one: {0}")]
    Malformed(String),
    #[error("the model's {key} is {found}, but this version needs {expected}")]
    Metadata {
        key: &'static str,
        found: String,
        expected: String,
    },
    #[error("the model has the wrong shape: it needs {0}")]
    Shape(String),
    #[error("ONNX Runtime is not available (set ORT_DYLIB_PATH to its library): {0}")]
    NoRuntime(String),
    #[error(
        "the built-in engine runs only the dense networks that trimtab exports; this graph needs ONNX Runtime"
    )]
    NotDense,
    #[error("the model does not run: {0}")]
    Run(String),
    #[error("the model gives outputs that are not finite")]
    NotFinite,
}

impl LoadError {
    pub fn in_file(self, path: &Path) -> Self {
        Self::InFile {
            path: path.to_owned(),
            cause: Box::new(self),
        }
    }
}

/// The placement model, which maps a node's features to a residual on its analytic cost.
pub struct QNetwork(Network, Schema);

/// The migration model, which maps a proposal's features to an offset on its log odds of migrating.
pub struct MigrationNetwork(Network);

struct Network {
    host: Host,
    inputs: usize,
    outputs: usize,
    reward: Weights,
}

/// Where a network runs.
enum Host {
    InProcess(Backend),
    Worker(Worker),
}

impl QNetwork {
    /// Without a path, loads the model that is embedded in the binary.
    pub fn load(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        load(path, SHIPPED, |onnx| Self::from_onnx(onnx, engine))
    }

    pub fn from_onnx(onnx: &[u8], engine: Engine) -> Result<Self, LoadError> {
        let schema = schema_of(onnx);
        Network::from_onnx(placement(schema), onnx, engine).map(|it| Self(it, schema))
    }

    /// The bytes of an ONNX file that `load` accepts if the layers lead from a schema's
    /// features to one output.
    pub fn export(layers: &[Layer], reward: Weights, provenance: &str) -> Vec<u8> {
        let width = layers.first().map_or(0, Layer::inputs);
        placement(Schema::of_width(width)).export(layers, reward, provenance)
    }

    pub fn from_dense(dense: Dense, schema: Schema, reward: Weights) -> Self {
        Self(
            Network {
                host: Host::InProcess(Backend::BuiltIn(dense)),
                inputs: schema.width(),
                outputs: 1,
                reward,
            },
            schema,
        )
    }

    /// The engine in use; never `Auto`.
    pub fn engine(&self) -> Engine {
        match &self.0.host {
            Host::InProcess(backend) => backend.engine(),
            Host::Worker(worker) => worker.engine(),
        }
    }

    /// Limits each later call, and returns the model's worker if it has one.
    pub fn limit_calls(&mut self, limit: CallLimit) -> Option<WorkerProcess> {
        self.0.limit_calls(limit)
    }
}

impl MigrationNetwork {
    /// Without a path, loads the model that is embedded in the binary.
    pub fn load(path: Option<&Path>, engine: Engine) -> Result<Self, LoadError> {
        load(path, SHIPPED_MIGRATION, |onnx| {
            Self::from_onnx(onnx, engine)
        })
    }

    pub fn from_onnx(onnx: &[u8], engine: Engine) -> Result<Self, LoadError> {
        Network::from_onnx(MIGRATION, onnx, engine).map(Self)
    }

    pub fn export(layers: &[Layer], reward: Weights, provenance: &str) -> Vec<u8> {
        MIGRATION.export(layers, reward, provenance)
    }

    pub fn from_dense(dense: Dense) -> Self {
        Self(Network {
            host: Host::InProcess(Backend::BuiltIn(dense)),
            inputs: MIGRATION.inputs,
            outputs: MIGRATION.outputs,
            reward: Weights::default(),
        })
    }

    /// Limits each later call, and returns the model's worker if it has one.
    pub fn limit_calls(&mut self, limit: CallLimit) -> Option<WorkerProcess> {
        self.0.limit_calls(limit)
    }

    /// The log odds that each proposal's pod should migrate.
    pub fn log_odds(&mut self, proposals: &[Proposal]) -> Result<Vec<f32>, ModelError> {
        let rows: Vec<_> = proposals
            .iter()
            .flat_map(|proposal| proposal.features)
            .collect();
        let outputs = self.0.run(&rows).map_err(ModelError)?;
        if !outputs.iter().all(|output| output.is_finite()) {
            return Err(ModelError(LoadError::NotFinite.to_string()));
        }
        Ok(proposals
            .iter()
            .zip(outputs)
            .map(|(proposal, output)| proposal.prior() + output)
            .collect())
    }
}

impl MigrationPolicy for MigrationNetwork {
    fn decide(&mut self, proposals: &[Proposal]) -> Result<Vec<bool>, ModelError> {
        Ok(self
            .log_odds(proposals)?
            .into_iter()
            .map(|odds| odds > 0.0)
            .collect())
    }
}

impl Network {
    fn from_onnx(signature: Signature, onnx: &[u8], engine: Engine) -> Result<Self, LoadError> {
        let (graph, reward) = signature.check(onnx)?;
        let layers = file::dense_layers(&graph);
        // Check the weights directly, because one engine's ReLU turns NaN into zero and would hide
        // it from the probes.
        let mut weights = layers
            .iter()
            .flatten()
            .flat_map(|layer| layer.weights.iter().chain(&layer.bias));
        if !weights.all(|weight| weight.is_finite()) {
            return Err(LoadError::NotFinite);
        }
        let host = match layers {
            Some(layers) if limits::is_small(&layers) => {
                // The file may have parts that decoding skipped, so the engine gets only the layers.
                let onnx = signature.export(&layers, reward, "");
                Host::InProcess(Backend::load(&onnx, Some(&layers), engine)?)
            }
            None if engine == Engine::BuiltIn => return Err(LoadError::NotDense),
            _ => Host::Worker(Worker::start(signature, onnx, engine)?),
        };
        let mut network = Self {
            host,
            inputs: signature.inputs,
            outputs: signature.outputs,
            reward,
        };
        network.probe()?;
        network.try_limits()?;
        Ok(network)
    }

    fn limit_calls(&mut self, limit: CallLimit) -> Option<WorkerProcess> {
        match &mut self.host {
            Host::InProcess(_) => None,
            Host::Worker(worker) => Some(worker.limit_calls(limit)),
        }
    }

    /// Runs the smallest and the largest batch at each scale. Only an overrun fails this trial.
    fn try_limits(&mut self) -> Result<(), LoadError> {
        let Host::Worker(worker) = &mut self.host else {
            return Ok(());
        };
        let rng = &mut Pcg64::seed_from_u64(0);
        for scale in TRIAL_SCALES {
            for rows in [1, MAX_BATCH_ROWS] {
                let values = (0..rows * self.inputs).map(|_| rng.random_range(-scale..scale));
                if let Err(CallError::Stopped(overrun)) = worker.run(&values.collect::<Vec<_>>()) {
                    return Err(LoadError::Run(overrun.to_string()));
                }
            }
        }
        Ok(())
    }

    fn probe(&mut self) -> Result<(), LoadError> {
        let rows = [0.0, 0.1, 0.5, 1.0, 2.0]
            .map(|level| vec![level; self.inputs])
            .concat();
        let outputs = self.run(&rows).map_err(LoadError::Run)?;
        if outputs.iter().all(|output| output.is_finite()) {
            Ok(())
        } else {
            Err(LoadError::NotFinite)
        }
    }

    fn run(&mut self, values: &[f32]) -> Result<Vec<f32>, String> {
        let rows = values.len() / self.inputs;
        if rows == 0 {
            return Ok(Vec::new());
        }
        match &mut self.host {
            Host::InProcess(backend) => {
                let mut outputs = Vec::with_capacity(rows * self.outputs);
                for batch in values.chunks(MAX_BATCH_ROWS * self.inputs) {
                    outputs.extend(backend.run(batch, self.inputs, self.outputs)?);
                }
                Ok(outputs)
            }
            Host::Worker(worker) => worker.run(values).map_err(|error| error.to_string()),
        }
    }
}

impl ValueModel for QNetwork {
    fn residuals(&mut self, rows: &[f32]) -> Result<Vec<f32>, ModelError> {
        self.0.run(rows).map_err(ModelError)
    }

    fn schema(&self) -> Schema {
        self.1
    }

    fn weights(&self) -> Weights {
        self.0.reward
    }
}

fn load<T>(
    path: Option<&Path>,
    shipped: &[u8],
    from_onnx: impl Fn(&[u8]) -> Result<T, LoadError>,
) -> Result<T, LoadError> {
    let Some(path) = path else {
        return from_onnx(shipped);
    };
    (read_bounded(path).and_then(|onnx| from_onnx(&onnx))).map_err(|cause| cause.in_file(path))
}

fn read_bounded(path: &Path) -> Result<Vec<u8>, LoadError> {
    let limit = MAX_FILE_MIB << 20;
    let mut onnx = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut onnx))
        .map_err(LoadError::Unreadable)?;
    if onnx.len() as u64 > limit {
        return Err(LoadError::TooLarge);
    }
    Ok(onnx)
}
