//! Round trips between a world's nodes, and traffic between its pods.

use rand::seq::index;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::generator::lognormal;
use crate::store::network::{RoundTrips, Traffic};

const GENERATED_REGIONS: usize = 6;
const GENERATED_SITES: usize = 120;
const GENERATED_LINKS: usize = 300;

/// The latency and traffic data from which each world's network is sampled.
pub struct NetworkData {
    pub round_trips: RoundTrips,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// Milliseconds from node to node: the mean of the two directions. Empty without traffic.
    pub round_trips: Vec<Vec<f32>>,
    pub links: Vec<Link>,
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub pods: [usize; 2],
    pub traffic: f32,
}

impl NetworkData {
    /// Sites scattered around a few regions of a plane, and traffic with a heavy tail.
    pub fn generated() -> Self {
        let rng = &mut Pcg64::seed_from_u64(0);
        let mut position = |reach: f32| [(); 2].map(|()| rng.random_range(0.0..reach));
        let regions = [(); GENERATED_REGIONS].map(|()| position(200.0));
        let sites = regions.iter().cycle().take(GENERATED_SITES);
        let sites: Vec<_> = sites
            .map(|[x, y]| {
                let [dx, dy] = position(30.0);
                [x + dx, y + dy]
            })
            .collect();
        let from = |a: &[f32; 2]| {
            sites
                .iter()
                .map(|b| (a[0] - b[0]).hypot(a[1] - b[1]))
                .collect()
        };
        Self {
            round_trips: RoundTrips(sites.iter().map(from).collect()),
            traffic: Traffic((0..GENERATED_LINKS).map(|_| lognormal(rng, 1.5)).collect()),
        }
    }

    /// Each node is at a site of its own while there are enough. Each link joins two random pods.
    pub fn draw(&self, nodes: usize, pods: usize, seed: u64) -> Network {
        let rng = &mut Pcg64::seed_from_u64(!seed);
        let matrix = &self.round_trips.0;
        let sites = index::sample(rng, matrix.len(), nodes.min(matrix.len())).into_vec();
        let sites = || sites.iter().copied().cycle().take(nodes).enumerate();
        let from = |(node, a): (usize, usize)| {
            let to = |(other, b): (usize, usize)| {
                if node == other {
                    0.0
                } else {
                    matrix[a][b].midpoint(matrix[b][a])
                }
            };
            sites().map(to).collect()
        };
        let link = |&traffic: &f32| {
            let ends = index::sample(rng, pods, 2);
            Link {
                pods: [ends.index(0), ends.index(1)],
                traffic,
            }
        };
        Network {
            round_trips: sites().map(from).collect(),
            links: if pods > 1 {
                self.traffic.0.iter().map(link).collect()
            } else {
                Vec::new()
            },
        }
    }
}

impl Network {
    /// The traffic-weighted mean round trip, given each pod's node.
    pub fn mean_round_trip(&self, pod_nodes: &[usize]) -> f32 {
        let (mut total, mut weight) = (0.0, 0.0);
        for Link {
            pods: [a, b],
            traffic,
        } in &self.links
        {
            total += traffic * self.round_trips[pod_nodes[*a]][pod_nodes[*b]];
            weight += traffic;
        }
        if weight > 0.0 { total / weight } else { 0.0 }
    }
}
