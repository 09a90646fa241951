//! Loads the model that the config names. One that cannot be used gives way to the analytic policy.

use std::path::PathBuf;

use serde::Deserialize;

use super::rebalancer::Policy;
use crate::decide::rebalance::plan::Planner;
use crate::decide::value::Valuer;
use crate::model::{Engine, MigrationNetwork, QNetwork};

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The embedded model if absent.
    path: Option<PathBuf>,
    /// For `rebalancer.policy: ppo`; likewise.
    migration_path: Option<PathBuf>,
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
    pub fn load_planner(&self, policy: Policy) -> Planner {
        let network = (policy == Policy::Ppo)
            .then(|| MigrationNetwork::load(self.migration_path.as_deref(), self.engine));
        let (policy, planner) = match network {
            Some(Ok(network)) => ("ppo", Planner::with_policy(network)),
            Some(Err(cause)) => {
                tracing::error!(%cause, "cannot use the migration model; moving by Q alone");
                ("dqn", Planner::default())
            }
            None => ("dqn", Planner::default()),
        };
        metrics::gauge!("trimtab_migration_policy_info", "policy" => policy).set(1);
        planner
    }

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
