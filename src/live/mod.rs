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
mod usage;
mod watch;

pub use server::{Server, connect};
