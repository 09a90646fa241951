//! What every part of the server runs on. It knows nothing of pods, moves or the config file.

pub mod address;
pub mod client;
pub mod clock;
pub mod error;
pub mod events;
pub mod http;
mod kubeconfig;
pub mod lean;
pub mod lease;
pub mod log;
pub mod object;
pub mod polls;
mod proxy;
pub mod readable;
pub mod readiness;
pub mod reconnect;
pub mod retry;
pub mod setting;
pub mod telemetry;
pub mod tls;
pub mod window;

pub use client::within_deadline;
