//! Karpenter's disruption budgets, which limit how many nodes of a NodePool may lose pods at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Cluster, Name, NodeSpec};

pub const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Nodes(u32),
    Percent(u32),
}

impl Allowance {
    /// Karpenter rounds a percentage up.
    fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(percent) => (nodes * percent as usize).div_ceil(100),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodePoolBudgets {
    /// The NodePools have not been read, so any of them may forbid disruption.
    Unknown,
    /// The budgets that are active now, by NodePool.
    Active(Arc<BTreeMap<Name, Vec<Allowance>>>),
}

impl Default for NodePoolBudgets {
    fn default() -> Self {
        Self::Active(Arc::default())
    }
}

impl NodePoolBudgets {
    fn over(&self, node: &NodeSpec) -> &[Allowance] {
        let node_pool = || node.labels.get(NODE_POOL_LABEL);
        match self {
            Self::Unknown if node_pool().is_some() => &[Allowance::Nodes(0)],
            Self::Active(budgets) if !budgets.is_empty() => node_pool()
                .and_then(|name| budgets.get(name))
                .map_or(&[], Vec::as_slice),
            _ => &[],
        }
    }

    /// Whether a budget allows no disruption at all on the node now.
    pub fn freeze(&self, node: &NodeSpec) -> bool {
        self.over(node).iter().any(|budget| budget.of(1) == 0)
    }
}

impl Cluster {
    /// Whether the node may lose a pod while the nodes that are `shedding` do. As in Karpenter, nodes
    /// that are not Ready or are on their way out use up the budget too.
    pub fn is_within_budget(&self, node: &NodeSpec, shedding: &[&Name]) -> bool {
        let budgets = self.catalog.node_pool_budgets.over(node);
        if budgets.is_empty() {
            return true;
        }
        let node_pool = node.labels.get(NODE_POOL_LABEL);
        let (mut nodes, mut disrupted) = (0, 0);
        for (_, other) in self.nodes() {
            let spec = other.spec();
            if spec.labels.get(NODE_POOL_LABEL) == node_pool {
                let sheds = spec.name == node.name || shedding.contains(&&spec.name);
                nodes += 1;
                disrupted += usize::from(sheds || !other.is_open());
            }
        }
        budgets.iter().all(|budget| disrupted <= budget.of(nodes))
    }
}
