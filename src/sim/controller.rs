//! trimtab as a simulated policy: the server's `Cluster` and `decide`, fed from virtual time.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;

use super::STEP;
use super::policy::{Measurement, Policy};
use super::world::World;
use crate::cluster::{
    Cluster, Flow, NodeId, NodeSpec, ObjectName, Peer, PodId, PodSpec, Profile, Reading, RoundTrip,
    Sample, Template, Timestamp, Uid, Usage,
};
use crate::decide::place::{self, SchedulingRequest};
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::history::AdmittedMove;
use crate::decide::rebalance::plan::{Horizon, Planner};
use crate::decide::rebalance::steer;
use crate::decide::scorer::{self, Scorer};
use crate::decide::{pack, shortlist};

/// The shipped extender weight is 4, and kube-scheduler multiplies extender scores by 10 to match
/// the plugins' scale.
const EXTENDER_SCORE_WEIGHT: f32 = 40.0;
/// In a shorter step, one move cannot follow another, so the caps on moves in flight bind.
const MOVE_TAKES: Duration = Duration::from_secs(60);

pub struct Controller {
    cluster: Cluster,
    placement: place::Settings,
    scorer: Scorer,
    planner: Planner,
    /// `gate.now` also serves as the controller's clock.
    gate: Gate,
    step: Duration,
    moves_per_step: usize,
    nodes: Vec<NodeId>,
    pods: Vec<TrackedPod>,
    indices: SecondaryMap<PodId, usize>,
    /// The source and target of each pod that is about to be replaced.
    steering: FxHashMap<usize, (NodeId, NodeId)>,
    forced_move: Option<(usize, NodeId)>,
    fallbacks: usize,
}

struct TrackedPod {
    name: ObjectName,
    template: Arc<Template>,
    running: Option<PodId>,
}

impl Controller {
    pub fn new(world: &World, scorer: Scorer) -> Self {
        let (mut cluster, nodes) = world.empty_cluster();
        connect(&mut cluster, &nodes, world);
        let pods = world.pods.iter().map(|pod| TrackedPod {
            name: pod.name.clone(),
            template: pod.template.clone(),
            running: None,
        });
        Self {
            cluster,
            placement: world.config.placement.clone(),
            scorer,
            planner: Planner::default(),
            gate: world.gate(),
            step: world.scenario.step,
            moves_per_step: world.scenario.moves_per_step,
            nodes,
            pods: pods.collect(),
            indices: SecondaryMap::new(),
            steering: FxHashMap::default(),
            forced_move: None,
            fallbacks: 0,
        }
    }

    pub fn with_payback(mut self, payback: Duration) -> Self {
        self.gate.settings.payback = payback;
        self
    }

    pub fn with_planner(self, planner: Planner) -> Self {
        Self { planner, ..self }
    }

    /// How many decisions fell back to the analytic policy because a model failed.
    pub fn fallbacks(&self) -> usize {
        self.fallbacks
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn now(&self) -> Timestamp {
        self.gate.now
    }

    /// The next round also asks for this move, whatever it gains. A learner explores by it.
    pub fn force_move(&mut self, pod: usize, node: usize) {
        self.forced_move = Some((pod, self.nodes[node]));
    }

    pub fn is_spare(&self, node: usize) -> bool {
        self.cluster.is_spare(self.nodes[node])
    }

    /// The world's index of each running pod.
    pub fn pod_indices(&self) -> &SecondaryMap<PodId, usize> {
        &self.indices
    }

    /// The world's index of a node.
    pub fn node_index(&self, id: NodeId) -> Option<usize> {
        self.nodes.iter().position(|&node| node == id)
    }

    /// Replaces each pod's history with its actual usage in the hour from `step` on, for the
    /// clairvoyant baseline.
    pub fn foresee(&mut self, world: &World, step: usize) {
        let (last, stride) = (
            world.scenario.steps() - 1,
            world.scenario.steps_in(STEP).max(1),
        );
        let futures = self
            .pods
            .iter()
            .zip(&world.pods)
            .filter_map(|(tracked, pod)| {
                let mut profile = Profile::steady(pod.usage(step.min(last)));
                profile.recent =
                    std::array::from_fn(|ahead| pod.usage((step + ahead * stride).min(last)).cpu);
                profile.mean_1h = profile.recent.iter().sum::<f32>() / profile.recent.len() as f32;
                // Room in requests is worth something only where load changes.
                profile.jitter = self
                    .cluster
                    .load_of(self.cluster.pod(tracked.running?))
                    .jitter;
                profile.forecast.hour_level = profile.mean_1h;
                profile.forecast.pattern = profile.recent.map(|cores| cores - profile.mean_1h);
                Some((tracked.running?, profile))
            });
        let futures = Vec::from_iter(futures);
        self.cluster.foresee(futures.into_iter(), self.gate.now);
    }

    /// The extender's answer: a score from 0 to 10 for each offered node.
    pub fn prioritize(&mut self, pod: usize, nodes: &[usize]) -> Vec<u8> {
        let ranking = self.with_request(pod, nodes, |request, scorer| {
            let mut ranking = request.rank(scorer)?;
            request.shorten(&mut ranking);
            Some(ranking)
        });
        let Some(ranking) = ranking else {
            return vec![0; nodes.len()];
        };
        self.fallbacks += usize::from(matches!(ranking.policy, scorer::ScoredBy::Fallback(_)));
        ranking
            .candidates
            .iter()
            .map(|candidate| candidate.score)
            .collect()
    }

    fn new_spec(&self, pod: usize) -> PodSpec {
        let (template, now) = (self.pods[pod].template.clone(), self.gate.now);
        let uid = Uid(format!("{pod}@{}", now.millis()).into());
        PodSpec::running(uid, self.pods[pod].name.clone(), now, template)
    }

    fn with_request<T>(
        &mut self,
        pod: usize,
        nodes: &[usize],
        decide: impl FnOnce(SchedulingRequest, &mut Scorer) -> T,
    ) -> T {
        let ids: Vec<_> = nodes.iter().map(|&node| self.nodes[node]).collect();
        let request = SchedulingRequest {
            cluster: &self.cluster,
            settings: &self.placement,
            pod: &self.pods[pod].template,
            nodes: &ids,
            now: self.gate.now,
        };
        decide(request, &mut self.scorer)
    }
}

fn connect(cluster: &mut Cluster, nodes: &[NodeId], world: &World) {
    let workload = |pod: usize| world.pods[pod].template.workload.name.clone();
    let flows = world.network.links.iter().map(|link| Flow {
        from: workload(link.pods[0]),
        to: Peer {
            name: workload(link.pods[1]),
            traffic: link.traffic,
        },
    });
    cluster.set_flows(flows.collect());
    let rows = nodes.iter().zip(&world.network.round_trips);
    let round_trips = rows.flat_map(|(&from, row)| {
        let cells = nodes.iter().zip(row);
        cells.map(move |(&to, &millis)| RoundTrip { from, to, millis })
    });
    cluster.set_round_trips(round_trips.collect());
}

impl Policy for Controller {
    fn pod_started(&mut self, pod: usize, node: usize) {
        let node = self.cluster.node(self.nodes[node]).spec().name.clone();
        let id = self
            .cluster
            .apply_pod(self.new_spec(pod), &node, self.gate.now);
        self.pods[pod].running = Some(id);
        self.indices.insert(id, pod);
        self.steering.remove(&pod);
    }

