//! The edge to a real cluster: watches, metric sources, the extender's HTTP, and every API write.

mod admin;
pub mod config;
mod convert;
mod extender;
mod network;
mod prometheus;
mod server;
mod state;
pub mod telemetry;
#[cfg(test)]
mod tests;
mod usage;
mod watch;

pub use server::{Server, connect};

/// Chooses the cryptography of every TLS client and server in the process.
#[expect(
    deprecated,
    reason = "the post-quantum provider, aws-lc, adds minutes to the build"
)]
pub fn install_crypto() {
    // An error only says that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}
