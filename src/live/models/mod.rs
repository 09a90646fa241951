//! Loads the model that the config names. One that cannot be used gives way to the analytic policy.
//!
//! `follow` then swaps in what the model store says, and `drift` watches the inputs.

mod drift;
mod follow;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use metrics::gauge;
use serde::Deserialize;

use super::config;
use super::rebalancer::Policy;
use crate::decide::rebalance::plan::Planner;
use crate::decide::scale;
use crate::decide::valuer::Valuer;
use crate::model::{Engine, Kind, LoadError, MigrationNetwork, QNetwork, Ranges, ScalingNetwork};
use crate::store::bucket::{Bucket, Location};
use crate::store::models::Digest;
pub use drift::watch_drift;
pub use follow::follow;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The embedded model if absent.
    path: Option<PathBuf>,
    /// For `rebalancer.policy: ppo`; likewise.
    migration_path: Option<PathBuf>,
    /// For the scaling agents; likewise. The store holds none of these.
    scaling_path: Option<PathBuf>,
    engine: Engine,
    pub store: Option<Location>,
    #[serde(deserialize_with = "config::period")]
    poll_interval: Duration,
    /// The version to run, whatever is promoted.
    digest: Option<Digest>,
    migration_digest: Option<Digest>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path: None,
            migration_path: None,
            scaling_path: None,
            engine: Engine::Auto,
            store: None,
            poll_interval: Duration::from_secs(30),
            digest: None,
            migration_digest: None,
        }
    }
}

#[derive(Clone)]
pub struct InUse {
    pub name: String,
    /// `none` if it failed to load.
    pub engine: String,
    pub fault: Option<String>,
    /// Why the store's choice is not the one in use.
    pub refusal: Option<String>,
    ranges: Option<Ranges>,
}

impl InUse {
    fn new(name: String, network: &QNetwork, onnx: &[u8]) -> Self {
        Self {
            name,
            engine: network.engine().to_string(),
            fault: None,
            refusal: None,
            ranges: Some(Ranges::of_placement(onnx)),
        }
    }

    fn unusable(name: String, cause: &anyhow::Error) -> Self {
        Self {
            name,
            engine: "none".into(),
            fault: Some(format!("{cause:#}")),
            refusal: None,
            ranges: None,
        }
    }

    pub fn publish(&self, is_in_use: bool) {
        gauge!("trimtab_model_info", "model" => self.name.clone(), "engine" => self.engine.clone())
            .set(u8::from(is_in_use));
    }
}

fn publish_policy(policy: &'static str, is_in_use: bool) {
    gauge!("trimtab_migration_policy_info", "policy" => policy).set(u8::from(is_in_use));
}

impl Settings {
    /// A folder may be made later, but a bucket that cannot be opened is a mistake in the setup.
    pub fn check_store(&self) -> Result<()> {
        if let Some(location @ Location::S3 { .. }) = &self.store {
            Bucket::open(location).map_err(|cause| cause.context("model.store"))?;
        }
        Ok(())
    }

    fn path(&self, kind: Kind) -> Option<&Path> {
        match kind {
            Kind::Placement => self.path.as_deref(),
            Kind::Migration => self.migration_path.as_deref(),
        }
    }

    fn pin(&self, kind: Kind) -> Option<&Digest> {
        match kind {
            Kind::Placement => self.digest.as_ref(),
            Kind::Migration => self.migration_digest.as_ref(),
        }
    }

    fn own_name(&self, kind: Kind) -> String {
        self.path(kind)
            .map_or("embedded".into(), |path| path.display().to_string())
    }

    /// The model that the server runs until its store, if it has one, says otherwise.
    pub fn own(&self, kind: Kind) -> Result<Vec<u8>> {
        let onnx = kind.read(self.path(kind))?;
        if let (Some(pin), None) = (self.pin(kind), &self.store) {
            let (found, name) = (Digest::of(&onnx), self.own_name(kind));
            ensure!(
                found == *pin,
                "{name}: its checksum is {found}, but the config pins {pin}"
            );
        }
        Ok(onnx)
    }

    fn load_own<T>(
        &self,
        kind: Kind,
        load: fn(&[u8], Engine) -> Result<T, LoadError>,
    ) -> Result<(T, Vec<u8>)> {
        let onnx = self.own(kind)?;
        let network = load(&onnx, self.engine).map_err(|cause| match self.path(kind) {
            Some(path) => cause.in_file(path),
            None => cause,
        })?;
        Ok((network, onnx))
    }

    pub fn load_scaling_policy(&self) -> scale::Policy {
        let (name, policy) = match ScalingNetwork::load(self.scaling_path.as_deref(), self.engine) {
            Ok(network) => ("agents", scale::Policy::Learned(Box::new(network))),
            Err(cause) => {
                tracing::error!(%cause, "cannot use the scaling model; scaling by the forecast");
                ("forecast", scale::Policy::Forecast(Default::default()))
            }
        };
        gauge!("trimtab_scaling_policy_info", "policy" => name).set(1);
        policy
    }

    pub fn load_planner(&self, policy: Policy) -> Planner {
        let network = (policy == Policy::Ppo)
            .then(|| self.load_own(Kind::Migration, MigrationNetwork::from_onnx));
        let (policy, planner) = match network {
            Some(Ok((network, _))) => ("ppo", Planner::with_policy(network)),
            Some(Err(cause)) => {
                tracing::error!(%cause, "cannot use the migration model; moving by Q alone");
                ("dqn", Planner::default())
            }
            None => ("dqn", Planner::default()),
        };
        publish_policy(policy, true);
        planner
    }

    pub fn load(&self) -> (Valuer, InUse) {
        let name = self.own_name(Kind::Placement);
        match self.load_own(Kind::Placement, QNetwork::from_onnx) {
            Ok((network, onnx)) => {
                let in_use = InUse::new(name, &network, &onnx);
                (Valuer::learned(network), in_use)
            }
            Err(cause) => (Valuer::analytic(), InUse::unusable(name, &cause)),
        }
    }
}
