//! Watches of the objects that only the gate and the fit check need.

use std::fmt::Debug;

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
        match budget.and_then(compact::budget) {
            Some(budget) => in_namespace.insert(name.name().into(), budget),
            None => in_namespace.remove(name.name()),
        };
        let in_namespace = Some(in_namespace).filter(|budgets| !budgets.is_empty());
        catalog.budgets.set(name.namespace().into(), in_namespace);
    });
    follow(watches, "persistentvolumeclaims", |catalog, name, claim| {
        catalog.claims.set(name, claim.and_then(compact::claim))
    });
    follow(watches, "persistentvolumes", |catalog, name, volume| {
        catalog
            .volumes
            .set(name.name().into(), volume.map(compact::reach))
    });
    follow::<Deployment>(watches, "deployments", move |catalog, name, deployment| {
        let progress = deployment.and_then(compact::deployment_progress);
        catalog.progress.set(key("Deployment", name), progress);
    });
    follow::<StatefulSet>(watches, "statefulsets", move |catalog, name, stateful| {
        let progress = stateful.and_then(compact::stateful_set_progress);
        catalog.progress.set(key("StatefulSet", name), progress);
    });
    follow::<ReplicaSet>(watches, "replicasets", move |catalog, name, replicas| {
        let progress = replicas.and_then(compact::replica_set_progress);
        catalog.progress.set(key("ReplicaSet", name), progress);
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
