//! What a recording keeps of the objects around pods.

use serde::{Deserialize, Serialize};

use super::wire;
use crate::cluster::{
    Budget, Catalog, Claim, Labels, Name, NodeTerm, ObjectName, Progress, Selector, WorkloadKey,
};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Fact {
    Namespace {
        name: Name,
        #[serde(with = "wire::labels")]
        labels: Labels,
    },
    Budget {
        name: ObjectName,
        pods: Selector,
        disruptions_allowed: u32,
        forbids_all: bool,
    },
    Claim {
        name: ObjectName,
        volume: Name,
        exclusive: bool,
    },
    Volume {
        name: Name,
        nodes: Option<Vec<NodeTerm>>,
    },
    Workload {
        kind: Name,
        name: ObjectName,
        pinned: bool,
        may_overlap: bool,
    },
}

impl Fact {
    pub fn all_in(catalog: &Catalog) -> Vec<Self> {
        let namespaces = catalog
            .namespaces
            .iter()
            .map(|(name, labels)| Self::Namespace {
                name: name.clone(),
                labels: labels.clone(),
            });
        let budgets = catalog.budgets.iter().flat_map(|(namespace, budgets)| {
            budgets.iter().map(|(name, budget)| Self::Budget {
                name: ObjectName::new(namespace, name),
                pods: budget.pods.clone(),
                disruptions_allowed: budget.disruptions_allowed,
                forbids_all: budget.forbids_all,
            })
        });
        let claims = catalog.claims.iter().map(|(name, claim)| Self::Claim {
            name: name.clone(),
            volume: claim.volume.clone(),
            exclusive: claim.exclusive,
        });
        let volumes = catalog.volumes.iter().map(|(name, nodes)| Self::Volume {
            name: name.clone(),
            nodes: nodes.clone(),
        });
        let workloads = catalog
            .progress
            .iter()
            .map(|(key, progress)| Self::Workload {
                kind: key.kind.clone(),
                name: key.name.clone(),
                pinned: progress.pinned,
                may_overlap: progress.may_overlap,
            });
        let all = namespaces.chain(budgets).chain(claims).chain(volumes);
        all.chain(workloads).collect()
    }

    /// The object that it is about.
    pub(super) fn subject(&self) -> String {
        match self {
            Self::Namespace { name, .. } => format!("namespace {name}"),
            Self::Budget { name, .. } => format!("budget {name}"),
            Self::Claim { name, .. } => format!("claim {name}"),
            Self::Volume { name, .. } => format!("volume {name}"),
            Self::Workload { kind, name, .. } => format!("workload {kind} {name}"),
        }
    }

    /// A replay has one catalog for all its steps. A budget that was used up for a while keeps the
    /// most that it ever allowed.
    pub(super) fn enter_in(self, catalog: &mut Catalog) {
        match self {
            Self::Namespace { name, labels } => _ = catalog.namespaces.insert(name, labels),
            Self::Budget {
                name,
                pods,
                disruptions_allowed,
                forbids_all,
            } => {
                let budgets = catalog.budgets.entry(name.namespace().into()).or_default();
                let before = budgets
                    .get(name.name())
                    .map_or(0, |it| it.disruptions_allowed);
                let budget = Budget {
                    pods,
                    disruptions_allowed: disruptions_allowed.max(before),
                    forbids_all,
                };
                budgets.insert(name.name().into(), budget);
            }
            Self::Claim {
                name,
                volume,
                exclusive,
            } => _ = catalog.claims.insert(name, Claim { volume, exclusive }),
            Self::Volume { name, nodes } => _ = catalog.volumes.insert(name, nodes),
            Self::Workload {
                kind,
                name,
                pinned,
                may_overlap,
            } => {
                let progress = Progress {
                    settled: true,
                    pinned,
                    may_overlap,
                };
                catalog
                    .progress
                    .insert(WorkloadKey { kind, name }, progress);
            }
        }
    }
}
