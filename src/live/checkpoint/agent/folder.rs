//! One move's files on a node. They outlive the agent, which goes on from them after a crash.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::super::Progress;
use super::super::containerd::config::ContainerConfig;
use crate::store::output::write_file;

/// On the node and in the agent alike, since containerd reads and writes the archives.
pub const ROOT: &str = "/var/lib/trimtab/checkpoints";

/// What the target has to know of the container. Its config holds the environment, and so secrets.
#[derive(Deserialize, Serialize)]
pub struct Manifest {
    pub image: String,
    pub config: ContainerConfig,
    pub expected_bytes: u64,
}

#[derive(Default, Deserialize, Serialize)]
pub struct State {
    pub progress: Progress,
    /// On the source: the container, from just before it is frozen.
    pub frozen: Option<String>,
    /// On the source: when it was let go on, after its checkpoint had been sent.
    pub thawed_at: Option<i64>,
    /// On the target: the UID of the pod to restore into.
    pub copy: Option<String>,
}

pub struct Folder(PathBuf);

impl Folder {
    pub fn of(migration: &str) -> Result<Self> {
        ensure!(is_uid(migration), "that is not a UID");
        Ok(Self(Path::new(ROOT).join(migration)))
    }

    /// The UIDs of the moves that have a folder. A disk of its own also has `lost+found`.
    pub fn list() -> Result<Vec<String>> {
        let entries = fs::read_dir(ROOT)?.collect::<Result<Vec<_>, _>>()?;
        let names = entries
            .iter()
            .map(|it| it.file_name().display().to_string());
        Ok(names.filter(|name| is_uid(name)).collect())
    }

    pub fn create(&self) -> Result<()> {
        Ok(DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?)
    }

    pub fn archive(&self) -> PathBuf {
        self.0.join("checkpoint.tar")
    }

    pub fn state(&self) -> State {
        self.read("state.json").unwrap_or_default()
    }

    /// Only the move's own task may call this.
    pub fn update(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = self.state();
        change(&mut state);
        Ok(write_file(
            &self.0.join("state.json"),
            serde_json::to_string(&state)?,
        )?)
    }

    pub fn manifest(&self) -> Result<Manifest> {
        self.read("manifest.json")
    }

    pub fn save_manifest(&self, manifest: &Manifest) -> Result<()> {
        let json = serde_json::to_string(manifest)?;
        Ok(write_file(&self.0.join("manifest.json"), json)?)
    }

    /// Leaves only the state, which holds no secret.
    pub fn delete_checkpoint(&self) -> Result<()> {
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if entry.file_name() != "state.json" {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn delete(&self) -> Result<()> {
        Ok(fs::remove_dir_all(&self.0)?)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        Ok(serde_json::from_slice(&fs::read(self.0.join(name))?)?)
    }
}

fn is_uid(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-')
}
