//! Recordings: a cluster's nodes, pods, placements and use, interval by interval.
//!
//! docs/reference/recording.md describes the format. `wire` holds its types, `codec` turns frames into its
//! lines and back, `writer` and `reader` keep those in segments, and `builder` makes a
//! `timeline` of them.

mod builder;
mod catalog;
mod codec;
mod gzip;
mod limits;
mod reader;
pub mod resources;
#[cfg(test)]
mod tests;
mod timeline;
mod wire;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::resources::{ContainerReading, Manifests};
use crate::cluster::{Name, NodeSpec, ObjectName, Template, Timestamp, Usage};
pub use catalog::CatalogEntry;
pub use reader::{Selection, read};
pub use timeline::{PodHistory, Timeline};
pub use wire::{Source, Unknown};
pub use writer::{Limits, Size, Tally, Writer};

/// The cluster at one moment. Use is `None` where it was not measured, and CPU is in the node's
/// own cores.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub at: Timestamp,
    pub nodes: Vec<(Arc<NodeSpec>, Option<Usage>)>,
    /// The nodes whose labels are unknown or inferred.
    pub guessed_nodes: BTreeSet<Name>,
    pub pods: Vec<(BoundPod, Option<Usage>)>,
    /// Updates to the catalog. Earlier entries stay valid unless one of these replaces them.
    pub facts: Vec<CatalogEntry>,
    pub manifests: Arc<Manifests>,
    pub containers: Vec<ContainerReading>,
}

/// A pod is identified by its name and node. A pod of the same name on another node is a different
/// pod.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundPod {
    pub name: ObjectName,
    pub node: Name,
    pub template: Arc<Template>,
    pub unknown: Option<Unknown>,
}

/// Converts to a `jiff` timestamp, for display and serialization.
pub fn to_jiff(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.millis()).unwrap_or_default()
}
