//! A pod's pool: the nodes that its constraints let it use. A mean, a coolest node or a spare one
//! means something only among them.
//!
//! Pools are worked out when they are first asked for. Their members hold until a node changes, and
//! their totals until the next tick.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::platform::OS_LABEL;
use super::{
    Cluster, Name, Node, NodeId, NodeTerm, ObjectName, Resources, Template, Totals, WorkloadKey,
};

/// These bound what a stream of pods with ever new constraints can make us hold.
const MAX_KEYS: usize = 16_384;
const MAX_MEMBERS: usize = 1 << 20;
/// Every node is tested under the cluster's lock, so a pod with more to test gets the default pool.
const MAX_NODE_TESTS: usize = 512;

#[derive(Debug)]
pub struct Pool {
    /// Sorted. Pods whose constraints differ, but admit the same nodes, share one copy.
    members: Arc<[NodeId]>,
    /// Over the members that have fresh metrics.
    pub totals: Totals,
    /// The part of that CPU capacity which is on spare nodes.
    pub spare_cores: f32,
}

/// Tells pools apart for as long as they are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolId(usize);

impl PoolId {
    fn of(members: &Arc<[NodeId]>) -> Self {
        Self(Arc::as_ptr(members).addr())
    }
}

impl Pool {
    pub fn id(&self) -> PoolId {
        PoolId::of(&self.members)
    }

    pub fn nodes(&self) -> &[NodeId] {
        &self.members
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.members.binary_search(&node).is_ok()
    }
}

#[derive(Debug, Default)]
pub(super) struct Pools {
    /// Clones of a cluster share this until a node of theirs changes.
    memberships: Arc<Memberships>,
    summed: Mutex<FxHashMap<PoolId, Arc<Pool>>>,
}

#[derive(Debug, Default)]
struct Memberships {
    has_several_systems: OnceLock<bool>,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    by_constraints: FxHashMap<u64, Arc<[NodeId]>>,
    distinct: FxHashSet<Arc<[NodeId]>>,
    members: usize,
}

impl Clone for Pools {
    fn clone(&self) -> Self {
        Self {
            memberships: self.memberships.clone(),
            summed: Mutex::default(),
        }
    }
}

impl Pools {
    pub fn forget_totals(&mut self) {
        self.summed.get_mut().clear();
    }
}

impl Known {
    fn insert(&mut self, key: u64, members: Arc<[NodeId]>) -> Arc<[NodeId]> {
        if self.by_constraints.len() >= MAX_KEYS || self.members >= MAX_MEMBERS {
            *self = Self::default();
        }
        let shared = self.distinct.get(&members).cloned().unwrap_or_else(|| {
            self.members += members.len();
            self.distinct.insert(members.clone());
            members
        });
        self.by_constraints.insert(key, shared.clone());
        shared
    }
}

impl Cluster {
    pub fn pool_of(&self, pod: &Template) -> Arc<Pool> {
        if pod.rules.node_tests() > MAX_NODE_TESTS {
            return self.default_pool();
        }
        let members = self.members(pod);
        let mut summed = self.pools.summed.lock();
        let entry = summed.entry(PoolId::of(&members));
        entry.or_insert_with(|| self.sum_pool(members)).clone()
    }

    /// The pool of a pod that has no constraints.
    pub fn default_pool(&self) -> Arc<Pool> {
        let nobody = WorkloadKey {
            kind: Name::default(),
            name: ObjectName::new("", ""),
        };
        self.pool_of(&Template::new(nobody, Resources::default()))
    }

    fn members(&self, pod: &Template) -> Arc<[NodeId]> {
        let (rules, system) = (&pod.rules, self.system_of(pod));
        let volumes = self.volume_reaches(pod);
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((
            (&rules.node_selector, &rules.required_nodes),
            (&rules.tolerations, &rules.extended),
            (system, &volumes),
        ));
        let known = &self.pools.memberships.known;
        if let Some(members) = known.lock().by_constraints.get(&key) {
            return members.clone();
        }
        let admits = |node: &Node| {
            let spec = node.spec();
            let reaches = |terms: &&[NodeTerm]| terms.iter().any(|term| term.matches(spec));
            node.is_open()
                && system.is_none_or(|os| os == node.platform().os)
                && rules.admits(spec)
                && volumes.iter().all(reaches)
        };
        let members = self.nodes().filter(|(_, node)| admits(node));
        let members = members.map(|(id, _)| id).collect();
        known.lock().insert(key, members)
    }

    /// The operating system that the pod is taken to need, if nodes differ in it and the pod names none.
    fn system_of(&self, pod: &Template) -> Option<u8> {
        let systems = || self.nodes().map(|(_, node)| node.platform().os);
        let has_several = &self.pools.memberships.has_several_systems;
        if !has_several.get_or_init(|| systems().min() != systems().max())
            || pod.rules.tests_label(OS_LABEL)
        {
            return None;
        }
        let replica = self.ready_replicas(pod).next();
        Some(replica.map_or(0, |replica| self.node(replica.node()).platform().os))
    }

    fn volume_reaches(&self, pod: &Template) -> Vec<&[NodeTerm]> {
        let claims = pod.rules.pvcs.iter();
        let bound = claims.filter_map(|name| self.catalog.pvcs.get(name));
        bound
            .filter_map(|claim| self.catalog.volumes.get(&claim.volume)?.as_deref())
            .collect()
    }

    fn sum_pool(&self, members: Arc<[NodeId]>) -> Arc<Pool> {
        let (mut totals, mut spare_cores) = (Totals::default(), 0.0);
        for &id in &*members {
            let node = self.node(id);
            if self.is_measured(node, self.last_tick) {
                totals.add(node);
                if self.is_spare(id) {
                    spare_cores += node.capacity().cpu;
                }
            }
        }
        Arc::new(Pool {
            members,
            totals,
            spare_cores,
        })
    }

    /// Marks the nodes that are to be emptied. The last is the first to be wanted back.
    pub fn set_spare(&mut self, nodes: &[NodeId]) {
        let rank = |(index, &id)| (id, 2.0 - index as f32 / nodes.len() as f32);
        self.spare = Arc::new(nodes.iter().enumerate().map(rank).collect());
        self.pools.forget_totals();
    }

    pub fn is_spare(&self, node: NodeId) -> bool {
        self.spare.contains_key(node)
    }

    /// From 1 for the spare node that is the next to be wanted back, up to 2. It is 0 for any other node.
    pub fn spare_rank(&self, node: NodeId) -> f32 {
        self.spare.get(node).copied().unwrap_or(0.0)
    }
}
