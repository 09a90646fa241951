//! A generated cluster: 30 pods a node, in workloads of many sizes and kinds. The same on every run.

use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, LogNormal};
use rand_pcg::Pcg64Mcg;

const PODS_PER_NODE: usize = 30;
const DAEMON_SETS: usize = 2;
const REPLICAS: [usize; 11] = [1, 2, 2, 3, 3, 5, 5, 8, 12, 20, 50];
const WORKLOADS_PER_NAMESPACE: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    /// Each of its pods has a Job of its own.
    Job,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub index: usize,
    pub kind: Kind,
    pub replicas: usize,
    /// The pool that it selects, if there are several.
    pub pool: Option<usize>,
    /// What a pod usually uses.
    pub cores: f32,
    pub mebibytes: u32,
}

impl Workload {
    pub fn namespace(&self) -> usize {
        self.index / WORKLOADS_PER_NAMESPACE
    }

    /// Whether the workload has a soft topology spread constraint over zones.
    pub fn has_topology_spread(&self) -> bool {
        self.index % 5 == 3
    }

    /// Whether required pod anti-affinity keeps its pods on separate nodes.
    pub fn has_anti_affinity(&self) -> bool {
        self.index % 10 == 4
    }

    pub fn talks_to(&self) -> Option<[usize; 2]> {
        (self.index % 10 == 5).then(|| [self.index + 1, self.index + 2])
    }

    pub fn has_pdb(&self) -> bool {
        self.index.is_multiple_of(3)
    }
}

/// The pod that now fills one replica's slot.
#[derive(Clone, Copy)]
pub struct Pod {
    pub slot: usize,
    pub generation: u32,
    pub workload: Workload,
    pub node: usize,
}

impl Pod {
    /// Cores and mebibytes. One sample in twenty is a burst.
    pub fn usage(&self, sample: u64) -> [f32; 2] {
        let mut rng = Pcg64Mcg::seed_from_u64(sample << 32 | self.slot as u64);
        let burst = if rng.random_bool(0.05) { 3.0 } else { 1.0 };
        [
            self.workload.cores * burst * rng.random_range(0.7..1.3),
            self.workload.mebibytes as f32 * rng.random_range(0.7..0.9),
        ]
    }

    pub fn successor(self, node: usize) -> Self {
        Self {
            generation: self.generation + 1,
            node,
            ..self
        }
    }
}

pub struct World {
    pub nodes: usize,
    /// Nodes are dealt to the pools in turn.
    pub pools: usize,
    pub workloads: Vec<Workload>,
    pub pods: Vec<Pod>,
    victims: usize,
}

impl World {
    pub fn generate(nodes: usize, pools: usize) -> anyhow::Result<Self> {
        let mut rng = Pcg64Mcg::seed_from_u64(1);
        let (size, all) = (LogNormal::new(-0.5_f32, 1.0)?, nodes * PODS_PER_NODE);
        let (mut workloads, mut pods) = (Vec::new(), Vec::new());
        anyhow::ensure!(nodes.is_multiple_of(pools), "--pools must divide --nodes");
        let mut pods_in = vec![0; pools];
        while pods.len() < all {
            let index = workloads.len();
            let usual = (
                REPLICAS[index % REPLICAS.len()],
                size.sample(&mut rng).min(8.0),
            );
            let (kind, (replicas, size)) = match index {
                0..DAEMON_SETS => (Kind::DaemonSet, (nodes, 0.2)),
                DAEMON_SETS => (Kind::Deployment, (all / 50, 1.0)),
                _ if index % 10 == 9 => (Kind::StatefulSet, usual),
                _ if index % 20 == 10 => (Kind::Job, usual),
                _ => (Kind::Deployment, usual),
            };
            let emptiest = (0..pools).min_by_key(|&pool| pods_in[pool]);
            let workload = Workload {
                pool: emptiest.filter(|_| pools > 1 && kind != Kind::DaemonSet),
                index,
                kind,
                replicas: replicas.min(all - pods.len()),
                cores: 0.55 * size,
                mebibytes: rng.random_range(512..5120),
            };
            for slot in pods.len()..pods.len() + workload.replicas {
                let node = workload.pool.map_or(slot, |pool| {
                    pods_in[pool] += 1;
                    pool + pools * pods_in[pool]
                }) % nodes;
                pods.push(Pod {
                    slot,
                    generation: 0,
                    workload,
                    node,
                });
            }
            workloads.push(workload);
        }
        Ok(Self {
            nodes,
            pools,
            workloads,
            pods,
            victims: 0,
        })
    }

    /// A pod to be replaced. The stride takes each from another workload than the last.
    pub fn next_to_replace(&mut self) -> Pod {
        self.victims += 1;
        let others = &self.pods[DAEMON_SETS * self.nodes..];
        others[self.victims * 7919 % others.len()]
    }

    /// Cores and mebibytes of each node, with its system daemons.
    pub fn node_usage(&self, sample: u64) -> Vec<[f32; 2]> {
        let mut nodes = vec![[0.3, 2048.0]; self.nodes];
        for pod in &self.pods {
            let (node, own) = (&mut nodes[pod.node], pod.usage(sample));
            *node = [node[0] + own[0], node[1] + own[1]];
        }
        nodes
    }
}
