//! Which pods a scale-in removes: those on the hottest nodes, by their deletion cost.

use anyhow::Result;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::target::Target;
use crate::cluster::{Cluster, Timestamp};
use crate::live::convert;

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Below the default of 0, and odd enough to be told from a cost that someone else has set.
const LEAVE_FIRST: &str = "-7146";
/// A node is hot when its CPU use is this far above the cluster's.
const HOT_ABOVE_MEAN: f32 = 0.1;

/// A pod whose cost is to be set, or taken off because its node has cooled.
pub struct Change<'a> {
    pod: &'a ObjectMeta,
    cost: Option<&'static str>,
}

/// Leaves alone a service whose owner sets costs.
pub fn choose<'a>(
    cluster: &Cluster,
    pods: &'a [ObjectMeta],
    leaving: usize,
    now: Timestamp,
) -> Vec<Change<'a>> {
    let cost = |pod: &'a ObjectMeta| Some(pod.annotations.as_ref()?.get(COST)?.as_str());
    if pods.iter().filter_map(cost).any(|cost| cost != LEAVE_FIRST) {
        return Vec::new();
    }
    let heat = |pod: &ObjectMeta| {
        let node = cluster.node(cluster.pod(cluster.pod_id(&convert::uid(pod))?).node());
        let above_mean = node.load().latest / node.capacity().cpu - cluster.totals().utilization();
        (cluster.is_measured(node, now) && above_mean > HOT_ABOVE_MEAN).then_some(above_mean)
    };
    let mut ranked: Vec<_> = pods.iter().map(|pod| (heat(pod), pod)).collect();
    ranked.sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)));
    let change = |(rank, (heat, pod)): (usize, (Option<f32>, &'a ObjectMeta))| {
        let wanted = (rank < leaving && heat.is_some()).then_some(LEAVE_FIRST);
        (wanted != cost(pod)).then_some(Change { pod, cost: wanted })
    };
    ranked.into_iter().enumerate().filter_map(change).collect()
}

impl Change<'_> {
    pub async fn apply(&self, target: &Target) -> Result<()> {
        let patch = json!({"metadata": {"uid": self.pod.uid, "annotations": {COST: self.cost}}});
        let name = convert::text(&self.pod.name);
        target
            .pods_api
            .patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }
}
