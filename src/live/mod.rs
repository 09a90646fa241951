//! The edge to a real cluster: watches, metric sources, the extender's HTTP, and every API write.

mod admin;
pub mod config;
mod control;
mod convert;
mod diagnosis;
mod drain;
mod events;
mod extender;
mod insight;
mod lease;
mod migration;
mod models;
mod network;
mod port;
mod prometheus;
#[cfg(test)]
mod properties;
mod rebalancer;
mod reconnect;
pub mod recorder;
mod remote;
mod scaler;
mod scope;
mod second_scheduler;
mod server;
mod sources;
mod state;
mod steering;
mod streamed;
pub mod telemetry;
#[cfg(test)]
mod tests;
mod usage;
mod watch;
mod webhook;

use std::time::Duration;

use anyhow::{Context, Result};

pub use control::Switchboard;
pub use convert::is_object_name;
pub use diagnosis::diagnose;
pub use drain::drain;
pub use insight::finding::Verdict;
pub use kube::Client;
pub use lease::{has_run, homes};
pub use prometheus::BaseUrl;
pub use reconnect::Reconnect;
pub use remote::ask;
pub use server::Server;
pub use sources::connect;

/// Bounds a few calls to the API server, whose client would wait for minutes.
pub async fn within_deadline<T>(calls: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(10), calls)
        .await
        .context("no answer within 10 s")?
}

#[expect(
    deprecated,
    reason = "the post-quantum provider, aws-lc, adds minutes to the build"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Chooses the cryptography of every TLS client in the process.
pub fn install_crypto() {
    // An error only says that it is installed already.
    let _ = crypto().install_default();
}
