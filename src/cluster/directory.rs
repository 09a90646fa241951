//! Nodes by name.
//!
//! A request looks up thousands, and fetching scattered names from memory would cost it more than the
//! model does. So the names lie side by side, in the order in which the nodes were listed.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::{Map, Name, NodeId};

/// Nearly every node's name is also the value of a label, which has at most 63 characters.
type InlineName = SmallVec<[u8; 64]>;

#[derive(Clone, Debug, Default)]
pub struct Directory {
    /// This map is not sharded, since nodes seldom come or go.
    listed: Arc<IndexMap<InlineName, NodeId, FxBuildHasher>>,
    /// Nodes that pods are bound to, but that the node watch has not shown.
    unlisted: Map<Name, NodeId>,
}

impl Directory {
    pub fn listed(&self, name: &str) -> Option<NodeId> {
        self.listed.get(name.as_bytes()).copied()
    }

    pub fn any(&self, name: &str) -> Option<NodeId> {
        self.listed(name)
            .or_else(|| self.unlisted.get(name).copied())
    }

    pub fn add_unlisted(&mut self, name: &str, id: NodeId) {
        self.unlisted.insert(name.into(), id);
    }

    pub fn remove_unlisted(&mut self, name: &str) {
        self.unlisted.remove(name);
    }

    pub fn list(&mut self, name: &str) {
        if let Some(id) = self.unlisted.remove(name) {
            Arc::make_mut(&mut self.listed).insert(name.as_bytes().into(), id);
        }
    }

    pub fn unlist(&mut self, name: &str) {
        if let Some(id) = Arc::make_mut(&mut self.listed).swap_remove(name.as_bytes()) {
            self.add_unlisted(name, id);
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.listed.len() + self.unlisted.values().count()
    }
}
