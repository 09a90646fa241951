//! trimtab places Kubernetes pods by what they use, not by what they request.
//!
//! The product is the `trimtab` program. The library only holds its code, and offers no API beyond
//! [`run`].

mod cli;
mod cluster;
mod decide;
mod live;
mod model;
#[cfg(test)]
mod properties;
/// For this crate's own tests and benchmarks. It may change in any release.
#[doc(hidden)]
pub mod sandbox;
mod sim;
mod store;
mod train;

pub use cli::run;
