//! Round trips between nodes: measured where they exist, else typical figures by topology.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Cluster, Labels, NodeId, Peers};
use crate::flags::duration;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Topology {
    pub zone_label: String,
    pub region_label: String,
    #[serde(with = "duration")]
    pub same_zone: Duration,
    #[serde(with = "duration")]
    pub same_region: Duration,
    #[serde(with = "duration")]
    pub across_regions: Duration,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            zone_label: "topology.kubernetes.io/zone".into(),
            region_label: "topology.kubernetes.io/region".into(),
            same_zone: Duration::from_micros(100),
            same_region: Duration::from_millis(1),
            across_regions: Duration::from_millis(150),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoundTrip {
    pub from: NodeId,
    pub to: NodeId,
    pub millis: f32,
}

/// Measured milliseconds, by source and then by target.
#[derive(Clone, Debug, Default)]
pub struct RoundTrips(Arc<FxHashMap<NodeId, FxHashMap<NodeId, f32>>>);

/// A pair measured in one direction only stands for both.
impl FromIterator<RoundTrip> for RoundTrips {
    fn from_iter<I: IntoIterator<Item = RoundTrip>>(trips: I) -> Self {
        let mut measured = FxHashMap::<_, FxHashMap<_, _>>::default();
        for RoundTrip { from, to, millis } in trips {
            if from != to {
                measured.entry(from).or_default().insert(to, millis);
                measured
                    .entry(to)
                    .or_default()
                    .entry(from)
                    .or_insert(millis);
            }
        }
        Self(Arc::new(measured))
    }
}

/// Hashes of a node's topology labels, so that no request compares their text. 0 without the label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    region: u64,
    zone: u64,
}

impl Topology {
    pub(super) fn place(&self, labels: &Labels) -> Place {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let hash = |label| labels.get(label).map_or(0, |value| hasher.hash_one(value));
        Place {
            region: hash(&self.region_label),
            zone: hash(&self.zone_label),
        }
    }
}

/// A pod's traffic summed by place, so that the cost for a candidate does not grow with its peers.
pub struct Distances<'a> {
    cluster: &'a Cluster,
    peers: &'a Peers,
    by_zone: FxHashMap<Place, f32>,
    by_region: FxHashMap<u64, f32>,
    /// Milliseconds within a zone, within a region, and across regions.
    typical: [f32; 3],
}

impl Cluster {
    /// Returns the old round trips, which take a while to free.
    pub fn set_round_trips(&mut self, round_trips: RoundTrips) -> RoundTrips {
        std::mem::replace(&mut self.round_trips, round_trips)
    }

    pub fn measured_pairs(&self) -> usize {
        self.round_trips
            .0
            .values()
            .map(|targets| targets.len())
            .sum::<usize>()
            / 2
    }

    pub fn distances<'a>(&'a self, peers: &'a Peers) -> Distances<'a> {
        let topology = &self.settings.topology;
        let typical = [
            topology.same_zone,
            topology.same_region,
            topology.across_regions,
        ];
        let mut distances = Distances {
            typical: typical.map(|trip| trip.as_secs_f32() * 1000.0),
            cluster: self,
            peers,
            by_zone: FxHashMap::default(),
            by_region: FxHashMap::default(),
        };
        for (&node, part) in &peers.by_node {
            let place = self.nodes[node].place();
            *distances.by_zone.entry(place).or_default() += part;
            *distances.by_region.entry(place.region).or_default() += part;
        }
        distances
    }
}

impl Distances<'_> {
    /// The traffic-weighted round trip from `node` to the peers, in milliseconds. Zero without peers.
    pub fn from(&self, node: NodeId) -> f32 {
        if self.peers.by_node.is_empty() {
            return 0.0;
        }
        let [same_zone, same_region, across_regions] = self.typical;
        let here = self.cluster.nodes[node].place();
        let on_node = self.peers.by_node.get(&node).copied().unwrap_or(0.0);
        let in_zone = self.by_zone.get(&here).copied().unwrap_or(0.0);
        let in_region = self.by_region.get(&here.region).copied().unwrap_or(0.0);
        let mut millis = same_zone * (in_zone - on_node)
            + same_region * (in_region - in_zone)
            + across_regions * (1.0 - in_region);

        if let Some(measured) = self.cluster.round_trips.0.get(&node) {
            for (&peer, part) in &self.peers.by_node {
                let Some(real) = measured.get(&peer) else {
                    continue;
                };
                let assumed = match self.cluster.nodes[peer].place() {
                    there if there == here => same_zone,
                    there if there.region == here.region => same_region,
                    _ => across_regions,
                };
                millis += part * (real - assumed);
            }
        }
        millis.max(0.0)
    }
}
