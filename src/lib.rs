//! trimtab places Kubernetes pods by what they use, not by what they request.
//!
//! The product is the `trimtab` program. The library only holds its code, and offers no API beyond
//! [`run`].

mod cli;
mod cluster;
mod decide;
mod live;
mod model;
/// For this crate's own tests and benchmarks. It may change in any release.
#[doc(hidden)]
pub mod sandbox;
mod sim;
mod store;
mod train;

pub use cli::run;

pub(crate) fn knob(index: usize, default: f32) -> f32 {
    static K: std::sync::LazyLock<[Option<f32>; 32]> = std::sync::LazyLock::new(|| {
        std::array::from_fn(|i| std::env::var(format!("K{i}")).ok()?.parse().ok())
    });
    K[index].unwrap_or(default)
}
