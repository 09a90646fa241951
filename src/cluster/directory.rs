//! Nodes by name.
//!
//! A request looks up thousands, and fetching scattered names from memory would cost it more than the
//! model does. So the names lie side by side, in the order in which the nodes were listed.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::NodeId;

/// Nearly every node's name is also the value of a label, which has at most 63 characters.
type InlineName = SmallVec<[u8; 64]>;

/// In one piece, since nodes seldom come or go.
#[derive(Clone, Debug, Default)]
pub struct Directory(Arc<IndexMap<InlineName, NodeId, FxBuildHasher>>);

impl Directory {
    pub fn get(&self, name: &str) -> Option<NodeId> {
        self.0.get(name.as_bytes()).copied()
    }

    pub fn insert(&mut self, name: &str, id: NodeId) {
        Arc::make_mut(&mut self.0).insert(name.as_bytes().into(), id);
    }

    pub fn remove(&mut self, name: &str) {
        Arc::make_mut(&mut self.0).swap_remove(name.as_bytes());
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }
}
