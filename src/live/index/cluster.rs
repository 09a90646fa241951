//! The one `Cluster` that the server shares, and the watches of nodes, pods and namespaces that fill it.

use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwapOption;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::Api;
use parking_lot::{Mutex, MutexGuard};

use super::changes::Changed;
use super::convert::{self, LeanPod};
use super::watch::{Awaited, Change, Watches};
use crate::cluster::{self, Cluster, PendingPod, PodSpec, Sample, StartStatus};
use crate::live::runtime::clock::now;
use crate::live::runtime::lean::Metadata;
use crate::live::runtime::object::text;
use crate::live::runtime::readiness::Pending;

const NODES: &str = "nodes";
const PODS: &str = "pods";
/// A field selector. A pod that finishes leaves this selection, which a watch shows as a deletion.
pub const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// That deletion does not say how the pod finished, so rejections need a watch of their own.
const FAILED_PODS: &str = "status.phase=Failed";

#[derive(Clone)]
pub struct SharedCluster {
    cluster: Arc<Mutex<Cluster>>,
    /// As the source gave it, for the recorder.
    pub latest_sample: Arc<ArcSwapOption<Sample>>,
    /// Tells that a sample has been folded in.
    pub sampled: tokio::sync::watch::Sender<()>,
    /// Held to plan, to check a move, and to fold in a sample. A sample writes to every pod, so
    /// beside a long-lived snapshot it would copy them all.
    pub long_work: Arc<tokio::sync::Mutex<()>>,
}

/// Whether nodes and pods have had their first full list.
pub fn is_synced(pending: &Pending) -> bool {
    !pending.unlisted.contains(NODES) && !pending.unlisted.contains(PODS)
}

impl SharedCluster {
    pub fn new(settings: cluster::Settings) -> Self {
        Self {
            cluster: Arc::new(Mutex::new(Cluster::new(settings))),
            latest_sample: Arc::default(),
            sampled: Default::default(),
            long_work: Arc::default(),
        }
    }

    /// Every scheduling request waits for this lock: parse before taking it, and never await under it.
    pub fn lock(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock()
    }

    /// A cheap copy, for work that takes long or that tries changes out.
    pub fn snapshot(&self) -> Cluster {
        self.lock().clone()
    }

    pub(super) fn watch(&self, watches: &mut Watches) {
        let client = watches.client;
        let cluster = self.clone();
        watches.follow(
            NODES,
            Api::all(client.clone()),
            "",
            Awaited::UntilListed,
            move |change| cluster.apply_node(change),
        );
        let cluster = self.clone();
        watches.follow(
            PODS,
            Api::all(client.clone()),
            UNFINISHED_PODS,
            Awaited::UntilListed,
            move |change| cluster.apply_pod(change),
        );
        let cluster = self.clone();
        watches.follow(
            "failed pods",
            Api::all(client.clone()),
            FAILED_PODS,
            Awaited::UntilTried,
            move |change| {
                cluster.apply_failed_pod(change);
                Ok(None)
            },
        );
        let cluster = self.clone();
        watches.follow(
            "namespaces",
            Api::all(client.clone()),
            "",
            Awaited::UntilTried,
            move |change| cluster.apply_namespace(change),
        );
    }

    fn apply_node(&self, change: Change<Node>) -> Result<Option<Changed>> {
        let name = change.name.name();
        match change.object.as_ref().map(convert::node).transpose()? {
            Some(node) => _ = self.lock().apply_node(node),
            None => self.lock().remove_node(name),
        }
        Ok(Some(Changed::Node(name.into())))
    }

    fn apply_pod(&self, change: Change<LeanPod>) -> Result<Option<Changed>> {
        let Some(pod) = change.object.map(Pod::from) else {
            let mut cluster = self.lock();
            let bound = cluster.pod_id(&change.uid).map(|id| cluster.pod(id).spec());
            let workload = bound.map(|pod| pod.template.workload.clone());
            cluster.remove_pod(&change.uid, now());
            return Ok(workload.map(Changed::Workload));
        };
        let spec = pod.spec.as_ref();
        if let Some(node) = spec.and_then(|spec| spec.node_name.as_deref()) {
            let spec = PodSpec {
                name: change.name,
                uid: change.uid,
                ..convert::pod(&pod)?
            };
            let workload = spec.template.workload.clone();
            let (uid, status) = (spec.uid.clone(), convert::start_status(&pod));
            let (mut cluster, now) = (self.lock(), now());
            let was_pending = cluster.catalog.pending.contains(&uid);
            let id = cluster.apply_pod(spec, node, now);
            if was_pending {
                cluster.follow_start(id, now);
            }
            cluster.report_start(&uid, status, now);
            return Ok(Some(Changed::Workload(workload)));
        }
        let workload = convert::workload(&pod.metadata);
        let pending = PendingPod {
            workload: workload.clone(),
            scheduler: spec.map_or("", |spec| text(&spec.scheduler_name)).into(),
        };
        self.lock().catalog.pending.insert(change.uid, pending);
        Ok(Some(Changed::Workload(workload)))
    }

    fn apply_failed_pod(&self, change: Change<LeanPod>) {
        let pod = change.object.map(Pod::from);
        if let Some(failure) = pod.as_ref().and_then(convert::rejection) {
            self.lock()
                .report_start(&change.uid, StartStatus::Failed(failure), now());
        }
    }

    fn apply_namespace(&self, change: Change<Metadata<Namespace>>) -> Result<Option<Changed>> {
        let labels = change
            .object
            .map(|namespace| convert::labels(&namespace.metadata.labels));
        self.lock()
            .catalog
            .namespaces
            .set(change.name.name().into(), labels);
        Ok(None)
    }
}
