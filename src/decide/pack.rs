//! `objective: pack`: which nodes a pool can do without. The rest are balanced as usual.
//!
//! The emptiest nodes are chosen, and then only get emptier, so the choice holds from one time to the next.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::drain::{Drains, Evictor, Relocation, pods_to_move};
use super::objective::Objective;
use super::place::{NodeSettings, Settings};
use super::rebalance::gate::Gate;
use crate::cluster::{Cluster, Node, NodeId, Pool, Profile, Resources, Timestamp, Usage};

/// Pods do not pack perfectly, and a move needs room for its replacement.
const MAX_REQUESTED: f32 = 0.85;
/// As a part of the memory ceiling.
const MAX_MEMORY: f32 = 0.8;
/// An empty node is wanted back only once the others are this much fuller than when it was let go.
const HYSTERESIS: f32 = 1.1;
/// What a pod's leaving is worth in each step, over the pods on its node. Less than easing a hot node.
const EMPTY_NODE_GAIN: f32 = 0.1;
/// Finding every pod a place is costly, so a pool has one node with pods spare at a time for each this
/// many of its nodes, within the bounds below.
const NODES_PER_DRAIN: usize = 32;
const MIN_DRAINS: usize = 4;
const MAX_DRAINS: usize = 48;
/// Counted apart, so that a few nodes whose pods fit nowhere do not hold up the rest.
const MAX_FAILED_DRAINS: usize = 32;

/// The nodes to empty, for `Cluster::set_spare`. `relocates` says whether the rebalancer runs.
pub fn spare_nodes(
    cluster: &Cluster,
    gate: &Gate,
    placement: &Settings,
    relocates: bool,
) -> Vec<NodeId> {
    if !placement.packs_anywhere() {
        return Vec::new();
    }
    // Without moves to empty it, a spare node only takes no new pods until the autoscaler drains it.
    let evictor = if relocates && !gate.settings.only_overloaded {
        Evictor::Rebalancer(gate, placement)
    } else {
        Evictor::Autoscaler
    };
    let mut nodes: Vec<_> = (cluster.nodes())
        .filter(|(_, node)| placement.on(node).objective == Objective::Pack)
        .filter(|(_, node)| cluster.is_measured(node, gate.now))
        .collect();
    nodes.sort_by_key(|&(id, node)| (node.workload_pods(), id));

    let mut supplies = supplies(cluster, gate.now);
    let mut drains = Drains::new(cluster, evictor);
    let mut spare = Vec::new();
    for (id, node) in nodes {
        let Some(main) = main_pool(&supplies, id) else {
            continue;
        };
        let has_pods = node.workload_pods() > 0;
        let slack = if has_pods { 1.0 } else { HYSTERESIS };
        let suffices = |supply: &Supply, cluster: &Cluster, relocations: &[Relocation]| {
            let left = supply.without(cluster, id, relocations);
            left.suffices(&placement.on(node), slack)
        };
        // The cheapest checks come first.
        let is_worth_trying = (!has_pods || supplies[main].may_try_a_drain())
            && suffices(&supplies[main], drains.cluster(), &[])
            && evictor.may_empty(cluster, node)
            && dependants(&supplies, drains.cluster(), id, main)
                .all(|supply| suffices(supply, drains.cluster(), &[]));
        if !is_worth_trying {
            continue;
        }
        let is_drained = drains.drain(id, |cluster, relocations| {
            let hosts = relocations.iter();
            let mut receivers = hosts.filter_map(|&(_, host)| main_pool(&supplies, host));
            let is_accepted = receivers.all(|at| suffices(&supplies[at], cluster, relocations));
            if is_accepted {
                for supply in &mut supplies {
                    supply.amounts = supply.without(cluster, id, relocations);
                }
            }
            is_accepted
        });
        if is_drained {
            supplies[main].drains += usize::from(has_pods);
            spare.push(id);
        } else {
            supplies[main].failed_drains += usize::from(has_pods);
        }
    }
    spare
}

/// The profit in moving one pod off a spare node: the most for the node that is nearest to empty.
pub fn gain_of_leaving(node: &Node) -> f32 {
    EMPTY_NODE_GAIN / node.pods().len().max(1) as f32
}

/// A pool, without the nodes that have been found spare so far.
struct Supply {
    pool: Arc<Pool>,
    amounts: Amounts,
    drains: usize,
    failed_drains: usize,
}

#[derive(Clone, Copy, Default)]
struct Amounts {
    load: Profile,
    capacity: Usage,
    requested: Resources,
    allocatable: Resources,
}

