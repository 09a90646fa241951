//! The fleet's three pools, over three zones.

use std::sync::Arc;

use rand::RngExt;
use rand_pcg::Pcg64;

use super::{GIB, GPU, HOSTNAME_LABEL, ZONE_LABEL};
use crate::cluster::{
    Effect, NODE_POOL_LABEL, NodeSpec, Operator, Resources, Rules, Selector, Taint, Toleration,
};
use crate::sim::world::node_name;

const ZONES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, PartialEq)]
pub enum NodePool {
    General,
    Memory,
    Gpu,
}

impl NodePool {
    const ALL: [Self; 3] = [Self::General, Self::Memory, Self::Gpu];

    fn name(self) -> &'static str {
        match self {
            Self::General => "general",
            Self::Memory => "memory",
            Self::Gpu => "gpu",
        }
    }

    /// Its part of this many nodes, and at least one in each zone.
    fn size(self, nodes: usize) -> usize {
        let percent = match self {
            Self::General => 77,
            Self::Memory => 15,
            Self::Gpu => 8,
        };
        ((nodes * percent + 50) / 100).max(ZONES.len())
    }

    fn taint(self) -> Option<Taint> {
        (self != Self::General).then(|| Taint {
            key: "pool".into(),
            value: self.name().into(),
            effect: Effect::NoSchedule,
        })
    }

    /// What sends a pod to this pool.
    pub fn rules(self) -> Rules {
        let tolerate = |taint: Taint| Toleration {
            key: Some(taint.key),
            value: Some(taint.value),
            effect: None,
        };
        let is_named = Operator::In(vec![self.name().into()]);
        Rules {
            node_selector: Selector(vec![(NODE_POOL_LABEL.into(), is_named)]),
            tolerations: self.taint().into_iter().map(tolerate).collect(),
            extended: Vec::from_iter((self == Self::Gpu).then(|| (GPU.into(), 1))),
            ..Rules::default()
        }
    }

    fn node(self, index: usize, zone: &str, rng: &mut Pcg64) -> NodeSpec {
        let (millicores, gibibytes, max_pods) = match self {
            Self::General if rng.random_ratio(1, 3) => (15_900, 58, 234),
            Self::General | Self::Gpu => (7_900, 29, 58),
            Self::Memory => (7_900, 60, 58),
        };
        let (name, bytes) = (node_name(index), gibibytes * GIB);
        let labels = [
            (NODE_POOL_LABEL, self.name()),
            (ZONE_LABEL, zone),
            (HOSTNAME_LABEL, &name),
        ];
        NodeSpec {
            max_pods,
            labels: labels.into_iter().collect(),
            taints: Vec::from_iter(self.taint()),
            extended: self.rules().extended,
            ..NodeSpec::new(name.clone(), Resources { millicores, bytes })
        }
    }
}

pub struct Fleet {
    /// Those that exist at the start come first.
    pub nodes: Vec<Arc<NodeSpec>>,
    pub initial_nodes: usize,
}

impl Fleet {
    /// Each pool may grow by half, and by a node in each zone.
    pub fn draw(size: usize, rng: &mut Pcg64) -> Self {
        let mut nodes = Vec::new();
        let mut add = |count: fn(usize) -> usize| {
            for pool in NodePool::ALL {
                for zone in ZONES.iter().cycle().take(count(pool.size(size))) {
                    nodes.push(Arc::new(pool.node(nodes.len(), zone, rng)));
                }
            }
            nodes.len()
        };
        let initial_nodes = add(|size| size);
        add(|size| size / 2 + ZONES.len());
        Self {
            nodes,
            initial_nodes,
        }
    }

    pub fn initial(&self) -> &[Arc<NodeSpec>] {
        &self.nodes[..self.initial_nodes]
    }

    pub fn initial_in(&self, pool: NodePool) -> impl Iterator<Item = &Arc<NodeSpec>> {
        let nodes = self.initial().iter();
        nodes.filter(move |node| node.pool_name() == Some(pool.name()))
    }
}
