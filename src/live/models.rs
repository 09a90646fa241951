//! Loads the model that the config names. One that cannot be used gives way to the analytic policy.

use std::path::PathBuf;

use serde::Deserialize;

use crate::decide::value::Valuer;
use crate::model::{Engine, QNetwork};

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The embedded model if absent.
    path: Option<PathBuf>,
    engine: Engine,
}

#[derive(Clone)]
pub struct InUse {
    pub name: String,
    /// `none` if it failed to load.
    pub engine: String,
    pub fault: Option<String>,
}

impl Settings {
    pub fn load(&self) -> (Valuer, InUse) {
        let name = self
            .path
            .as_ref()
            .map_or("embedded".into(), |path| path.display().to_string());
        match QNetwork::load(self.path.as_deref(), self.engine) {
            Ok(network) => {
                let engine = network.engine().to_string();
                (
                    Valuer::learned(network),
                    InUse {
                        name,
                        engine,
                        fault: None,
                    },
                )
            }
            Err(cause) => {
                let fault = Some(format!("{:#}", anyhow::Error::from(cause)));
                (
                    Valuer::analytic(),
                    InUse {
                        name,
                        engine: "none".into(),
                        fault,
                    },
                )
            }
        }
    }
}
