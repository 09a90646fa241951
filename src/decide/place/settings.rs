//! The `placement` and `pools` sections of the config, and the ceilings that they set.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

use crate::cluster::{Name, Node, Usage};
use crate::decide::objective::Objective;
use crate::decide::value::NodeState;

/// A node is near its ceiling from five points below it, or from up to ten if its use changes that much.
const MIN_SWING: f32 = 0.05;
const MAX_SWING: f32 = 0.1;

/// A part of a node's capacity, from 0 to 1.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "f32")]
pub struct Fraction(f32);

impl Fraction {
    pub const fn percent(percent: u8) -> Self {
        Self(percent as f32 / 100.0)
    }

    pub fn get(self) -> f32 {
        self.0
    }
}

impl TryFrom<f32> for Fraction {
    type Error = String;

    fn try_from(value: f32) -> Result<Self, String> {
        if (0.0..=1.0).contains(&value) {
            Ok(Self(value))
        } else {
            Err(format!(
                "{value} is not a fraction from 0 to 1; write 80% as 0.8"
            ))
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub cpu_ceiling: Fraction,
    pub memory_ceiling: Fraction,
    /// How much fuller a node may be and still win by being next to the pod's peers.
    pub locality: Fraction,
    /// How much fuller a node may be and still win against one that holds all of the pod's replicas.
    pub replica_spread: Fraction,
    /// Under `Objective::Pack`, the CPU use to fill nodes to in the day's busiest hour.
    pub pack_to: Fraction,
    /// How many of the best nodes a long reply names. 0 names them all.
    pub shortlist: usize,
    /// A key of its own in the config file, since the rebalancer shares it.
    #[serde(skip)]
    pub objective: Objective,
    /// Likewise.
    #[serde(skip)]
    pub pools: PoolOverrides,
}

/// By the name of the pool.
pub type PoolOverrides = Arc<BTreeMap<Name, PoolOverride>>;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PoolOverride {
    pub objective: Option<Objective>,
    pub cpu_ceiling: Option<Fraction>,
    pub memory_ceiling: Option<Fraction>,
    pub pack_to: Option<Fraction>,
}

/// The settings that hold on one node.
#[derive(Clone, Copy, Debug)]
pub struct NodeSettings {
    pub objective: Objective,
    pub cpu_ceiling: Fraction,
    pub memory_ceiling: Fraction,
    pub pack_to: Fraction,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cpu_ceiling: Fraction(0.9),
            memory_ceiling: Fraction(0.9),
            locality: Fraction(0.1),
            replica_spread: Fraction(0.25),
            pack_to: Fraction(0.65),
            shortlist: 16,
            objective: Objective::default(),
            pools: PoolOverrides::default(),
        }
    }
}

impl Settings {
    #[inline]
    pub fn on(&self, node: &Node) -> NodeSettings {
        let named = node.pool_name().and_then(|name| self.pools.get(name));
        let own = named.copied().unwrap_or_default();
        NodeSettings {
            objective: own.objective.unwrap_or(self.objective),
            cpu_ceiling: own.cpu_ceiling.unwrap_or(self.cpu_ceiling),
            memory_ceiling: own.memory_ceiling.unwrap_or(self.memory_ceiling),
            pack_to: own.pack_to.unwrap_or(self.pack_to),
        }
    }

    pub fn packs_anywhere(&self) -> bool {
        let own = self.pools.values().filter_map(|pool| pool.objective);
        own.chain([self.objective]).any(|it| it == Objective::Pack)
    }
}

impl NodeSettings {
    pub fn overload(&self, node: &NodeState) -> Option<Overload> {
        self.past_ceiling(Usage {
            cpu: node.cpu(),
            memory: node.memory(),
        })
    }

    /// Whether the node is past a ceiling, or is within its usual swing of the one for CPU.
    pub fn is_overloaded_or_near(&self, node: &NodeState) -> bool {
        let swing = node.load.short_variance().sqrt() / node.capacity.cpu;
        let soon = Usage {
            cpu: node.cpu() + swing.clamp(MIN_SWING, MAX_SWING),
            memory: node.memory(),
        };
        self.past_ceiling(soon).is_some()
    }

    pub fn past_ceiling(&self, utilization: Usage) -> Option<Overload> {
        if utilization.memory > self.memory_ceiling.0 {
            Some(Overload {
                resource: "memory",
                ceiling: self.memory_ceiling,
            })
        } else if utilization.cpu > self.cpu_ceiling.0 {
            Some(Overload {
                resource: "CPU",
                ceiling: self.cpu_ceiling,
            })
        } else {
            None
        }
    }
}

/// Why a node was turned down. It omits the node's own figure, so the scheduler can group equal reasons.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overload {
    resource: &'static str,
    ceiling: Fraction,
}

impl fmt::Display for Overload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "trimtab expects {} use above {:.0}%",
            self.resource,
            100.0 * self.ceiling.0
        )
    }
}
