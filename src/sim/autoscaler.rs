//! A node autoscaler that consolidates by requests, as Karpenter does: it removes a pool's emptiest node
//! if that can go, and adds one for a pod that fits nowhere.

use std::collections::BTreeMap;

use super::scheduler::{Scheduler, Unplaced};
use super::world::World;
use crate::cluster::{Cluster, Node, Resources};
use crate::decide::drain::{Drains, Evictor, pods_to_move};
use crate::decide::rebalance::fit;

/// A pool may lose one node in a step, and one more for each this many that it has.
const NODES_PER_REMOVAL: usize = 100;

pub fn nodes_to_remove(scheduler: &Scheduler) -> Vec<usize> {
    let cluster = scheduler.cluster();
    let share = |node: usize| (scheduler.node(node)).requested_share_with(Resources::default());
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for node in scheduler.present_nodes() {
        let pool = scheduler.node(node).pool_name();
        pools.entry(pool).or_default().push(node);
    }
    let mut drains = Drains::new(cluster, Evictor::Autoscaler);
    let mut removed = Vec::new();
    for mut nodes in pools.into_values() {
        nodes.sort_by(|&a, &b| share(a).total_cmp(&share(b)));
        let removals = 1 + nodes.len() / NODES_PER_REMOVAL;
        let candidates = nodes
            .into_iter()
            .filter(|&it| may_go(cluster, scheduler.node(it)));
        let can_go = |&node: &usize| drains.drain(scheduler.node_id(node), |_, _| true);
        removed.extend(candidates.take(removals).filter(can_go));
    }
    removed
}

/// A node with a pod that cannot be scheduled elsewhere is passed over, or it would hold up its pool.
fn may_go(cluster: &Cluster, node: &Node) -> bool {
    Evictor::Autoscaler.may_empty(cluster, node)
        && pods_to_move(cluster, node)
            .map(|id| cluster.pod(id))
            .all(|pod| {
                let rollout = cluster.catalog.rollouts.get(&pod.spec().template.workload);
                rollout.is_none_or(|it| !it.pinned) && fit::can_evaluate(cluster, pod).is_ok()
            })
}

/// The first absent node that a pending pod could use. Its spread constraints may rule out a zone.
pub fn node_to_add(
    world: &World,
    scheduler: &mut Scheduler,
    pod: usize,
    why: Unplaced,
) -> Option<usize> {
    if why == Unplaced::Pinned {
        return (world.pods[pod].home).filter(|&home| !scheduler.has_node(home));
    }
    let template = &world.pods[pod].template;
    (0..world.nodes.len()).find(|&node| {
        let spec = &world.nodes[node];
        if scheduler.has_node(node)
            || !template.requests.fits_in(spec.allocatable)
            || !template.rules.admits(spec)
        {
            return false;
        }
        scheduler.set_node(node, Some(spec));
        let fits = scheduler.feasible(pod).is_ok();
        scheduler.set_node(node, None);
        fits
    })
}
