//! Koordinator's LoadAwareScheduling and LowNodeLoad, and with them NetworkOverhead's score.

use serde::{Deserialize, Serialize};

use super::{ClusterView, Thresholds, WHOLE, scaled, within};
use crate::cluster::{Resources, Usage};
use crate::sim::policy::{Measurement, Policy};
use crate::sim::world::World;

/// A pod that no metric covers yet counts as this much of its request.
const ESTIMATE: Usage = Usage {
    cpu: 0.85,
    memory: 0.7,
};

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// The plugin's weight, relative to the default plugins.
    weight: f32,
    /// The weight of CPU in the score. Memory gets the remainder.
    cpu_weight: f32,
    network_weight: f32,
    filter_cpu: f32,
    filter_memory: f32,
    #[serde(default)]
    thresholds: Thresholds,
    hot_cpu: f32,
    hot_memory: f32,
    cold_cpu: f32,
    cold_memory: f32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            weight: 1.0,
            cpu_weight: 0.5,
            network_weight: 0.0,
            filter_cpu: 0.65,
            filter_memory: 0.95,
            thresholds: Thresholds::Absolute,
            hot_cpu: 0.75,
            hot_memory: 0.8,
            cold_cpu: 0.45,
            cold_memory: 0.55,
        }
    }
}

impl Settings {
    /// The weight is that of the plugin's sample profile.
    pub fn network_aware() -> Self {
        Self {
            network_weight: 5.0,
            ..Self::default()
        }
    }
}

pub struct Koordinator<'a> {
    view: ClusterView<'a>,
    settings: Settings,
    /// For each node, the estimate for pods placed since the last measurement.
    recent: Vec<Usage>,
    peers: Vec<Vec<usize>>,
    evicted: Vec<usize>,
}

impl<'a> Koordinator<'a> {
    pub fn new(world: &'a World, settings: Settings) -> Self {
        let mut peers = vec![Vec::new(); world.pods.len()];
        for [a, b] in world.network.links.iter().map(|link| link.pods) {
            peers[a].push(b);
            peers[b].push(a);
        }
        Self {
            view: ClusterView::new(world),
            settings,
            recent: vec![Usage::default(); world.nodes.len()],
            peers,
            evicted: Vec::new(),
        }
    }

    /// The node's estimated utilization once the pod is added.
    fn estimate(&self, pod: usize, node: usize) -> Usage {
        let mut load = self.view.load(node);
        load += self.recent[node];
        load += scaled(self.view.request(pod, node), ESTIMATE);
        load
    }

    /// Picks the smallest pod that removes the excess load, or else the largest pod. Only pods that
    /// fit on an underutilized node are considered.
    fn victim(
        &self,
        pods: &[usize],
        excess: Usage,
        destinations: &[Destination],
    ) -> Option<(usize, usize)> {
        let used = |pod: usize| self.view.pod_usage[pod];
        let size = |pod: usize| {
            if excess.cpu > 0.0 {
                used(pod).cpu
            } else {
                used(pod).memory
            }
        };
        let (mut enough, mut short): (Vec<_>, Vec<_>) =
            pods.iter().partition(|&&pod| within(excess, used(pod)));
        enough.sort_by(|&a, &b| size(a).total_cmp(&size(b)));
        short.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        enough.into_iter().chain(short).find_map(|pod| {
            let (world, template) = (self.view.world, &self.view.world.pods[pod].template);
            // This is `nodeFit`, which is on by default.
            let takes = |destination: &Destination| {
                within(used(pod), destination.headroom)
                    && template.requests.fits_in(destination.unrequested)
                    && template.rules.admits(&world.nodes[destination.node])
            };
            Some((pod, destinations.iter().position(takes)?))
        })
    }
}

/// The spare capacity of an underutilized node.
struct Destination {
    node: usize,
    headroom: Usage,
    unrequested: Resources,
}

impl Policy for Koordinator<'_> {
    fn pod_started(&mut self, pod: usize, node: usize) {
        self.view.add_pod(pod, node);
        self.recent[node] += scaled(self.view.request(pod, node), ESTIMATE);
        self.evicted.retain(|&other| other != pod);
    }

    fn pod_stopped(&mut self, pod: usize) {
        self.view.remove_pod(pod);
    }

    fn observe(&mut self, measurement: &Measurement) {
        self.view.observe(measurement);
        self.recent.fill(Usage::default());
    }

    fn moves(&mut self, may_move: &dyn Fn(usize) -> bool) -> Vec<usize> {
        let (view, settings) = (&self.view, self.settings);
        let hot = Usage {
            cpu: settings.hot_cpu,
            memory: settings.hot_memory,
        };
        let cold = Usage {
            cpu: settings.cold_cpu,
            memory: settings.cold_memory,
        };
        let (hot, cold) = view.resolve(settings.thresholds, hot, cold);
        let (sources, cold) = view.classify(hot, cold);
        let destination = |node| Destination {
            node,
            headroom: view.headroom(node, hot),
            unrequested: view.unrequested(node),
        };
        let mut destinations: Vec<_> = cold.into_iter().map(destination).collect();

        let mut evicted = Vec::new();
        for node in sources {
            let mut excess =
                view.node_usage[node].saturating_sub(scaled(view.capacities[node], hot));
            let mut pods = view.node_pods[node].clone();
            pods.retain(|&pod| may_move(pod));
            while evicted.len() < view.world.scenario.moves_per_step
                && excess != Usage::default()
                && let Some((pod, destination)) = self.victim(&pods, excess, &destinations)
            {
                let (destination, used) = (&mut destinations[destination], view.pod_usage[pod]);
                destination.headroom = destination.headroom.saturating_sub(used);
                destination.unrequested = destination.unrequested - view.world.pods[pod].requests();
                excess = excess.saturating_sub(used);
                pods.retain(|&other| other != pod);
                evicted.push(pod);
            }
        }
        self.evicted.clone_from(&evicted);
        evicted
    }

    fn filter(&mut self, pod: usize, nodes: &[usize]) -> Vec<usize> {
        let threshold = Usage {
            cpu: self.settings.filter_cpu,
            memory: self.settings.filter_memory,
        };
        let source = self
            .evicted
            .contains(&pod)
            .then(|| self.view.pod_nodes[pod]);
        let elsewhere = || nodes.iter().copied().filter(|&node| Some(node) != source);
        let cool: Vec<_> = elsewhere()
            .filter(|&node| within(self.estimate(pod, node), threshold))
            .collect();
        if cool.is_empty() {
            elsewhere().collect()
        } else {
            cool
        }
    }

    fn scores(&mut self, pod: usize, nodes: &[usize]) -> Vec<f32> {
        let Settings {
            weight,
            cpu_weight,
            network_weight,
            ..
        } = self.settings;
        let trips = &self.view.world.network.round_trips;
        let distance = |&node: &usize| {
            self.peers[pod]
                .iter()
                .map(|&peer| trips[node][self.view.pod_nodes[peer]])
                .sum()
        };
        let distances: Vec<f32> = nodes.iter().map(distance).collect();
        let nearest = distances.iter().copied().fold(f32::MAX, f32::min);
        let farthest = distances.iter().copied().fold(0.0, f32::max);
        let scores = |(&node, distance): (&usize, &f32)| {
            let free = WHOLE.saturating_sub(self.estimate(pod, node));
            let network_score = (farthest - distance) / (farthest - nearest).max(f32::EPSILON);
            100.0
                * (weight * (cpu_weight * free.cpu + (1.0 - cpu_weight) * free.memory)
                    + network_weight * network_score)
        };
        nodes.iter().zip(&distances).map(scores).collect()
    }
}
