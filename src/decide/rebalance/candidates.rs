//! Which pods are worth a full quote. Two sieves keep a round's work in proportion to the cluster.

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
/// Prospects that are valued at once, so that the model's memory does not grow with the cluster.
const BATCH: usize = 1024;

pub type Eligibility = SecondaryMap<PodId, Result<Strategy, Refusal>>;

struct MoveCandidate {
    pod: PodId,
    source: NodeId,
    /// What it could gain by being next to its peers, less the cost of moving.
    head_start: f32,
}

/// Most promising first.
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
        let rises = evaluator.rises(cluster, &changes).into_iter();
        rises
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
    let (mut sieved, remoteness) = (Vec::new(), evaluator.remoteness_of_all(cluster));
    for (index, &(source, node)) in nodes.iter().enumerate() {
        // Overloaded nodes are always looked at, to learn whether the cluster is short of room.
        let overloaded = evaluator.is_overloaded(cluster, source);
        for &id in node.pods().iter().filter(|&&id| eligibility[id].is_ok()) {
            let pod = cluster.pod(id);
            let load = cluster.load_of(pod);
            let cores = load.latest.max(load.mean_1h).max(load.peak / 4.0);
            let cost = evaluator.cost(pod.spec(), &load, gate.settings.payback);
            let remoteness = remoteness.get(id).copied().unwrap_or(0.0);
            let at_most = (cpu[index] - cpu[for_cpu]) * cores
                + (memory[index] - memory[for_memory]) * load.memory
                + remoteness;
            if at_most > cost || overloaded {
                sieved.push(MoveCandidate {
                    pod: id,
                    source,
                    head_start: remoteness - MIN_RETURN * cost,
                });
            }
        }
    }

    // Then the true gain at the nodes that take load most cheaply, whether or not the pod fits there.
    let havens = [for_cpu, for_bulk, for_memory].map(|index| nodes[index].0);
    let mut rises = Vec::new();
    for batch in sieved.chunks(BATCH) {
        let loads: Vec<_> = batch
            .iter()
            .map(|prospect| cluster.load_of(cluster.pod(prospect.pod)))
            .collect();
        let changes = batch.iter().zip(&loads).flat_map(|(prospect, load)| {
            [(prospect.source, load, -1.0)]
                .into_iter()
                .chain(havens.map(|haven| (haven, load, 1.0)))
        });
        rises.extend(evaluator.rises(cluster, &changes.collect::<Vec<_>>()));
    }
    let hopes = sieved
        .iter()
        .zip(rises.chunks_exact(1 + havens.len()))
        .filter_map(|(prospect, rises)| {
            let hope = prospect.head_start
                - rises[0]
                - rises[1..].iter().copied().fold(f32::MAX, f32::min);
            (hope > 0.0 || evaluator.is_overloaded(cluster, prospect.source))
                .then_some((hope, prospect.pod))
        });
    let mut hopes: Vec<_> = hopes.collect();

    for (_, node) in spare
        .into_iter()
        .filter(|(_, node)| can_be_emptied(eligibility, node))
    {
        hopes.extend(
            node.pods()
                .iter()
                .map(|&pod| (Spare::worth_of_leaving(node), pod)),
        );
    }
    hopes.sort_by(|a, b| b.0.total_cmp(&a.0));
    hopes.into_iter().map(|(_, id)| id).collect()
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