/// The pools of the running pods, the one with most pods first. That of a pod with no constraints comes last.
fn supplies(cluster: &Cluster, now: Timestamp) -> Vec<Supply> {
    let pods = cluster.pods_by_workload().map(|(_, pod)| pod);
    let pods = Vec::from_iter(pods.filter(|pod| !pod.spec().template.is_node_bound()));
    let (mut pools, mut positions) = (Vec::new(), FxHashMap::default());
    for replicas in pods.chunk_by(|a, b| a.shares_template_with(b)) {
        let pool = cluster.pool_of(&replicas[0].spec().template);
        let at = *positions.entry(pool.id()).or_insert_with(|| {
            pools.push((pool, 0));
            pools.len() - 1
        });
        pools[at].1 += replicas.len();
    }
    pools.sort_by_key(|&(_, pods)| Reverse(pods));
    let in_use = pools.into_iter().map(|(pool, _)| pool);

    let supply = |pool: Arc<Pool>| {
        let mut amounts = Amounts::default();
        for node in pool.nodes().iter().map(|&id| cluster.node(id)) {
            amounts.requested = amounts.requested + node.requested();
            if cluster.is_measured(node, now) {
                amounts.load += node.load();
                amounts.capacity += node.capacity();
                amounts.allocatable = amounts.allocatable + node.allocatable();
            }
        }
        Supply {
            drains: 0,
            failed_drains: 0,
            pool,
            amounts,
        }
    };
    let all = in_use.chain([cluster.default_pool()]);
    all.map(supply).collect()
}

/// The position of the pool that the node mostly serves.
fn main_pool(supplies: &[Supply], node: NodeId) -> Option<usize> {
    supplies.iter().position(|it| it.pool.contains(node))
}

/// The pools that must do without the node. One that is wider than its main pool has other nodes to
/// draw on, whose load is not this node's concern, so it counts only if a pod here belongs to it.
fn dependants<'a>(
    supplies: &'a [Supply],
    cluster: &Cluster,
    node: NodeId,
    main: usize,
) -> impl Iterator<Item = &'a Supply> + use<'a> {
    let pods = pods_to_move(cluster, cluster.node(node));
    let own: Vec<_> = pods
        .map(|id| cluster.pool_of(&cluster.pod(id).spec().template).id())
        .collect();
    let widest = supplies[main].pool.nodes().len();
    supplies.iter().filter(move |Supply { pool, .. }| {
        pool.contains(node) && (pool.nodes().len() <= widest || own.contains(&pool.id()))
    })
}

impl Supply {
    fn may_try_a_drain(&self) -> bool {
        let at_a_time = (self.pool.nodes().len() / NODES_PER_DRAIN).clamp(MIN_DRAINS, MAX_DRAINS);
        self.drains < at_a_time && self.failed_drains < MAX_FAILED_DRAINS
    }

    /// What is left once the node has gone, and its pods have entered or left the pool.
    fn without(&self, cluster: &Cluster, id: NodeId, relocations: &[Relocation]) -> Amounts {
        let (mut left, node) = (self.amounts, cluster.node(id));
        let is_member = self.pool.contains(id);
        if is_member {
            let templates = node
                .pods()
                .iter()
                .map(|&it| &cluster.pod(it).spec().template);
            for daemon in templates.filter(|it| it.is_node_bound()) {
                left.requested = left.requested - daemon.requests;
            }
            left.capacity = left.capacity.saturating_sub(node.capacity());
            left.allocatable = left.allocatable - node.allocatable();
        }
        for &(pod, host) in relocations {
            let pod = cluster.pod(pod);
            let (load, requests) = (cluster.load_of(pod), pod.spec().template.requests);
            (left.load, left.requested) = match (is_member, self.pool.contains(host)) {
                (false, true) => (left.load + &load, left.requested + requests),
                (true, false) => (left.load - &load, left.requested - requests),
                _ => continue,
            };
        }
        left
    }
}

impl Amounts {
    fn suffices(&self, settings: &NodeSettings, slack: f32) -> bool {
        let Self { load, capacity, .. } = self;
        let (requested, room) = (Usage::from(self.requested), Usage::from(self.allocatable));
        let busiest = load.hourly.into_iter().fold(load.mean_10m, f32::max);
        busiest < slack * settings.pack_to.get() * capacity.cpu
            && load.memory < slack * MAX_MEMORY * settings.memory_ceiling.get() * capacity.memory
            && requested.cpu < slack * MAX_REQUESTED * room.cpu
            && requested.memory < slack * MAX_REQUESTED * room.memory
    }
}
