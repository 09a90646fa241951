//! Watches of the objects that only the gate and the fit check need.

use std::fmt::Debug;

use kube::{Api, Resource};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use super::changes::Changed;
use super::cluster::SharedCluster;
use super::convert::catalog as compact;
use super::watch::{Awaited, Watches};
use crate::cluster::{Catalog, ObjectName, Pdb, RolloutStatus, WorkloadKey};

pub(super) fn watch(watches: &mut Watches, cluster: &SharedCluster) {
    let mut watches = CatalogWatches { watches, cluster };
    watches.follow("poddisruptionbudgets", compact::pdb, apply_pdb);
    watches.follow(
        "persistentvolumeclaims",
        compact::pvc,
        |catalog, name, pvc| {
            catalog.pvcs.set(name, pvc);
            None
        },
    );
    watches.follow(
        "persistentvolumes",
        |volume| Some(compact::reach(volume)),
        |catalog, name, nodes| {
            catalog.volumes.set(name.name().into(), nodes);
            None
        },
    );
    watches.follow_rollouts("deployments", compact::deployment_rollout);
    watches.follow_rollouts("statefulsets", compact::stateful_set_rollout);
    watches.follow_rollouts("replicasets", compact::replica_set_rollout);
    let mut targets = FxHashMap::default();
    watches.follow(
        "horizontalpodautoscalers",
        compact::last_scaling,
        move |catalog, name, scaling| {
            if let Some(former) = targets.remove(&name) {
                catalog.scalings.remove(&former);
            }
            if let Some((target, at)) = scaling {
                targets.insert(name, target.clone());
                catalog.scalings.insert(target, at);
            }
            None
        },
    );
}

fn apply_pdb(catalog: &mut Catalog, name: ObjectName, pdb: Option<Pdb>) -> Option<Changed> {
    let namespace = name.namespace();
    let mut in_namespace = catalog.pdbs.remove(namespace).unwrap_or_default();
    match pdb {
        Some(pdb) => in_namespace.insert(name.name().into(), pdb),
        None => in_namespace.remove(name.name()),
    };
    if !in_namespace.is_empty() {
        catalog.pdbs.insert(namespace.into(), in_namespace);
    }
    Some(Changed::Pdb {
        namespace: namespace.into(),
    })
}

struct CatalogWatches<'a, 'w> {
    watches: &'a mut Watches<'w>,
    cluster: &'a SharedCluster,
}

impl CatalogWatches<'_, '_> {
    fn follow_rollouts<K>(&mut self, what: &'static str, read: fn(&K) -> Option<RolloutStatus>)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        self.follow(what, read, |catalog, name, rollout| {
            let kind = K::kind(&()).into();
            let workload = WorkloadKey { kind, name };
            catalog.rollouts.set(workload.clone(), rollout);
            Some(Changed::Workload(workload))
        });
    }

    /// Only `apply` runs under the cluster's lock. It gets `None` for an object that is gone.
    fn follow<K, T: 'static>(
        &mut self,
        what: &'static str,
        read: fn(&K) -> Option<T>,
        mut apply: impl FnMut(&mut Catalog, ObjectName, Option<T>) -> Option<Changed> + Send + 'static,
    ) where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let api = Api::all(self.watches.client.clone());
        let cluster = self.cluster.clone();
        self.watches
            .follow(what, api, "", Awaited::UntilTried, move |change| {
                let compact = change.object.as_ref().and_then(read);
                Ok(apply(&mut cluster.lock().catalog, change.name, compact))
            });
    }
}
