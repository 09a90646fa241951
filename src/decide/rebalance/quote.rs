//! What a move would gain and cost. The gain is Q at the target, less Q at the source.

use std::time::Duration;

use super::fit::{self, Fit};
use super::gate::{Gate, Strategy};
use super::refusal::Refusal;
use crate::cluster::{Cluster, NodeId, PodId, PodSpec, Profile, Tier, Timestamp};
use crate::decide::place;
use crate::decide::price::{self, Company};
use crate::decide::value::{NodeState, Surroundings, Valuer};

/// The period that the objective's costs are stated for.
const STEP: Duration = Duration::from_secs(300);
/// Each of these adds the cost of a plain move again.
const COSTLY_MEMORY: f32 = 32.0 * 1024.0 * 1024.0 * 1024.0;
const COSTLY_START_UP: Duration = Duration::from_secs(300);
/// The model values at most this many targets for a pod: the coolest of those that fit.
const MOST_TARGETS: usize = 64;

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

/// Prices moves against one state of the cluster.
pub struct Appraiser<'a> {
    pub valuer: &'a mut Valuer,
    pub surroundings: Surroundings,
    placement: &'a place::Settings,
    repellers: Vec<PodId>,
    /// Coolest first.
    targets: Vec<NodeId>,
}

impl<'a> Appraiser<'a> {
    pub fn new(
        cluster: &Cluster,
        valuer: &'a mut Valuer,
        placement: &'a place::Settings,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let surroundings = Surroundings::of(cluster, now).ok_or(Refusal::StaleMetrics)?;
        let mut loads: Vec<_> = cluster
            .nodes()
            .map(|(id, node)| (NodeState::of(cluster, node, now).cpu(), id))
            .collect();
        loads.sort_by(|a, b| a.0.total_cmp(&b.0));
        let targets = loads.into_iter().map(|(_, id)| id).collect();
        Ok(Self {
            valuer,
            surroundings,
            placement,
            repellers: fit::repellers(cluster).collect(),
            targets,
        })
    }

    pub fn state(&self, cluster: &Cluster, node: NodeId) -> NodeState {
        NodeState::of(cluster, cluster.node(node), self.surroundings.now)
    }

    pub fn cost(&self, pod: &PodSpec, load: &Profile, payback: Duration) -> f32 {
        let tier = match pod.template.mobility.tier {
            Tier::Low => 0.5,
            Tier::Normal => 1.0,
            Tier::High => 2.0,
            Tier::Critical => 4.0,
        };
        let bulk = 1.0
            + load.memory / COSTLY_MEMORY
            + pod
                .ready_after
                .unwrap_or_default()
                .div_duration_f32(COSTLY_START_UP);
        self.valuer.weights().move_cost() * tier * bulk / payback.div_duration_f32(STEP)
    }

    /// The best move for a pod that the gate admits, to `named` if that is given, whatever it gains.
    pub fn quote(
        &mut self,
        cluster: &Cluster,
        gate: &Gate,
        id: PodId,
        strategy: Strategy,
        named: Option<NodeId>,
    ) -> Result<Move, Refusal> {
        let pod = cluster.pod(id);
        let (load, template) = (cluster.load_of(pod), &*pod.spec().template);
        let fit = Fit::new(cluster, pod, strategy, &self.repellers)?;
        let accepts = |target: NodeId| {
            let overloaded = self
                .placement
                .overload(&self.state(cluster, target).with(&load))
                .is_some();
            if overloaded && target != pod.node() {
                return Err(Refusal::WouldOverload);
            }
            fit.check(target)?;
            gate.admit_node(cluster, target)
        };
        let peers = cluster.peers(template);
        let targets: Vec<_> = match named {
            Some(target) => accepts(target).map(|()| vec![target])?,
            None => {
                let coolest = self
                    .targets
                    .iter()
                    .copied()
                    .filter(|&target| accepts(target).is_ok())
                    .take(MOST_TARGETS);
                let beside_peers = peers
                    .by_node
                    .keys()
                    .copied()
                    .take(MOST_TARGETS)
                    .filter(|&target| accepts(target).is_ok());
                coolest.chain(beside_peers).collect()
            }
        };

        let source = self.state(cluster, pod.node());
        let mut states = vec![source.without(&load), source];
        states.extend(
            targets
                .iter()
                .map(|&target| self.state(cluster, target))
                .flat_map(|state| [state, state.with(&load)]),
        );
        let (costs, _) = self.valuer.costs(states, &self.surroundings);
        let full_load = price::cost_of_full_load(&load, &self.surroundings);
        let company = Company::new(
            cluster,
            template,
            &peers,
            full_load,
            &self.valuer.weights(),
            self.placement,
        );
        let here = costs[1] - costs[0] + company.cost_of_staying(pod.node());

        let gains = targets
            .iter()
            .zip(costs[2..].chunks_exact(2))
            .map(|(&target, cost)| (target, here - (cost[1] - cost[0] + company.cost(target))));
        let (target, gain) = gains
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .ok_or(Refusal::NoTarget)?;
        Ok(Move {
            pod: id,
            source: pod.node(),
            target,
            strategy,
            gain,
            cost: self.cost(pod.spec(), &load, gate.settings.payback),
        })
    }

    /// What the pod's distance from its peers costs on a node.
    pub fn remoteness(&self, cluster: &Cluster, id: PodId, load: &Profile, node: NodeId) -> f32 {
        let template = &cluster.pod(id).spec().template;
        let peers = cluster.peers(template);
        if peers.by_node.is_empty() {
            return 0.0;
        }
        let full_load = price::cost_of_full_load(load, &self.surroundings);
        Company::new(
            cluster,
            template,
            &peers,
            full_load,
            &self.valuer.weights(),
            self.placement,
        )
        .remoteness(node)
    }

    pub fn is_overloaded(&self, cluster: &Cluster, node: NodeId) -> bool {
        self.placement
            .overload(&self.state(cluster, node))
            .is_some()
    }
}
