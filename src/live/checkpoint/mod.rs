//! The experimental strategy Checkpoint, which carries a container's memory to its new node.
//!
//! The reconciler recreates the pod as Recreate does. Around that, the `agent` of each node does its part, which
//! `agents` asks it for. The copy keeps its own image, and waits in the init container `hold` while the target's agent
//! creates its container from a file through `containerd`. So no image of the checkpoint exists for another pod to
//! run, and a later restart starts afresh. `preflight` refuses what could not be restored.

pub mod agent;
mod agents;
mod containerd;
pub mod hold;
pub mod preflight;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::agents::Agents;
use crate::live::runtime::tls::TlsFiles;

/// The most memory that a pod may use, and the largest checkpoint.
pub const MAX_BYTES: u64 = 2 << 30;
const PORT: u16 = 9444;

/// The one certificate that the leader and all agents show, and trust.
#[derive(Clone, Debug, Deserialize, PartialEq, clap::Args)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The folder with tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "DIR")]
    tls_dir: PathBuf,
}

impl Settings {
    fn files(&self) -> TlsFiles {
        TlsFiles {
            certificate: self.tls_dir.join("tls.crt"),
            key: self.tls_dir.join("tls.key"),
            client_ca: Some(self.tls_dir.join("ca.crt")),
        }
    }
}

/// What an agent says of its node.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct NodeFacts {
    runtime: String,
    runtime_version: String,
    /// What the runtime says if it cannot use CRIU.
    criu_error: Option<String>,
    architecture: String,
    kernel: String,
    cpu_flags: Vec<String>,
}

/// How far an agent has come with a move. Times are in milliseconds, and moments count from 1970.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Progress {
    #[default]
    Waiting,
    Working,
    Sent(Sent),
    /// The target has the checkpoint, and has not been told of a copy.
    Received,
    /// The source container has ended, after it ran for this long beyond its checkpoint.
    Ended {
        lost_work: u64,
    },
    Restored {
        at: i64,
    },
    Failed(String),
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Sent {
    pub frozen_at: i64,
    pub bytes: u64,
    pub transfer: u64,
}
