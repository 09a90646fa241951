//! What a move would gain and cost. The gain is Q at the target, less Q at the source.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::anti_affinity::AntiAffinityPods;
use super::fit::{self, Fit};
use super::gate::{Gate, Strategy};
use super::refusal::Refusal;
use crate::cluster::{
    Cluster, NodeId, Peers, Pod, PodId, PodSpec, Pool, PoolId, Profile, Timestamp, Usage,
    WorkloadKey,
};
use crate::decide::locality::{LocalityCost, PeerDistanceCost};
use crate::decide::objective::tier_factor;
use crate::decide::scorer::{ScoredBy, Scorer};
use crate::decide::value::{Averages, NodeState};
use crate::decide::{pack, place};

/// The period that the objective's costs are stated for.
const STEP: Duration = Duration::from_secs(300);
/// Each of these adds the cost of a plain move again.
const COSTLY_MEMORY: f32 = 32.0 * 1024.0 * 1024.0 * 1024.0;
const COSTLY_START_UP: Duration = Duration::from_secs(300);
const COSTLY_PAUSE: Duration = Duration::from_secs(30);
/// In bytes for each second of the pause, until a move has shown the real one.
const FIRST_CHECKPOINT_RATE: f32 = 30e6;
/// The model values at most this many targets for a pod: the coolest of those that fit.
const MAX_TARGETS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Balance,
    /// The source is to be emptied.
    Pack,
    /// The source is overloaded, or about to be.
    Relieve,
    /// It frees the requests that this pod needs to leave such a node.
    MakeRoomFor(PodId),
}

impl Purpose {
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Relieve | Self::MakeRoomFor(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub pod: PodId,
    pub source: NodeId,
    pub target: NodeId,
    pub strategy: Strategy,
    pub purpose: Purpose,
    /// By how much the cluster's cost falls in each step.
    pub gain: f32,
    /// The move's cost, spread over the steps of `payback`.
    pub cost: f32,
    /// The moves that must first make room on the target. `gain` and `cost` include theirs.
    pub clearing: Vec<Move>,
}

impl Move {
    pub fn profit(&self) -> f32 {
        self.gain - self.cost
    }
}

/// The node that each workload was lately moved from.
pub(super) type Departures = FxHashMap<WorkloadKey, NodeId>;

/// A pool, and what its nodes are compared with.
#[derive(Clone)]
pub(super) struct PoolView {
    pub pool: Arc<Pool>,
    pub averages: Averages,
}

/// Prices moves against one state of the cluster.
pub struct Evaluator<'a> {
    pub(super) departures: Departures,
    /// Why the model failed, if it did.
    pub(super) fallback: Option<String>,
    now: Timestamp,
    scorer: &'a mut Scorer,
    placement: &'a place::Settings,
    anti_affinity: AntiAffinityPods,
    /// Holding the pools keeps their ids apart.
    pools: FxHashMap<PoolId, Arc<Pool>>,
    /// The nodes with the most cores to spare come first.
    targets: FxHashMap<PoolId, Arc<[NodeId]>>,
    /// Each node's cost within a pool, and the use that it was worked out for.
    known: FxHashMap<(PoolId, NodeId), (Usage, f32)>,
}

impl<'a> Evaluator<'a> {
    pub fn new(
        cluster: &Cluster,
        scorer: &'a mut Scorer,
        placement: &'a place::Settings,
        now: Timestamp,
    ) -> Self {
        Self {
            departures: Departures::default(),
            fallback: None,
            now,
            scorer,
            placement,
            anti_affinity: AntiAffinityPods::of(cluster),
            pools: FxHashMap::default(),
            targets: FxHashMap::default(),
            known: FxHashMap::default(),
        }
    }

    pub(super) fn view(&mut self, cluster: &Cluster, pool: Arc<Pool>) -> Result<PoolView, Refusal> {
        let averages = Averages::of_pool(cluster, &pool, self.now).ok_or(Refusal::StaleMetrics)?;
        self.pools.entry(pool.id()).or_insert_with(|| pool.clone());
        Ok(PoolView { pool, averages })
    }

    pub(super) fn view_for(&mut self, cluster: &Cluster, id: PodId) -> Result<PoolView, Refusal> {
        self.view(cluster, cluster.pool_of(&cluster.pod(id).spec().template))
    }

    /// To be called when a pod has moved for good.
    pub(super) fn forget_targets(&mut self) {
        self.targets.clear();
    }

