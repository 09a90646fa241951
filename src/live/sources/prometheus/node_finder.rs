//! Matches the ways in which exporters name a node.

use rustc_hash::FxHashMap;

use super::NameHash;
use crate::cluster::{Cluster, NodeId};

/// Finds a node by a label's value: its name or one of its addresses, with or without a port.
pub struct NodeFinder(FxHashMap<NameHash, NodeId>);

/// A label that names a node, hashed with its port and without.
#[derive(Clone, Copy)]
pub struct NodeLabel {
    whole: NameHash,
    host: NameHash,
}

impl From<&str> for NodeLabel {
    fn from(value: &str) -> Self {
        Self {
            whole: NameHash::of(value),
            host: NameHash::of(without_port(value).unwrap_or(value)),
        }
    }
}

impl NodeFinder {
    pub fn new(cluster: &Cluster) -> Self {
        let addresses = cluster.nodes().flat_map(|(id, node)| {
            // An empty address would match every series that lacks the label.
            let addresses = node.spec().addresses.iter().filter(|it| !it.is_empty());
            addresses.map(move |address| (address, id))
        });
        let names = cluster.nodes().map(|(id, node)| (&node.spec().name, id));
        // Names are inserted last, so that a node's name wins over another's address.
        let all = addresses.chain(names);
        Self(all.map(|(text, id)| (NameHash::of(&**text), id)).collect())
    }

    pub fn find(&self, value: impl Into<NodeLabel>) -> Option<NodeId> {
        let NodeLabel { whole, host } = value.into();
        self.0.get(&whole).or_else(|| self.0.get(&host)).copied()
    }
}

/// Returns the host of `host:port` or `[host]:port`.
pub fn without_port(address: &str) -> Option<&str> {
    Some(address.rsplit_once(':')?.0.trim_matches(['[', ']']))
}
