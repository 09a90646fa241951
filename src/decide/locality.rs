//! The part of Q that depends on where a pod's peers and its own replicas run, not on load.

use std::collections::BTreeMap;

use super::objective::{IMBALANCE_COST, Weights};
use super::place::Settings;
use super::value::{Averages, MEMORY_COST};
use crate::cluster::{Cluster, Distances, NodeId, Peers, Profile, Template};

/// The round trip at which half of `Settings::locality` is lost.
const NEARBY_MS: f32 = 1.0;
/// A gap in load is gone within the hour, while peers stay apart until one of them restarts.
pub const DISTANCE_OUTLASTS_LOAD: f32 = 12.0;

/// What it costs to put this pod on a node that is fuller by its whole capacity.
///
/// A cost divided by this reads as a gap in utilization, whatever the size of the pod.
pub fn cost_of_full_load(pod: &Profile, averages: &Averages) -> f32 {
    let slopes = slopes(pod, averages);
    (slopes.cpu + slopes.memory).max(f32::EPSILON)
}

/// The parts of `cost_of_full_load` that are due to each resource.
pub struct Slopes {
    pub cpu: f32,
    pub memory: f32,
}

pub fn slopes(pod: &Profile, averages: &Averages) -> Slopes {
    let cores = pod.latest.max(pod.mean_1h).max(pod.mean_1d());
    let mean = averages.mean_capacity;
    Slopes {
        cpu: 2.0 * (IMBALANCE_COST * cores / mean.cpu),
        memory: 2.0 * (MEMORY_COST * pod.memory / mean.memory),
    }
}

pub struct LocalityCost<'a> {
    distances: Distances<'a>,
    replicas: &'a BTreeMap<NodeId, u32>,
    locality: PeerDistanceCost,
    cost_per_replica: f32,
}

impl<'a> LocalityCost<'a> {
    pub fn new(
        cluster: &'a Cluster,
        template: &Template,
        peers: &'a Peers,
        (load, averages): (&Profile, &Averages),
        weights: &Weights,
        settings: &Settings,
    ) -> Self {
        let replicas = cluster.replicas(&template.workload);
        let full_load = cost_of_full_load(load, averages);
        Self {
            distances: cluster.distances(peers),
            replicas,
            locality: PeerDistanceCost::new(peers, (load, averages), weights, settings),
            cost_per_replica: settings.replica_spread.get() * full_load
                / replicas.values().sum::<u32>().max(1) as f32,
        }
    }

    /// The cost of adding the pod to a node.
    pub fn cost(&self, node: NodeId) -> f32 {
        self.peer_distance_cost(node) + self.crowding_cost(node)
    }

    /// The part of that cost that is due to its replicas.
    pub fn crowding_cost(&self, node: NodeId) -> f32 {
        self.cost_per_replica * self.replicas.get(&node).copied().unwrap_or(0) as f32
    }

    /// The cost of a pod on the node that it already runs on, where it does not crowd itself.
    pub fn cost_of_staying(&self, node: NodeId) -> f32 {
        self.cost(node) - self.cost_per_replica
    }

    /// The objective's own term in a step, which is what the network reads.
    pub fn round_trip_cost(&self, node: NodeId) -> f32 {
        self.locality.cost_per_ms * self.distances.from(node)
    }

    pub fn peer_distance_cost(&self, node: NodeId) -> f32 {
        self.locality.cost(self.distances.from(node))
    }
}

/// What each millisecond between a pod and its peers adds to the objective in a step.
pub fn round_trip_cost_per_ms(peers: &Peers, averages: &Averages, weights: &Weights) -> f32 {
    weights.round_trip_cost(1.0) * peers.cluster_share * averages.nodes as f32
}

/// What distance from its peers costs one pod.
pub struct PeerDistanceCost {
    cost_per_ms: f32,
    max_distance_cost: f32,
}

impl PeerDistanceCost {
    pub fn new(
        peers: &Peers,
        (load, averages): (&Profile, &Averages),
        weights: &Weights,
        settings: &Settings,
    ) -> Self {
        Self {
            cost_per_ms: round_trip_cost_per_ms(peers, averages, weights),
            max_distance_cost: settings.locality.get() * cost_of_full_load(load, averages),
        }
    }

    pub fn cost(&self, millis: f32) -> f32 {
        // The objective's own term hardly notices a zone's millisecond; the second one does.
        DISTANCE_OUTLASTS_LOAD * self.cost_per_ms * millis
            + self.max_distance_cost * millis / (millis + NEARBY_MS)
    }
}
