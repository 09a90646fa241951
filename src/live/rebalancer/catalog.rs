//! Watches of the objects that only the gate and the fit check need.

use std::fmt::Debug;

use kube::{Api, Resource};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use crate::cluster::{Catalog, ObjectName, Progress, WorkloadKey};
use crate::live::convert::catalog as compact;
use crate::live::watch::{Awaited, Watches};

pub fn watch(watches: &mut Watches) {
    follow(
        watches,
        "poddisruptionbudgets",
        compact::budget,
        |catalog, name, budget| {
            let mut in_namespace = catalog.budgets.remove(name.namespace()).unwrap_or_default();
            match budget {
                Some(budget) => in_namespace.insert(name.name().into(), budget),
                None => in_namespace.remove(name.name()),
            };
            let in_namespace = Some(in_namespace).filter(|budgets| !budgets.is_empty());
            catalog.budgets.set(name.namespace().into(), in_namespace);
        },
    );
    follow(
        watches,
        "persistentvolumeclaims",
        compact::claim,
        |catalog, name, claim| catalog.claims.set(name, claim),
    );
    follow(
        watches,
        "persistentvolumes",
        |volume| Some(compact::reach(volume)),
        |catalog, name, reach| catalog.volumes.set(name.name().into(), reach),
    );
    follow_progress(watches, "deployments", compact::deployment_progress);
    follow_progress(watches, "statefulsets", compact::stateful_set_progress);
    follow_progress(watches, "replicasets", compact::replica_set_progress);
    let mut targets = FxHashMap::default();
    follow(
        watches,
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
        },
    );
}

fn follow_progress<K>(watches: &mut Watches, what: &'static str, read: fn(&K) -> Option<Progress>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    follow(watches, what, read, |catalog, name, progress| {
        let kind = K::kind(&()).into();
        catalog.progress.set(WorkloadKey { kind, name }, progress);
    });
}

/// Only `apply` runs under the cluster's lock. It gets `None` for an object that is gone.
fn follow<K, T: 'static>(
    watches: &mut Watches,
    what: &'static str,
    read: fn(&K) -> Option<T>,
    mut apply: impl FnMut(&mut Catalog, ObjectName, Option<T>) + Send + 'static,
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watches.follow(
        what,
        Api::all(watches.client.clone()),
        "",
        Awaited::UntilTried,
        move |state, change| {
            let facts = change.object.as_ref().and_then(read);
            apply(&mut state.cluster().catalog, change.name, facts);
            Ok(())
        },
    );
}
