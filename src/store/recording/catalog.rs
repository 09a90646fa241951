//! The namespaces, PDBs, PVCs, volumes and workloads that a recording stores.

use serde::{Deserialize, Serialize};

use super::wire;
use crate::cluster::{
    Catalog, Labels, Name, NodeTerm, ObjectName, Pdb, Pvc, RolloutStatus, Selector, WorkloadKey,
};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CatalogEntry {
    Namespace {
        name: Name,
        #[serde(with = "wire::labels")]
        labels: Labels,
    },
    #[serde(rename = "budget")]
    Pdb {
        name: ObjectName,
        pods: Selector,
        disruptions_allowed: u32,
        forbids_all: bool,
    },
    #[serde(rename = "claim")]
    Pvc {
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

impl CatalogEntry {
    pub fn all_in(catalog: &Catalog) -> Vec<Self> {
        let namespaces = catalog
            .namespaces
            .iter()
            .map(|(name, labels)| Self::Namespace {
                name: name.clone(),
                labels: labels.clone(),
            });
        let pdbs = catalog.pdbs.iter().flat_map(|(namespace, pdbs)| {
            pdbs.iter().map(|(name, pdb)| Self::Pdb {
                name: ObjectName::new(namespace, name),
                pods: pdb.pods.clone(),
                disruptions_allowed: pdb.disruptions_allowed,
                forbids_all: pdb.forbids_all,
            })
        });
        let pvcs = catalog.pvcs.iter().map(|(name, pvc)| Self::Pvc {
            name: name.clone(),
            volume: pvc.volume.clone(),
            exclusive: pvc.exclusive,
        });
        let volumes = catalog.volumes.iter().map(|(name, nodes)| Self::Volume {
            name: name.clone(),
            nodes: nodes.clone(),
        });
        let workloads = catalog
            .rollouts
            .iter()
            .map(|(key, rollout)| Self::Workload {
                kind: key.kind.clone(),
                name: key.name.clone(),
                pinned: rollout.pinned,
                may_overlap: rollout.may_overlap,
            });
        let all = namespaces.chain(pdbs).chain(pvcs).chain(volumes);
        all.chain(workloads).collect()
    }

    /// A key that identifies the object.
    pub(super) fn key(&self) -> String {
        match self {
            Self::Namespace { name, .. } => format!("namespace {name}"),
            Self::Pdb { name, .. } => format!("budget {name}"),
            Self::Pvc { name, .. } => format!("claim {name}"),
            Self::Volume { name, .. } => format!("volume {name}"),
            Self::Workload { kind, name, .. } => format!("workload {kind} {name}"),
        }
    }

    /// A replay has one catalog for all its steps, so a PDB keeps the highest `disruptions_allowed`
    /// that it ever had. Returns whether the object is new.
    pub(super) fn insert_into(self, catalog: &mut Catalog) -> bool {
        match self {
            Self::Namespace { name, labels } => catalog.namespaces.insert(name, labels).is_none(),
            Self::Pdb {
                name,
                pods,
                disruptions_allowed,
                forbids_all,
            } => {
                let pdbs = catalog.pdbs.entry(name.namespace().into()).or_default();
                let before = pdbs.get(name.name()).map_or(0, |it| it.disruptions_allowed);
                let pdb = Pdb {
                    pods,
                    disruptions_allowed: disruptions_allowed.max(before),
                    forbids_all,
                };
                pdbs.insert(name.name().into(), pdb).is_none()
            }
            Self::Pvc {
                name,
                volume,
                exclusive,
            } => catalog
                .pvcs
                .insert(name, Pvc { volume, exclusive })
                .is_none(),
            Self::Volume { name, nodes } => catalog.volumes.insert(name, nodes).is_none(),
            Self::Workload {
                kind,
                name,
                pinned,
                may_overlap,
            } => {
                let rollout = RolloutStatus {
                    settled: true,
                    pinned,
                    may_overlap,
                    ..RolloutStatus::default()
                };
                catalog
                    .rollouts
                    .insert(WorkloadKey { kind, name }, rollout)
                    .is_none()
            }
        }
    }
}
