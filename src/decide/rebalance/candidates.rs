//! Which pods are worth evaluating in full, pool by pool. Two filters keep a round's work in proportion
//! to the cluster.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::evaluator::{Evaluator, PoolView, Purpose};
use super::gate::{Gate, Strategy};
use super::proposal::MIN_RETURN;
use crate::cluster::{Cluster, NodeId, Pod, PodId, Pool, Profile, Usage};
use crate::decide::pack;

/// The parts of an average node that are added to each one, to find the slope of its cost.
const SMALL_PROBE: f32 = 0.02;
const LARGE_PROBE: f32 = 0.2;
/// Candidates are scored in batches, so that the model's memory does not grow with the cluster.
const BATCH: usize = 1024;
/// Pools may overlap. Once they have covered the cluster this many times, those with the fewest pods
/// are searched only for nodes to relieve or to empty.
const MAX_OVERLAP: usize = 8;
const MIN_SEARCHED_NODES: usize = 10_000;
/// A node gets this many of its pods in line before every other node has had its turn.
const PODS_PER_TURN: usize = 8;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub pod: PodId,
    pub strategy: Strategy,
}

/// One list for each pool that has any, the most promising pod first.
pub fn by_pool(cluster: &Cluster, gate: &Gate, evaluator: &mut Evaluator) -> Vec<Vec<Candidate>> {
    let purposes: FxHashMap<_, _> = (cluster.nodes())
        .map(|(id, _)| (id, evaluator.purpose(cluster, id)))
        .collect();
    let purpose = |it: &Candidate| purposes.get(&cluster.pod(it.pod).node()).copied();
    let mut nodes_left = (MAX_OVERLAP * purposes.len()).max(MIN_SEARCHED_NODES);
    let mut lists = Vec::new();
    for (pool, mut pods) in eligible_by_pool(cluster, gate) {
        let is_affordable = pool.nodes().len() <= nodes_left;
        pods.retain(|it| match purpose(it) {
            Some(Purpose::Relieve) => true,
            _ if gate.settings.only_overloaded => false,
            other => is_affordable || other == Some(Purpose::Pack),
        });
        let Ok(view) = evaluator.view(cluster, pool) else {
            continue;
        };
        let (leaving, others): (Vec<_>, Vec<_>) =
            (pods.into_iter()).partition(|it| purpose(it) == Some(Purpose::Pack));
        let mut bounds = if is_affordable && !others.is_empty() {
            nodes_left -= view.pool.nodes().len();
            let is_urgent = |it: &Candidate| purpose(it) == Some(Purpose::Relieve);
            upper_bounds(cluster, gate, evaluator, &view, &others, is_urgent)
        } else {
            let cores = |it: &Candidate| cluster.load_of(cluster.pod(it.pod)).latest;
            others.iter().map(|it| (cores(it), *it)).collect()
        };
        let node = |it: &Candidate| cluster.node(cluster.pod(it.pod).node());
        bounds.extend((leaving.iter()).map(|it| (pack::gain_of_leaving(node(it)), *it)));
        bounds.sort_by(|a, b| b.0.total_cmp(&a.0));

        let mut in_line = FxHashMap::<NodeId, usize>::default();
        let mut list: Vec<_> = (bounds.into_iter())
            .map(|(bound, it)| {
                let earlier = in_line.entry(cluster.pod(it.pod).node()).or_default();
                *earlier += 1;
                let is_urgent = bound > 0.0 && purpose(&it) == Some(Purpose::Relieve);
                (((*earlier - 1) / PODS_PER_TURN, !is_urgent), it)
            })
            .collect();
        list.sort_by_key(|&(turn, _)| turn);
        if !list.is_empty() {
            lists.push(list.into_iter().map(|(_, it)| it).collect());
        }
    }
    lists
}

/// The pools with the most pods come first. Replicas stay side by side.
fn eligible_by_pool(cluster: &Cluster, gate: &Gate) -> Vec<(Arc<Pool>, Vec<Candidate>)> {
    let (mut pools, mut positions) = (Vec::new(), FxHashMap::default());
    let mut last: Option<(&Pod, usize)> = None;
    for (id, eligible) in gate.eligibility(cluster) {
        let (Ok(strategy), pod) = (eligible, cluster.pod(id)) else {
            continue;
        };
        let at = match last {
            Some((last, at)) if last.shares_template_with(pod) => at,
            _ => {
                let pool = cluster.pool_of(&pod.spec().template);
                *positions.entry(pool.id()).or_insert_with(|| {
                    pools.push((pool, Vec::new()));
                    pools.len() - 1
                })
            }
        };
        last = Some((pod, at));
        pools[at].1.push(Candidate { pod: id, strategy });
    }
    pools.sort_by_key(|(_, pods)| Reverse(pods.len()));
    pools
}

/// How the cost of nodes rises with load.
struct Slopes {
    /// For each core and each byte.
    by_node: FxHashMap<NodeId, Usage>,
    flattest: Usage,
    /// The nodes that take a little CPU, much CPU and memory most cheaply.
    coolest: [NodeId; 3],
}

