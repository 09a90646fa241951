//! ONNX Runtime: finding its library, and running a graph in it.

use std::env::{self, consts};
use std::path::{self, PathBuf};
use std::sync::LazyLock;

use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::value::TensorRef;

use super::LoadError;

/// ONNX Runtime allows only one environment per process.
static ENVIRONMENT: LazyLock<Result<Environment, String>> = LazyLock::new(|| {
    let builder = ort::init_from(library_path()).map_err(|error| error.to_string())?;
    let environment = builder
        .with_telemetry(false)
        .build()
        .map_err(|error| error.to_string())?;
    // Errors reach the caller as values; the library would also print them.
    environment.set_log_level(LogLevel::Fatal);
    Ok(environment)
});

fn library_path() -> PathBuf {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let file = format!("{}onnxruntime{}", consts::DLL_PREFIX, consts::DLL_SUFFIX);
    variable("ORT_DYLIB_PATH")
        .or_else(|| {
            let tools = variable("TRIMTAB_TOOLS")
                .into_iter()
                .chain([".tools".into()]);
            let found = tools
                .map(|tools| tools.join("lib").join(&file))
                .find(|path| path.is_file());
            path::absolute(found?).ok()
        })
        .unwrap_or_else(|| file.into())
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
