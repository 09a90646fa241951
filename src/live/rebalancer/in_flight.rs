//! The moves that count against the caps, and where their pods are about to be.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::Mutex;

use crate::cluster::{self, Cluster, NodeId, PodId, Uid};
use crate::live::api::names::STEERED;
use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::runtime::clock::timestamp;
use crate::live::runtime::object::uid;

/// As the leader last read or wrote them, since the watch may lag. Only the reconciler changes it.
#[derive(Clone, Default)]
pub struct InFlightMoves(Arc<Mutex<BTreeMap<Uid, Arc<PodMigration>>>>);

impl InFlightMoves {
    pub fn update(&self, migration: &PodMigration) {
        let uid = uid(&migration.metadata);
        if migration.phase().is_in_flight() {
            self.0.lock().insert(uid, Arc::new(migration.clone()));
        } else {
            self.remove(&uid);
        }
    }

    pub fn remove(&self, migration: &Uid) {
        self.0.lock().remove(migration);
    }

    pub fn contains(&self, migration: &Uid) -> bool {
        self.0.lock().contains_key(migration)
    }

    pub fn all(&self) -> Vec<Arc<PodMigration>> {
        self.0.lock().values().cloned().collect()
    }
}

/// The pod whose move the planner is asking for. It tells the planner's PodMigration from one that only
/// has its label.
#[derive(Clone, Default)]
pub struct Proposal(Arc<Mutex<Option<Uid>>>);

impl Proposal {
    pub fn set(&self, pod: Option<Uid>) {
        *self.0.lock() = pod;
    }

    pub fn is_for(&self, pod: &Uid) -> bool {
        self.0.lock().as_ref() == Some(pod)
    }
}

/// The bound pod that came in place of the moved one: the one that was steered, or else the first.
pub fn successor<'a>(
    cluster: &'a Cluster,
    migration: &PodMigration,
    plan: &Plan,
) -> Option<&'a cluster::Pod> {
    let steered = migration.annotations().get(STEERED);
    let newcomers = cluster.pods_of(&migration.workload(plan)).filter(|pod| {
        let pod = pod.spec();
        pod.created >= timestamp(plan.youngest_created.0)
            && !plan.youngest_uids.iter().any(|uid| **uid == *pod.uid.0)
            && pod.template.mobility.controller.as_ref().map(|uid| &*uid.0)
                == plan.controller_uid.as_deref()
            && !pod.terminating
    });
    newcomers.min_by_key(|pod| {
        (
            steered.is_none_or(|uid| **uid != *pod.spec().uid.0),
            pod.spec().created,
        )
    })
}

/// A moving pod whose replacement has no node yet.
pub struct Arrival {
    pub pod: PodId,
    pub source: NodeId,
    pub target: NodeId,
}

pub fn arrival(cluster: &Cluster, migration: &PodMigration) -> Option<Arrival> {
    let plan = migration
        .plan_in_flight()
        .filter(|plan| successor(cluster, migration, plan).is_none())?;
    Some(Arrival {
        pod: cluster.pod_id(&plan.pod())?,
        source: cluster.node_id(&plan.source)?,
        target: cluster.node_id(&plan.target)?,
    })
}