impl Slopes {
    /// `None` if no node of the pool can take load.
    fn of(
        cluster: &Cluster,
        evaluator: &mut Evaluator,
        view: &PoolView,
        pods: &[Candidate],
    ) -> Option<Self> {
        let is_target = |&id: &NodeId| {
            cluster.is_measured(cluster.node(id), view.averages.now) && !cluster.is_spare(id)
        };
        let mut nodes = Vec::from_iter(view.pool.nodes().iter().copied().filter(is_target));
        let targets = nodes.len();
        // A pod may run on a node that would not take it now.
        let sources = pods.iter().map(|it| cluster.pod(it.pod).node());
        let mut outside =
            Vec::from_iter(sources.filter(|&id| !view.pool.contains(id) || cluster.is_spare(id)));
        outside.sort_unstable();
        outside.dedup();
        nodes.extend(outside);

        let mut slopes = |cpu, memory| {
            let load = Profile::steady(Usage { cpu, memory });
            let changes: Vec<_> = nodes.iter().map(|&id| (id, &load, 1.0)).collect();
            let rises = evaluator.cost_increases(cluster, view, &changes, |_| 0.0);
            Vec::from_iter(rises.into_iter().map(|rise| rise / (cpu + memory)))
        };
        let mean = view.averages.mean_capacity;
        let [cpu, bulk] = [SMALL_PROBE, LARGE_PROBE].map(|part| slopes(part * mean.cpu, 0.0));
        let memory = slopes(0.0, SMALL_PROBE * mean.memory);
        let flattest =
            |slopes: &[f32]| (0..targets).min_by(|&a, &b| slopes[a].total_cmp(&slopes[b]));
        let coolest = [flattest(&cpu)?, flattest(&bulk)?, flattest(&memory)?];
        let both = |(&cpu, &memory)| Usage { cpu, memory };
        Some(Self {
            by_node: (nodes.iter().copied().zip(cpu.iter().zip(&memory).map(both))).collect(),
            flattest: both((&cpu[coolest[0]], &memory[coolest[2]])),
            coolest: coolest.map(|at| nodes[at]),
        })
    }
}

/// The pods that may gain by a move, each with the most that it could. Those that are urgent are always
/// among them, to learn whether the pool is short of room.
fn upper_bounds(
    cluster: &Cluster,
    gate: &Gate,
    evaluator: &mut Evaluator,
    view: &PoolView,
    pods: &[Candidate],
    is_urgent: impl Fn(&Candidate) -> bool,
) -> Vec<(f32, Candidate)> {
    let Some(slopes) = Slopes::of(cluster, evaluator, view, pods) else {
        let urgent = pods.iter().filter(|it| is_urgent(it));
        return urgent.map(|&it| (0.0, it)).collect();
    };

    // First, a generous bound from the slopes alone. Replicas share the search for their peers.
    let mut filtered = Vec::new();
    for replicas in
        pods.chunk_by(|a, b| cluster.pod(a.pod).shares_template_with(cluster.pod(b.pod)))
    {
        let peers = cluster.peers(&cluster.pod(replicas[0].pod).spec().template);
        let distances = (!peers.by_node.is_empty()).then(|| cluster.distances(&peers));
        for candidate in replicas {
            let pod = cluster.pod(candidate.pod);
            let (load, here) = (cluster.load_of(pod), slopes.by_node[&pod.node()]);
            let cores = load.latest.max(load.mean_1h).max(load.peak / 4.0);
            let cost = evaluator.cost(cluster, pod.spec(), &load, gate.settings.payback);
            let peer_distance_cost = distances.as_ref().map_or(0.0, |distances| {
                let price = evaluator.peer_distance_price(&peers, (&load, &view.averages));
                price.cost(distances.from(pod.node()))
            });
            let at_most = (here.cpu - slopes.flattest.cpu) * cores
                + (here.memory - slopes.flattest.memory) * load.memory
                + peer_distance_cost;
            if at_most > cost || is_urgent(candidate) {
                filtered.push((peer_distance_cost - MIN_RETURN * cost, *candidate));
            }
        }
    }

    // Then the true gain at the nodes that take load most cheaply, whether or not the pod fits there.
    for batch in filtered.chunks_mut(BATCH) {
        let pods = || batch.iter().map(|(_, it)| cluster.pod(it.pod));
        let loads: Vec<_> = pods().map(|pod| cluster.load_of(pod)).collect();
        let changes = pods().zip(&loads).flat_map(|(pod, load)| {
            let additions = slopes.coolest.map(|node| (node, load, 1.0));
            [(pod.node(), load, -1.0)].into_iter().chain(additions)
        });
        let rises = evaluator.cost_increases(cluster, view, &changes.collect::<Vec<_>>(), |_| 0.0);
        for ((bound, _), rises) in batch.iter_mut().zip(rises.chunks(1 + slopes.coolest.len())) {
            *bound -= rises[0] + rises[1..].iter().copied().fold(f32::MAX, f32::min);
        }
    }
    filtered.retain(|(bound, it)| *bound > 0.0 || is_urgent(it));
    filtered
}
