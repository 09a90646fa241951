//! What a move would gain and cost. The gain is Q at the target, less Q at the source.

use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::anti_affinity::AntiAffinityPods;
use super::fit::Fit;
use super::gate::{Gate, Strategy};
use super::refusal::Refusal;
use crate::cluster::{
    Cluster, NodeId, Peers, PodId, PodSpec, Profile, Timestamp, Usage, WorkloadKey,
};
use crate::decide::locality::{self, LocalityCost, PeerDistanceCost};
use crate::decide::objective::tier_factor;
use crate::decide::pack::Spare;
use crate::decide::place;
use crate::decide::scorer::{ScoredBy, Scorer};
use crate::decide::value::{ClusterAverages, NodeState, Outlook};

/// The period that the objective's costs are stated for.
const STEP: Duration = Duration::from_secs(300);
/// Each of these adds the cost of a plain move again.
const COSTLY_MEMORY: f32 = 32.0 * 1024.0 * 1024.0 * 1024.0;
const COSTLY_START_UP: Duration = Duration::from_secs(300);
/// The model values at most this many targets for a pod: the coolest of those that fit.
const MAX_TARGETS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub pod: PodId,
    pub source: NodeId,
    pub target: NodeId,
    pub strategy: Strategy,
    /// By how much the cluster's cost falls in each step.
    pub gain: f32,
    /// The move's cost, spread over the steps of `payback`.
    pub cost: f32,
}

impl Move {
    pub fn profit(&self) -> f32 {
        self.gain - self.cost
    }
}

/// The node that each workload was lately moved from.
pub(super) type Departures = FxHashMap<WorkloadKey, NodeId>;

