//! The config file's `model` section, and the loading of the models that it names.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use crate::live::runtime::setting;
use crate::model::{Engine, Kind};
use crate::store::bucket::{Bucket, Location};
use crate::store::models::Digest;

/// What decides whether a pod moves. The Q-network picks the target under both.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum MigrationPolicy {
    Dqn,
    Ppo,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The placement model. Each path defaults to the embedded model of its kind.
    path: Option<PathBuf>,
    /// The model for `rebalancer.policy: ppo`.
    migration_path: Option<PathBuf>,
    /// The scaling agents' model.
    scaling_path: Option<PathBuf>,
    pub(super) engine: Engine,
    pub(super) store: Option<Location>,
    #[serde(deserialize_with = "setting::period")]
    pub(super) poll_interval: Duration,
    /// Pins the version to run, whichever is promoted.
    digest: Option<Digest>,
    migration_digest: Option<Digest>,
    scaling_digest: Option<Digest>,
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
            scaling_digest: None,
        }
    }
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
            Kind::Scaling => self.scaling_path.as_deref(),
        }
    }

    pub(super) fn pin(&self, kind: Kind) -> Option<&Digest> {
        match kind {
            Kind::Placement => self.digest.as_ref(),
            Kind::Migration => self.migration_digest.as_ref(),
            Kind::Scaling => self.scaling_digest.as_ref(),
        }
    }

    pub(super) fn configured_name(&self, kind: Kind) -> String {
        self.path(kind)
            .map_or("embedded".into(), |path| path.display().to_string())
    }

    /// The model that the server runs until its store, if it has one, says otherwise.
    pub fn own(&self, kind: Kind) -> Result<Vec<u8>> {
        let onnx = kind.read(self.path(kind))?;
        if let (Some(pin), None) = (self.pin(kind), &self.store) {
            let found = Digest::of(&onnx);
            let name = self.configured_name(kind);
            ensure!(
                found == *pin,
                "{name}: its checksum is {found}, but the config pins {pin}"
            );
        }
        Ok(onnx)
    }

    /// Gives the config's model to `load`, and names its file in an error.
    pub(super) fn load_configured<T>(
        &self,
        kind: Kind,
        load: impl FnOnce(Vec<u8>) -> Result<T>,
    ) -> Result<T> {
        load(self.own(kind)?).map_err(|cause| match self.path(kind) {
            Some(path) => anyhow!("{}: {cause:#}", path.display()),
            None => cause,
        })
    }
}
