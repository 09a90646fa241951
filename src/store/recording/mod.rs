//! Recordings: a cluster's nodes, pods, placements and use, interval by interval.
//!
//! docs/reference/recording.md describes the format. `wire` holds its types, `codec` turns frames into its
//! lines and back, `writer` and `reader` keep those in segments, and `builder` makes a
//! `timeline` of them.

mod builder;
mod codec;
mod fact;
mod members;
mod reader;
#[cfg(test)]
mod tests;
mod timeline;
mod wire;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::{Name, NodeSpec, ObjectName, Template, Timestamp, Usage};
pub use fact::Fact;
pub use reader::{Selection, read};
pub use timeline::{Life, NodeStep, Timeline};
pub use wire::{Source, Unknown};
pub use writer::{Limits, Size, Writer};

/// The cluster at one moment. Use is `None` where it was not measured, and CPU is in the node's
/// own cores.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub at: Timestamp,
    pub nodes: Vec<(Arc<NodeSpec>, Option<Usage>)>,
    /// The nodes whose labels and taints are unknown.
    pub guessed_nodes: BTreeSet<Name>,
    pub pods: Vec<(Placed, Option<Usage>)>,
    /// What held before still holds, unless one of these replaces it.
    pub facts: Vec<Fact>,
}

/// A pod is known by its name and its node: a namesake elsewhere is another pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    pub name: ObjectName,
    pub node: Name,
    pub template: Arc<Template>,
    pub unknown: Option<Unknown>,
}

/// For people to read, and for the format.
pub fn civil(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.millis()).unwrap_or_default()
}
