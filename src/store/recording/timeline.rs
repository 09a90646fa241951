//! A recording on a fixed step. A step has the nodes and pods of its last frame, and their mean use.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Unknown;
use crate::cluster::{Catalog, Name, NodeSpec, ObjectName, Template, Timestamp, Usage};

pub struct Timeline {
    pub step: Duration,
    /// In order. Time in which nothing was recorded has none.
    pub steps: Vec<Step>,
    /// Every node that there ever was, as last seen.
    pub nodes: Vec<Arc<NodeSpec>>,
    /// Those whose labels and taints were unknown at some time.
    pub guessed_nodes: BTreeSet<Name>,
    /// In the order of their first steps.
    pub lives: Vec<Life>,
    pub catalog: Catalog,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

pub struct Step {
    pub at: Timestamp,
    /// By index into the timeline's. Nodes that came later are missing at the end.
    pub(super) nodes: Vec<Option<NodeStep>>,
}

/// CPU is in cores of speed 1, here and in a `Life`.
#[derive(Clone)]
pub struct NodeStep {
    pub spec: Arc<NodeSpec>,
    pub used: Option<Usage>,
}

/// A pod's unbroken stay on a node.
pub struct Life {
    pub name: ObjectName,
    /// As last seen, but with the largest requests that it ever had.
    pub template: Arc<Template>,
    pub unknown: Option<Unknown>,
    pub node: usize,
    pub first: usize,
    /// From its first step on. One without a reading repeats the one before.
    pub usage: Vec<Usage>,
    /// How many steps passed before its first reading. Their use is zero.
    pub unmeasured: usize,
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

impl Life {
    /// The step after its last.
    pub fn end(&self) -> usize {
        self.first + self.usage.len()
    }

    pub fn was_never_measured(&self) -> bool {
        self.unmeasured == self.usage.len()
    }
}
