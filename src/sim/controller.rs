//! trimtab as a simulated policy: the server's `Cluster` and `decide`, fed from virtual time.

use std::sync::Arc;

use super::STEP;
use super::policy::{Measurement, Policy};
use super::scenario::{World, resources};
use crate::cluster::{
    Cluster, NodeId, NodeSpec, ObjectName, PodId, PodSpec, Reading, Sample, Template, Timestamp,
    Uid, WorkloadKey,
};
use crate::decide::place::{Offer, Settings};
use crate::decide::value::{self, NodeState, Surroundings, Valuer};

pub struct Controller {
    cluster: Cluster,
    settings: Settings,
    valuer: Valuer,
    now: Timestamp,
    nodes: Vec<NodeId>,
    pods: Vec<TrackedPod>,
    fallbacks: usize,
}

struct TrackedPod {
    template: Arc<Template>,
    running: Option<PodId>,
}

impl Controller {
    pub fn new(world: &World, valuer: Valuer) -> Self {
        let mut cluster = Cluster::default();
        let nodes = world.nodes.iter().enumerate();
        let nodes = nodes
            .map(|(index, &capacity)| {
                cluster.apply_node(NodeSpec::new(format!("node-{index}"), resources(capacity)))
            })
            .collect();
        let pods = world.pods.iter().enumerate().map(|(index, pod)| {
            let workload = WorkloadKey {
                kind: "Deployment".into(),
                name: ObjectName::new("default", &format!("pod-{index}")),
            };
            TrackedPod {
                template: Arc::new(Template::new(workload, pod.request)),
                running: None,
            }
        });
        Self {
            cluster,
            settings: Settings::default(),
            valuer,
            now: Timestamp::default(),
            nodes,
            pods: pods.collect(),
            fallbacks: 0,
        }
    }

    /// How often the model failed, so that the analytic policy ranked instead.
    pub fn fallbacks(&self) -> usize {
        self.fallbacks
    }

    pub fn surroundings(&self) -> Option<Surroundings> {
        Surroundings::of(&self.cluster, self.now)
    }

    pub fn node_state(&self, node: usize) -> NodeState {
        NodeState::of(&self.cluster, self.cluster.node(self.nodes[node]), self.now)
    }

    fn with_offer<T>(
        &mut self,
        pod: usize,
        nodes: &[usize],
        decide: impl FnOnce(Offer, &mut Valuer) -> T,
    ) -> T {
        let ids: Vec<_> = nodes.iter().map(|&node| self.nodes[node]).collect();
        let offer = Offer {
            cluster: &self.cluster,
            settings: &self.settings,
            pod: &self.pods[pod].template,
            nodes: &ids,
            now: self.now,
        };
        decide(offer, &mut self.valuer)
    }
}

impl Policy for Controller {
    fn pod_started(&mut self, pod: usize, node: usize) {
        let template = self.pods[pod].template.clone();
        let uid = Uid(format!("{pod}@{}", self.now.millis()).into());
        let spec = PodSpec::running(uid, template.workload.name.clone(), self.now, template);
        let node = self.cluster.node(self.nodes[node]).spec().name.clone();
        self.pods[pod].running = Some(self.cluster.apply_pod(spec, &node, self.now));
    }

    fn pod_stopped(&mut self, pod: usize) {
        if let Some(id) = self.pods[pod].running.take() {
            let uid = self.cluster.pod(id).spec().uid.clone();
            self.cluster.remove_pod(&uid, self.now);
        }
    }

    fn observe(&mut self, measurement: &Measurement) {
        self.now = self.now + STEP;
        let reading = |&usage| Reading {
            at: self.now,
            usage,
        };
        let pods = self.pods.iter().zip(&measurement.pods);
        let sample = Sample {
            nodes: self
                .nodes
                .iter()
                .copied()
                .zip(measurement.nodes.iter().map(reading))
                .collect(),
            pods: pods
                .filter_map(|(pod, usage)| Some((pod.running?, reading(usage))))
                .collect(),
        };
        self.cluster.observe(&sample, self.now);
    }

    fn filter(&mut self, pod: usize, nodes: &[usize]) -> Vec<usize> {
        let verdicts = self.with_offer(pod, nodes, |offer, _| offer.filter());
        let kept = nodes
            .iter()
            .zip(verdicts)
            .filter(|(_, overload)| overload.is_none());
        kept.map(|(&node, _)| node).collect()
    }

    fn prioritize(&mut self, pod: usize, nodes: &[usize]) -> Vec<u8> {
        let Some(ranking) = self.with_offer(pod, nodes, |offer, valuer| offer.rank(valuer)) else {
            return vec![0; nodes.len()];
        };
        self.fallbacks += usize::from(matches!(ranking.policy, value::Policy::Fallback(_)));
        ranking
            .candidates
            .iter()
            .map(|candidate| candidate.score)
            .collect()
    }
}
