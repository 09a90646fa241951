//! A node autoscaler that consolidates by requests, as Karpenter does: it removes a pool's emptiest node
//! if that can go, and adds one for a pod that fits nowhere.

use std::collections::BTreeMap;

use super::scheduler::Scheduler;
use super::world::World;
use crate::cluster::Resources;
use crate::decide::drain::{Drains, Evictor};

/// At most one node of each pool.
pub fn nodes_to_remove(scheduler: &Scheduler) -> Vec<usize> {
    let cluster = scheduler.cluster();
    let share = |node: usize| (scheduler.node(node)).requested_share_with(Resources::default());
    let mut nodes: Vec<_> = scheduler.present_nodes().collect();
    nodes.sort_by(|&a, &b| share(a).total_cmp(&share(b)));
    let mut emptiest = BTreeMap::new();
    for index in nodes {
        let node = scheduler.node(index);
        if !emptiest.contains_key(&node.pool_name()) && Evictor::Autoscaler.may_empty(cluster, node)
        {
            emptiest.insert(node.pool_name(), index);
        }
    }
    let mut drains = Drains::new(cluster, Evictor::Autoscaler);
    let can_go = |&node: &usize| drains.drain(scheduler.node_id(node), |_, _| true);
    emptiest.into_values().filter(can_go).collect()
}

/// The first absent node that a pending pod could use. Its spread constraints may rule out a zone.
pub fn node_to_add(world: &World, scheduler: &mut Scheduler, pod: usize) -> Option<usize> {
    let rules = &world.pods[pod].template.rules;
    (0..world.nodes.len()).find(|&node| {
        if scheduler.has_node(node) || !rules.admits(&world.nodes[node]) {
            return false;
        }
        scheduler.set_node(node, Some(&world.nodes[node]));
        let fits = scheduler.feasible(pod).is_ok();
        scheduler.set_node(node, None);
        fits
    })
}
