//! Which placement model is in use, as the admin port and the metrics report it.

use metrics::gauge;

use crate::model::{QNetwork, Ranges};

#[derive(Clone, Default)]
pub struct ModelStatus {
    pub name: String,
    /// This is `none` if the model failed to load.
    pub engine: String,
    pub error: Option<String>,
    /// Why the version that the store names is not in use.
    pub refusal: Option<String>,
    /// Which models of any kind are out of use after an overrun, and why.
    pub dropped: Vec<String>,
    pub(super) ranges: Option<Ranges>,
}

impl ModelStatus {
    pub(super) fn new(name: String, network: &QNetwork, onnx: &[u8]) -> Self {
        Self {
            name,
            engine: network.engine().to_string(),
            error: None,
            refusal: None,
            dropped: Vec::new(),
            ranges: Some(Ranges::of_placement(onnx)),
        }
    }

    pub(super) fn unusable(name: String, cause: &anyhow::Error) -> Self {
        Self {
            name,
            engine: "none".into(),
            error: Some(format!("{cause:#}")),
            refusal: None,
            dropped: Vec::new(),
            ranges: None,
        }
    }

    pub(super) fn publish(&self, is_in_use: bool) {
        // The default status stands for no model, and needs no series.
        if self.engine.is_empty() {
            return;
        }
        gauge!("trimtab_model_info", "model" => self.name.clone(), "engine" => self.engine.clone())
            .set(u8::from(is_in_use));
    }
}
