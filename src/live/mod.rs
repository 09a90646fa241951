//! The edge to a real cluster: watches, metric sources, the extender's HTTP, and every API write.
//!
//! The modules are declared in layers, from the top down. Each imports only from the layers below it,
//! which `tests/e2e/layers.rs` checks.

// Only these know the whole config.
pub mod checkpoint;
pub mod config;
pub mod server;

pub mod admin;

pub mod extender;
pub mod rebalancer;
pub mod recorder;
pub mod scaler;
pub mod webhook;

pub mod models;

pub mod sources;

pub mod index;

pub mod api;

pub mod runtime;

#[cfg(test)]
mod properties;
#[cfg(test)]
#[cfg(all(feature = "sandbox", target_os = "linux"))]
mod tests;
