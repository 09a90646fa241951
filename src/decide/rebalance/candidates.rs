//! Which pods are worth evaluating in full. Two filters keep a round's work in proportion to the cluster.

use slotmap::SecondaryMap;

use super::evaluator::Evaluator;
use super::gate::{Gate, Strategy};
use super::proposal::MIN_RETURN;
use super::refusal::Refusal;
use crate::cluster::{Cluster, Node, NodeId, PodId, Profile, Usage};
use crate::decide::pack::Spare;

/// The parts of an average node that are added to each one, to find the slope of its cost.
const SMALL_PROBE: f32 = 0.02;
const LARGE_PROBE: f32 = 0.2;
/// Candidates are scored in batches, so that the model's memory does not grow with the cluster.
const BATCH: usize = 1024;

pub type Eligibility = SecondaryMap<PodId, Result<Strategy, Refusal>>;

struct MoveCandidate {
    pod: PodId,
    source: NodeId,
    /// What it could gain by being next to its peers, less the cost of moving.
    base_gain: f32,
}

/// The pods come in the order of their upper bound on gain, the highest first.
pub fn candidates(
    cluster: &Cluster,
    gate: &Gate,
    eligibility: &Eligibility,
    evaluator: &mut Evaluator,
) -> Vec<PodId> {
    let (spare, nodes): (Vec<_>, Vec<_>) = cluster
        .nodes()
        .filter(|(_, node)| cluster.is_measured(node, gate.now))
        .partition(|&(id, _)| evaluator.spare.contains(id));
    let mean = evaluator.averages.mean_capacity;
    let mut slopes = |probe: Usage| {
        let load = Profile::steady(probe);
        let changes: Vec<_> = nodes.iter().map(|&(id, _)| (id, &load, 1.0)).collect();
        let cost_increases = evaluator.cost_increases(cluster, &changes).into_iter();
        cost_increases
            .map(|rise| rise / (probe.cpu + probe.memory))
            .collect::<Vec<_>>()
    };
    let [cpu, bulk] = [SMALL_PROBE, LARGE_PROBE].map(|part| {
        slopes(Usage {
            cpu: part * mean.cpu,
            memory: 0.0,
        })
    });
    let memory = slopes(Usage {
        cpu: 0.0,
        memory: SMALL_PROBE * mean.memory,
    });
    let flattest =
        |slopes: &[f32]| (0..slopes.len()).min_by(|&a, &b| slopes[a].total_cmp(&slopes[b]));
    let [Some(for_cpu), Some(for_bulk), Some(for_memory)] =
        [&cpu, &bulk, &memory].map(|slopes| flattest(slopes))
    else {
        return Vec::new();
    };

    // First, a generous bound from the slopes alone.
    let (mut filtered, peer_distance_cost) = (Vec::new(), evaluator.peer_distance_costs(cluster));
    for (index, &(source, node)) in nodes.iter().enumerate() {
        // Overloaded nodes are always looked at, to learn whether the cluster is short of room.
        let overloaded = evaluator.is_overloaded(cluster, source);
        for &id in node.pods().iter().filter(|&&id| eligibility[id].is_ok()) {
            let pod = cluster.pod(id);
            let load = cluster.load_of(pod);
            let cores = load.latest.max(load.mean_1h).max(load.peak / 4.0);
            let cost = evaluator.cost(pod.spec(), &load, gate.settings.payback);
            let peer_distance_cost = peer_distance_cost.get(id).copied().unwrap_or(0.0);
            let at_most = (cpu[index] - cpu[for_cpu]) * cores
                + (memory[index] - memory[for_memory]) * load.memory
                + peer_distance_cost;
            if at_most > cost || overloaded {
                filtered.push(MoveCandidate {
                    pod: id,
                    source,
                    base_gain: peer_distance_cost - MIN_RETURN * cost,
                });
            }
        }
    }

    // Then the true gain at the nodes that take load most cheaply, whether or not the pod fits there.
    let coolest_nodes = [for_cpu, for_bulk, for_memory].map(|index| nodes[index].0);
    let mut cost_increases = Vec::new();
    for batch in filtered.chunks(BATCH) {
        let loads: Vec<_> = batch
            .iter()
            .map(|candidate| cluster.load_of(cluster.pod(candidate.pod)))
            .collect();
        let changes = batch.iter().zip(&loads).flat_map(|(candidate, load)| {
            [(candidate.source, load, -1.0)]
                .into_iter()
                .chain(coolest_nodes.map(|node| (node, load, 1.0)))
        });
        cost_increases.extend(evaluator.cost_increases(cluster, &changes.collect::<Vec<_>>()));
    }
    let bounds = filtered
        .iter()
        .zip(cost_increases.chunks_exact(1 + coolest_nodes.len()))
        .filter_map(|(candidate, cost_increases)| {
            let max_gain = candidate.base_gain
                - cost_increases[0]
                - cost_increases[1..].iter().copied().fold(f32::MAX, f32::min);
            (max_gain > 0.0 || evaluator.is_overloaded(cluster, candidate.source))
                .then_some((max_gain, candidate.pod))
        });
    let mut bounds: Vec<_> = bounds.collect();

    for (_, node) in spare
        .into_iter()
        .filter(|(_, node)| can_be_emptied(eligibility, node))
    {
        bounds.extend(
            node.pods()
                .iter()
                .map(|&pod| (Spare::gain_of_leaving(node), pod)),
        );
    }
    bounds.sort_by(|a, b| b.0.total_cmp(&a.0));
    bounds.into_iter().map(|(_, id)| id).collect()
}

/// Moving some of a node's pods is wasted if one of them has to stay for good. System pods go with the node.
fn can_be_emptied(eligibility: &Eligibility, node: &Node) -> bool {
    use Refusal::{
        Cooldown, DisruptionBudget, NotReady, PodGone, StaleMetrics, SystemPod, TooYoung,
        WorkloadUnsettled,
    };
    node.pods().iter().all(|&pod| {
        matches!(
            eligibility[pod],
            Ok(_)
                | Err(Cooldown
                    | DisruptionBudget
                    | NotReady
                    | PodGone
                    | StaleMetrics
                    | SystemPod
                    | TooYoung
                    | WorkloadUnsettled)
        )
    })
}