    /// The nodes that may take load, the coolest first.
    pub(super) fn targets(&mut self, cluster: &Cluster, view: &PoolView) -> Arc<[NodeId]> {
        let sorted = || {
            let mean = view.averages.per_core.latest;
            let excess = |id| {
                let node = cluster.node(id);
                (node.load().latest - mean * node.capacity().cpu, id)
            };
            let nodes = view.pool.nodes().iter().copied();
            let mut targets = Vec::from_iter(nodes.filter(|&id| !cluster.is_spare(id)).map(excess));
            targets.sort_by(|a, b| a.0.total_cmp(&b.0));
            targets.into_iter().map(|(_, id)| id).collect()
        };
        (self.targets.entry(view.pool.id()).or_insert_with(sorted)).clone()
    }

    /// Whether the scorer reads the forecast, and that passes the node's CPU ceiling in the coming hour.
    pub(super) fn foresees_overload(&self, cluster: &Cluster, id: NodeId) -> bool {
        let node = cluster.node(id);
        let peak = node.load().forecast.hour().into_iter().fold(0.0, f32::max);
        let utilization = Usage {
            cpu: peak / node.capacity().cpu,
            memory: 0.0,
        };
        self.scorer.looks_ahead() && self.placement.on(node).past_ceiling(utilization).is_some()
    }

    pub fn state(&self, cluster: &Cluster, node: NodeId) -> NodeState {
        NodeState::of(cluster, cluster.node(node), self.now)
    }

    /// By how much each node's cost would rise with the load added that many times.
    pub(super) fn cost_increases(
        &mut self,
        cluster: &Cluster,
        PoolView { pool, averages }: &PoolView,
        changes: &[(NodeId, &Profile, f32)],
        round_trip_cost: impl Fn(NodeId) -> f32,
    ) -> Vec<f32> {
        let usage = |node| cluster.node(node).load().usage();
        let mut unknown: Vec<_> = changes
            .iter()
            .map(|change| change.0)
            .filter(|&node| {
                let known = self.known.get(&(pool.id(), node));
                known.is_none_or(|known| known.0 != usage(node))
            })
            .collect();
        unknown.sort_unstable();
        unknown.dedup();

        let state = |node| NodeState::of(cluster, cluster.node(node), averages.now);
        let changed = (changes.iter())
            .map(|&(node, load, times)| state(node).changed_by(load, round_trip_cost(node), times));
        let states = unknown.iter().map(|&node| state(node)).chain(changed);
        let (costs, policy) = self.scorer.costs(states, averages);
        let (before, after) = costs.split_at(unknown.len());
        let learned = unknown.iter().zip(before);
        self.known
            .extend(learned.map(|(&node, &cost)| ((pool.id(), node), (usage(node), cost))));
        if let ScoredBy::Fallback(cause) = policy {
            // Learned and analytic costs must not be subtracted from each other.
            self.fallback = Some(cause);
            let weights = self.scorer.weights();
            let cost = |state: NodeState| {
                self.scorer
                    .heuristic()
                    .weighted_cost(&state, averages, &weights)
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
            .map(|(change, after)| after - self.known[&(pool.id(), change.0)].1)
            .collect()
    }

    pub fn cost(&self, cluster: &Cluster, pod: &PodSpec, load: &Profile, payback: Duration) -> f32 {
        let tier = tier_factor(pod.template.mobility.tier);
        let bulk = 1.0
            + load.memory / COSTLY_MEMORY
            + if pod.template.mobility.keeps_memory {
                let rate = cluster
                    .catalog
                    .checkpoint_rate
                    .unwrap_or(FIRST_CHECKPOINT_RATE);
                load.memory / rate / COSTLY_PAUSE.as_secs_f32()
            } else {
                (pod.ready_after.unwrap_or_default()).div_duration_f32(COSTLY_START_UP)
            };
        self.scorer.weights().move_cost() * tier * bulk / payback.div_duration_f32(STEP)
    }

    pub(super) fn fit<'c>(
        &self,
        cluster: &'c Cluster,
        pod: &'c Pod,
        strategy: Strategy,
    ) -> Result<Fit<'c>, Refusal> {
        let repellers = self.anti_affinity.in_reach_of(pod.spec());
        Fit::new(cluster, pod, strategy, &repellers)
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
        let (pod, view) = (cluster.pod(id), self.view_for(cluster, id)?);
        let (load, template) = (cluster.load_of(pod), &*pod.spec().template);
        let requests = fit::replacement_requests(cluster, template);
        let fit = self.fit(cluster, pod, strategy)?;
        let accepts = |evaluator: &Self, target: NodeId| {
            if target != pod.node() && !evaluator.stays_under_ceilings(cluster, target, &load) {
                return Err(Refusal::WouldOverload);
            }
            fit.check(target)?;
            if gate.awaits_room(cluster, target, requests) {
                return Err(Refusal::NodeCap);
            }
            gate.admit_node(cluster, target)
        };
        let peers = cluster.peers(template);
        let targets: Vec<_> = match named {
            Some(target) => accepts(self, target).map(|()| vec![target])?,
            None => {
                let by_coolness = self.targets(cluster, &view);
                let left = self.departures.get(&template.workload).copied();
                let open = |&target: &NodeId| {
                    Some(target) != left
                        && cluster.node(target).has_room_for(requests)
                        && !cluster.is_spare(target)
                        && accepts(self, target).is_ok()
                };
                let coolest = by_coolness.iter().copied().filter(open).take(MAX_TARGETS);
                let beside_peers = peers.by_node.keys().copied().filter(open).take(MAX_TARGETS);
                coolest.chain(beside_peers).collect()
            }
        };
        if targets.is_empty() {
            return Err(Refusal::NoTarget);
        }

        let additions = targets.iter().map(|&target| (target, &load, 1.0));
        let changes: Vec<_> = [(pod.node(), &load, -1.0)]
            .into_iter()
            .chain(additions)
            .collect();
        let locality_cost = LocalityCost::new(
            cluster,
            template,
            &peers,
            (&load, &view.averages),
            &self.scorer.weights(),
            self.placement,
        );
        let cost_increases = self.cost_increases(cluster, &view, &changes, |it| {
            locality_cost.round_trip_cost(it)
        });
        let here = locality_cost.cost_of_staying(pod.node()) - cost_increases[0];
        let gains = targets
            .iter()
            .zip(&cost_increases[1..])
            .map(|(&target, rise)| (target, here - rise - locality_cost.cost(target)));
        let (target, mut gain) = gains
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .ok_or(Refusal::NoTarget)?;
        let cost = self.cost(cluster, pod.spec(), &load, gate.settings.payback);
        let purpose = self.purpose(cluster, pod.node());
        if cluster.is_spare(pod.node()) {
            let leaving = cost + pack::gain_of_leaving(cluster.node(pod.node()));
            gain = if purpose.is_urgent() {
                gain.max(leaving)
            } else {
                leaving
            };
        }
        Ok(Move {
            pod: id,
            source: pod.node(),
            target,
            strategy,
            purpose,
            gain,
            cost,
            clearing: Vec::new(),
        })
    }