    fn pod_stopped(&mut self, pod: usize) {
        if let Some(id) = self.pods[pod].running.take() {
            let uid = self.cluster.pod(id).spec().uid.clone();
            self.cluster.remove_pod(&uid, self.gate.now);
        }
    }

    fn node_updated(&mut self, spec: &NodeSpec) {
        self.cluster.apply_node(spec.clone());
    }

    fn moves(&mut self, may_move: &dyn Fn(usize) -> bool) -> Vec<usize> {
        let horizon = if self.step < MOVE_TAKES {
            Horizon::Now
        } else {
            Horizon::InTurn(self.moves_per_step)
        };
        let plan = self.planner.plan(
            &mut self.cluster,
            &self.gate,
            &mut self.scorer,
            &self.placement,
            horizon,
        );
        self.fallbacks += usize::from(plan.fallback.is_some());
        let Gate {
            history,
            settings,
            now,
            ..
        } = &mut self.gate;
        let mut pods = Vec::new();
        for planned in plan.moves.into_iter().take(self.moves_per_step) {
            let (pod, spec) = (
                self.indices[planned.pod],
                self.cluster.pod(planned.pod).spec(),
            );
            let source = self.cluster.node(planned.source).spec().name.clone();
            history.add_finished(AdmittedMove::of(spec, source), settings.cooldown, *now);
            self.steering.insert(pod, (planned.source, planned.target));
            pods.push(pod);
        }
        if let Some((pod, target)) = self.forced_move.take()
            && let Some(id) = self.pods[pod]
                .running
                .filter(|_| may_move(pod) && !pods.contains(&pod))
        {
            self.steering
                .insert(pod, (self.cluster.pod(id).node(), target));
            pods.push(pod);
        }
        pods
    }

    fn observe(&mut self, measurement: &Measurement) {
        let at = Timestamp::default() + self.step * (measurement.step as u32 + 1);
        self.gate.now = at;
        let cluster = &self.cluster;
        // Metrics are in the node's own cores.
        let reading = |node: NodeId, usage: &Usage| Reading {
            at,
            usage: Usage {
                cpu: usage.cpu / cluster.node(node).spec().speed,
                ..*usage
            },
        };
        let nodes = self
            .nodes
            .iter()
            .zip(&measurement.nodes)
            .filter(|&(&id, _)| cluster.node(id).spec().schedulable);
        let pods = self.pods.iter().zip(&measurement.pods);
        let sample = Sample {
            nodes: nodes.map(|(&id, usage)| (id, reading(id, usage))).collect(),
            pods: pods
                .filter_map(|(pod, usage)| {
                    pod.running
                        .map(|id| (id, reading(cluster.pod(id).node(), usage)))
                })
                .collect(),
        };
        self.cluster.observe(&sample, at);
        let spare = pack::spare_nodes(&self.cluster, &self.gate, &self.placement, true);
        self.cluster.set_spare(&spare);
    }

    fn filter(&mut self, pod: usize, nodes: &[usize]) -> Vec<usize> {
        let steered = self
            .steering
            .get(&pod)
            .map(|&ends| (self.new_spec(pod), ends));
        let kept = self.with_request(pod, nodes, |request, scorer| match steered {
            Some((spec, (source, target))) => {
                steer::narrow(&request, &spec, Some(source), Some(target))
            }
            None => request
                .filter(scorer)
                .into_iter()
                .map(shortlist::FilterStatus::passes)
                .collect(),
        });
        nodes
            .iter()
            .zip(kept)
            .filter_map(|(&node, kept)| kept.then_some(node))
            .collect()
    }

    fn scores(&mut self, pod: usize, nodes: &[usize]) -> Vec<f32> {
        let scores = self.prioritize(pod, nodes).into_iter();
        scores
            .map(|score| EXTENDER_SCORE_WEIGHT * f32::from(score))
            .collect()
    }
}
