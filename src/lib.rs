//! trimtab places Kubernetes pods by what they use, not by what they request.
//!
//! The product is the `trimtab` program. The library only holds its code, and offers no API beyond
//! [`run`].

// The lower layers have items that only the trainer or the sandbox uses. The default build on Linux finds dead code.
#![cfg_attr(
    not(all(feature = "train", feature = "sandbox", target_os = "linux")),
    allow(dead_code, unused_imports)
)]

mod advise;
mod cli;
mod cluster;
mod decide;
mod flags;
mod live;
mod model;
#[cfg(test)]
mod properties;
/// For this crate's own tests and benchmarks. It may change in any release.
#[cfg(all(feature = "sandbox", target_os = "linux"))]
#[doc(hidden)]
pub mod sandbox;
mod sim;
mod store;
#[cfg(feature = "train")]
mod train;

pub use cli::run;
