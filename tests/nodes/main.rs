//! trimtab on real nodes. `scripts/test-nodes` runs these tests, each in a cluster of its own.

#![cfg(target_os = "linux")]

mod attach;
mod checkpoint;
mod cleanup;
mod counter;
mod harness;
mod hot_node;
mod install;
mod interactive;
mod lifecycle;
mod migration;
mod node_loss;
mod replay;
mod scenario;
mod strategies;
