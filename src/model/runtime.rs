//! Running a graph in ONNX Runtime.

use std::sync::LazyLock;

use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::value::TensorRef;

use super::{LoadError, library};

/// ONNX Runtime allows only one environment per process.
static ENVIRONMENT: LazyLock<Result<Environment, String>> = LazyLock::new(|| {
    let builder = ort::init_from(library::find()?).map_err(|error| error.to_string())?;
    let environment = builder
        .with_telemetry(false)
        .build()
        .map_err(|error| error.to_string())?;
    // Errors reach the caller as values; the library would also print them.
    environment.set_log_level(LogLevel::Fatal);
    Ok(environment)
});

/// Loads the library, if there is one, so that it does not count against a model's limits.
pub fn preload() {
    LazyLock::force(&ENVIRONMENT);
}

/// ONNX Runtime has no error code for this, so only the text can tell.
pub fn is_out_of_memory(error: &str) -> bool {
    error.contains("bad_alloc") || error.contains("Failed to allocate memory")
}

pub struct Runtime(Session);

impl Runtime {
    pub fn load(onnx: &[u8]) -> Result<Self, LoadError> {
        let environment = ENVIRONMENT
            .as_ref()
            .map_err(|cause| LoadError::NoRuntime(cause.clone()))?;
        let session = || -> ort::Result<Session> {
            // Use one thread, because a batch takes less time than waking a second thread.
            Session::builder(environment)?
                .with_intra_threads(1)?
                // Its other format could hide in a file that was checked as ONNX.
                .with_config_entry("session.load_model_format", "ONNX")?
                .commit_from_memory(onnx)
        };
        session()
            .map(Self)
            .map_err(|error| LoadError::Run(error.to_string()))
    }

    /// `rows` holds `width` values a row.
    pub fn run(&mut self, rows: &[f32], width: usize) -> ort::Result<Vec<f32>> {
        let input = TensorRef::from_array_view(([rows.len() / width, width], rows))?;
        let outputs = self.0.run(ort::inputs![input])?;
        Ok(outputs[0].try_extract_tensor::<f32>()?.1.to_vec())
    }
}
