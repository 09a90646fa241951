//! The autoscaler: live against the real control plane and Prometheus, and its commands.

mod beside_hpa;
mod chain;
mod commands;
mod conditions;
mod sample_app;
mod tenants;