/// Prices moves against one state of the cluster.
pub struct Evaluator<'a> {
    pub averages: ClusterAverages,
    pub(super) spare: Spare,
    pub(super) departures: Departures,
    /// Why the model failed, if it did.
    pub(super) fallback: Option<String>,
    scorer: &'a mut Scorer,
    placement: &'a place::Settings,
    anti_affinity: AntiAffinityPods,
    /// The nodes with the most cores to spare come first.
    targets: Vec<NodeId>,
    /// Each node's cost, and the use that it was worked out for.
    known: SecondaryMap<NodeId, (Usage, f32)>,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        cluster: &Cluster,
        scorer: &'a mut Scorer,
        placement: &'a place::Settings,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let spare = Spare::of(cluster, placement, now);
        let averages = ClusterAverages::of(cluster, now).ok_or(Refusal::StaleMetrics)?;
        let mut evaluator = Self {
            averages: spare.set_aside(averages),
            targets: cluster
                .nodes()
                .map(|(id, _)| id)
                .filter(|&id| !spare.contains(id))
                .collect(),
            spare,
            departures: Departures::default(),
            fallback: None,
            scorer,
            placement,
            anti_affinity: AntiAffinityPods::of(cluster),
            known: SecondaryMap::new(),
        };
        evaluator.sort_targets(cluster);
        Ok(evaluator)
    }

    pub(super) fn sort_targets(&mut self, cluster: &Cluster) {
        let mean = self.averages.per_core.latest;
        let excess = |id| cluster.node(id).load().latest - mean * cluster.node(id).capacity().cpu;
        let mut targets: Vec<_> = self.targets.iter().map(|&id| (excess(id), id)).collect();
        targets.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.targets = targets.into_iter().map(|(_, id)| id).collect();
    }

    pub fn state(&self, cluster: &Cluster, node: NodeId) -> NodeState {
        NodeState::of(cluster, cluster.node(node), self.averages.now)
    }

    /// By how much each node's cost would rise with the load added that many times.
    pub(super) fn cost_increases(
        &mut self,
        cluster: &Cluster,
        changes: &[(NodeId, &Profile, f32)],
    ) -> Vec<f32> {
        let usage = |node| cluster.node(node).load().usage();
        let mut unknown: Vec<_> = changes
            .iter()
            .map(|change| change.0)
            .filter(|&node| {
                self.known
                    .get(node)
                    .is_none_or(|known| known.0 != usage(node))
            })
            .collect();
        unknown.sort_unstable();
        unknown.dedup();

        let now = self.averages.now;
        let state = |node| NodeState::of(cluster, cluster.node(node), now);
        let changed = changes.iter().map(|&(node, load, times)| {
            let mut state = state(node);
            state.load.add_scaled(load, times);
            state
        });
        let states = unknown.iter().map(|&node| state(node)).chain(changed);
        let (costs, policy) = self.scorer.costs(states, &self.averages);
        let (before, after) = costs.split_at(unknown.len());
        self.known.extend(
            unknown
                .iter()
                .zip(before)
                .map(|(&node, &cost)| (node, (usage(node), cost))),
        );
        if let ScoredBy::Fallback(cause) = policy {
            // Learned and analytic costs must not be subtracted from each other.
            self.fallback = Some(cause);
            let weights = self.scorer.weights();
            let cost = |state: NodeState| {
                Outlook::default().weighted_cost(&state, &self.averages, &weights)
            };
            self.known.clear();
            return changes
                .iter()
                .zip(after)
                .map(|(change, after)| after - cost(state(change.0)))
                .collect();
        }
        changes
            .iter()
            .zip(after)
            .map(|(change, after)| after - self.known[change.0].1)
            .collect()
    }

    pub fn cost(&self, pod: &PodSpec, load: &Profile, payback: Duration) -> f32 {
        let tier = tier_factor(pod.template.mobility.tier);
        let bulk = 1.0
            + load.memory / COSTLY_MEMORY
            + pod
                .ready_after
                .unwrap_or_default()
                .div_duration_f32(COSTLY_START_UP);
        self.scorer.weights().move_cost() * tier * bulk / payback.div_duration_f32(STEP)
    }

    /// The best move for a pod that the gate admits, to `named` if that is given, whatever it gains.
    pub fn best_move(
        &mut self,
        cluster: &Cluster,
        gate: &Gate,
        id: PodId,
        strategy: Strategy,
        named: Option<NodeId>,
    ) -> Result<Move, Refusal> {
        let pod = cluster.pod(id);
        let (load, template) = (cluster.load_of(pod), &*pod.spec().template);
        let fit = Fit::new(
            cluster,
            pod,
            strategy,
            &self.anti_affinity.in_reach_of(pod.spec()),
        )?;
        let accepts = |evaluator: &Self, target: NodeId| {
            if target != pod.node() && !evaluator.stays_under_ceilings(cluster, target, &load) {
                return Err(Refusal::WouldOverload);
            }
            fit.check(target)?;
            gate.admit_node(cluster, target)
        };
        let peers = cluster.peers(template);
        let targets: Vec<_> = match named {
            Some(target) => accepts(self, target).map(|()| vec![target])?,
            None => {
                let left = self.departures.get(&template.workload).copied();
                let has_room = |&target: &NodeId| {
                    let node = cluster.node(target);
                    (node.requested() + template.requests).fits_in(node.spec().allocatable)
                        && !self.spare.contains(target)
                };
                let open = |target: &NodeId| {
                    Some(*target) != left && has_room(target) && accepts(self, *target).is_ok()
                };
                let coolest = self.targets.iter().copied().filter(open).take(MAX_TARGETS);
                let beside_peers = peers.by_node.keys().copied().filter(open).take(MAX_TARGETS);
                coolest.chain(beside_peers).collect()
            }
        };

        let additions = targets.iter().map(|&target| (target, &load, 1.0));
        let changes: Vec<_> = [(pod.node(), &load, -1.0)]
            .into_iter()
            .chain(additions)
            .collect();
        let cost_increases = self.cost_increases(cluster, &changes);
        let full_load = locality::cost_of_full_load(&load, &self.averages);
        let locality_cost = LocalityCost::new(
            cluster,
            template,
            &peers,
            full_load,
            &self.scorer.weights(),
            self.placement,
        );
        let here = locality_cost.cost_of_staying(pod.node()) - cost_increases[0];
        let gains = targets
            .iter()
            .zip(&cost_increases[1..])
            .map(|(&target, rise)| (target, here - rise - locality_cost.cost(target)));
        let (target, mut gain) = gains
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .ok_or(Refusal::NoTarget)?;
        let cost = self.cost(pod.spec(), &load, gate.settings.payback);
        if self.spare.contains(pod.node()) {
            gain = cost + Spare::gain_of_leaving(cluster.node(pod.node()));
        }
        Ok(Move {
            pod: id,
            source: pod.node(),
            target,
            strategy,
            gain,
            cost,
        })
    }

    /// What the pod's distance from its peers costs on a node.
    pub fn peer_distance_cost(
        &self,
        cluster: &Cluster,
        id: PodId,
        load: &Profile,
        node: NodeId,
    ) -> f32 {
        let peers = cluster.peers(&cluster.pod(id).spec().template);
        if peers.by_node.is_empty() {
            return 0.0;
        }
        self.locality(cluster, &peers, load)
            .cost(cluster.distances(&peers).from(node))
    }

    /// The same for every pod that has peers, where it is. Replicas share the search for them.
    pub(super) fn peer_distance_costs(&self, cluster: &Cluster) -> SecondaryMap<PodId, f32> {
        let pods: Vec<_> = cluster.pods_by_workload().collect();
        let mut costs = SecondaryMap::new();
        for replicas in pods.chunk_by(|a, b| a.1.shares_template_with(b.1)) {
            let peers = cluster.peers(&replicas[0].1.spec().template);
            if peers.by_node.is_empty() {
                continue;
            }
            let distances = cluster.distances(&peers);
            costs.extend(replicas.iter().map(|&(id, pod)| {
                let locality = self.locality(cluster, &peers, &cluster.load_of(pod));
                (id, locality.cost(distances.from(pod.node())))
            }));
        }
        costs
    }

    fn locality(&self, cluster: &Cluster, peers: &Peers, load: &Profile) -> PeerDistanceCost {
        let full_load = locality::cost_of_full_load(load, &self.averages);
        PeerDistanceCost::new(
            cluster,
            peers,
            full_load,
            &self.scorer.weights(),
            self.placement,
        )
    }

    fn stays_under_ceilings(&self, cluster: &Cluster, node: NodeId, load: &Profile) -> bool {
        self.placement
            .overload(&self.state(cluster, node).with(load))
            .is_none()
    }

    pub fn is_overloaded(&self, cluster: &Cluster, node: NodeId) -> bool {
        self.placement
            .overload(&self.state(cluster, node))
            .is_some()
    }
}
