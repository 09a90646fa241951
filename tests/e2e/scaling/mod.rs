//! The autoscaler: live against the real control plane and Prometheus, and its commands.

mod chain;
mod commands;
mod conditions;
mod sample_app;