    /// What the pod's distance from its peers costs on each of these nodes.
    pub(super) fn peer_distance_costs<const N: usize>(
        &self,
        cluster: &Cluster,
        (pod, averages): (&Pod, &Averages),
        nodes: [NodeId; N],
    ) -> [f32; N] {
        let peers = cluster.peers(&pod.spec().template);
        if peers.by_node.is_empty() {
            return [0.0; N];
        }
        let (load, distances) = (cluster.load_of(pod), cluster.distances(&peers));
        let price = self.peer_distance_price(&peers, (&load, averages));
        nodes.map(|node| price.cost(distances.from(node)))
    }

    pub(super) fn peer_distance_price(
        &self,
        peers: &Peers,
        load_in_pool: (&Profile, &Averages),
    ) -> PeerDistanceCost {
        PeerDistanceCost::new(peers, load_in_pool, &self.scorer.weights(), self.placement)
    }

    pub(super) fn stays_under_ceilings(
        &self,
        cluster: &Cluster,
        node: NodeId,
        load: &Profile,
    ) -> bool {
        let settings = self.placement.on(cluster.node(node));
        (settings.overload(&self.state(cluster, node).with(load))).is_none()
    }

    pub fn is_overloaded(&self, cluster: &Cluster, node: NodeId) -> bool {
        !self.stays_under_ceilings(cluster, node, &Profile::default())
    }

    /// What a move off this node is for.
    pub(super) fn purpose(&self, cluster: &Cluster, id: NodeId) -> Purpose {
        let settings = self.placement.on(cluster.node(id));
        if settings.is_overloaded_or_near(&self.state(cluster, id)) {
            Purpose::Relieve
        } else if cluster.is_spare(id) {
            Purpose::Pack
        } else {
            Purpose::Balance
        }
    }
}
