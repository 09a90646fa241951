//! The edge to a real cluster: watches, metric sources, the extender's HTTP, and every API write.

mod admin;
pub mod config;
mod control;
mod convert;
mod extender;
mod lease;
mod migration;
mod network;
mod prometheus;
mod rebalancer;
mod server;
mod state;
mod steering;
pub mod telemetry;
#[cfg(test)]
mod tests;
mod usage;
mod watch;

use std::time::Duration;

use anyhow::{Context, Result};

pub use control::Switchboard;
pub use convert::is_object_name;
pub use lease::has_run_in;
pub use server::{Server, connect};

/// Bounds a few calls to the API server, whose client would wait for minutes.
pub async fn within_deadline<T>(calls: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(10), calls)
        .await
        .context("no answer within 10 s")?
}

/// Chooses the cryptography of every TLS client and server in the process.
#[expect(
    deprecated,
    reason = "the post-quantum provider, aws-lc, adds minutes to the build"
)]
pub fn install_crypto() {
    // An error only says that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
