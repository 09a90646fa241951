//! Watches of the objects that only the gate and the fit check need.

use std::fmt::Debug;
use std::hash::Hash;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;

use kube::{Api, Resource};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use crate::cluster::{Catalog, ObjectName, WorkloadKey};
use crate::live::convert::catalog as compact;
use crate::live::watch::{Awaited, Watches};

pub fn watch(watches: &mut Watches) {
    let key = |kind: &str, name| WorkloadKey {
        kind: kind.into(),
        name,
    };
    follow(watches, "poddisruptionbudgets", |catalog, name, budget| {
        let mut in_namespace = catalog.budgets.remove(name.namespace()).unwrap_or_default();
        set(
            &mut in_namespace,
            name.name().into(),
            budget.and_then(compact::budget),
        );
        set(
            &mut catalog.budgets,
            name.namespace().into(),
            Some(in_namespace).filter(|budgets| !budgets.is_empty()),
        );
    });
    follow(watches, "persistentvolumeclaims", |catalog, name, claim| {
        set(&mut catalog.claims, name, claim.and_then(compact::claim))
    });
    follow(watches, "persistentvolumes", |catalog, name, volume| {
        set(
            &mut catalog.volumes,
            name.name().into(),
            volume.map(compact::reach),
        )
    });
    follow::<Deployment>(watches, "deployments", move |catalog, name, deployment| {
        set(
            &mut catalog.progress,
            key("Deployment", name),
            deployment.and_then(compact::deployment_progress),
        );
    });
    follow::<StatefulSet>(watches, "statefulsets", move |catalog, name, stateful| {
        set(
            &mut catalog.progress,
            key("StatefulSet", name),
            stateful.and_then(compact::stateful_set_progress),
        );
    });
    follow::<ReplicaSet>(watches, "replicasets", move |catalog, name, replicas| {
        set(
            &mut catalog.progress,
            key("ReplicaSet", name),
            replicas.and_then(compact::replica_set_progress),
        );
    });
    let mut targets = FxHashMap::default();
    follow::<HorizontalPodAutoscaler>(
        watches,
        "horizontalpodautoscalers",
        move |catalog, name, autoscaler| {
            if let Some(former) = targets.remove(&name) {
                catalog.scalings.remove(&former);
            }
            if let Some((target, at)) = autoscaler.and_then(compact::last_scaling) {
                targets.insert(name, target.clone());
                catalog.scalings.insert(target, at);
            }
        },
    );
}

fn follow<K>(
    watches: &mut Watches,
    what: &'static str,
    mut apply: impl FnMut(&mut Catalog, ObjectName, Option<&K>) + Send + 'static,
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watches.follow(
        what,
        Api::all(watches.client.clone()),
        "",
        Awaited::UntilTried,
        move |state, change| {
            apply(
                &mut state.cluster().catalog,
                change.name,
                change.object.as_ref(),
            );
            Ok(())
        },
    );
}

fn set<K: Eq + Hash, V>(map: &mut FxHashMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
