//! A recording on a fixed step. A step has the nodes and pods of its last frame, and their mean use.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::Unknown;
use super::resources::ResourceCatalog;
use crate::cluster::{Catalog, Name, NodeSpec, ObjectName, Template, Timestamp, Usage};

pub struct Timeline {
    pub step: Duration,
    /// The steps in time order. Gaps in the recording have no steps.
    pub steps: Vec<Step>,
    /// Every node in the recording, as last seen.
    pub nodes: Vec<Arc<NodeSpec>>,
    /// The nodes whose labels were unknown or inferred at some time.
    pub guessed_nodes: BTreeSet<Name>,
    /// The pod histories, sorted by first step.
    pub pod_histories: Vec<PodHistory>,
    pub catalog: Catalog,
    pub resources: ResourceCatalog,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

pub struct Step {
    pub at: Timestamp,
    /// Indexed like `Timeline::nodes`. Nodes that were added later are missing from the end.
    pub(super) nodes: Vec<Option<NodeStep>>,
}

/// CPU is in cores of speed 1, here and in a `PodHistory`.
#[derive(Clone)]
pub struct NodeStep {
    pub spec: Arc<NodeSpec>,
    /// The part of its usage that counts against allocatable.
    pub used: Option<Usage>,
}

/// One continuous period in which a pod ran on a node.
pub struct PodHistory {
    pub name: ObjectName,
    /// The pod's latest template, but with the largest requests that it ever had.
    pub template: Arc<Template>,
    pub unknown: Option<Unknown>,
    pub node: usize,
    pub first: usize,
    /// Usage at each step from `first` on. A step without a reading repeats the previous one.
    pub usage: Vec<Usage>,
    /// How many steps passed before its first reading. Their use is zero.
    pub unmeasured: usize,
    /// The stretches of `usage` that had no reading, in order.
    pub(super) gaps: Vec<Range<usize>>,
    /// Each new high of its memory that a step's mean hides, by its index in `usage`.
    pub(super) memory_highs: Vec<(usize, f32)>,
}

impl Step {
    pub fn node(&self, index: usize) -> Option<&NodeStep> {
        self.nodes.get(index)?.as_ref()
    }
}

impl NodeStep {
    pub fn capacity(&self) -> Usage {
        let mut capacity = Usage::from(self.spec.allocatable);
        capacity.cpu *= self.spec.speed;
        capacity
    }
}

impl PodHistory {
    /// The step after its last.
    pub fn end(&self) -> usize {
        self.first + self.usage.len()
    }

    pub fn was_measured_at(&self, step: usize) -> bool {
        let index = step - self.first;
        let next = self.gaps.partition_point(|gap| gap.end <= index);
        self.gaps.get(next).is_none_or(|gap| !gap.contains(&index))
    }

    /// The most memory that it held for only a part of a step, before the step `end`.
    pub fn brief_memory_peak(&self, end: usize) -> f32 {
        let highs = self.memory_highs.iter().rev();
        let mut earlier = highs.filter(|(index, _)| self.first + index < end);
        earlier.next().map_or(0.0, |&(_, bytes)| bytes)
    }

    pub fn was_never_measured(&self) -> bool {
        self.unmeasured == self.usage.len()
    }
}
