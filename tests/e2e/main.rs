//! The `trimtab` program against real control planes. One binary, because each costs a link.

#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod bad_input;
mod bursts;
mod degraded;
mod demo;
mod faults;
mod files;
mod harness;
mod install;
mod layers;
mod learning;
mod migration;
mod operating;
mod placement;
mod prometheus;
mod sandbox;
mod scaling;
mod setup;
mod simulate;
mod tls;
mod watchdog;
