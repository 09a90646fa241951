//! Which pods a scale-in removes: those on the hottest nodes, by their deletion cost.

use anyhow::Result;
use kube::api::{ObjectMeta, Patch, PatchParams};
use serde_json::json;

use super::case::Case;
use super::target::Target;
use crate::cluster::{Cluster, Timestamp};
use crate::decide::scale::Decision;
use crate::live::runtime::clock::now;
use crate::live::runtime::object;
use crate::live::runtime::object::text;

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// Below the default of 0, and odd enough to be told from a cost that someone else has set.
const LEAVE_FIRST: &str = "-7146";
/// A node is hot when its CPU use is this far above the cluster's.
const HOT_ABOVE_MEAN: f32 = 0.1;

/// A pod whose cost is to be set, or taken off because its node has cooled.
pub struct Change {
    name: String,
    uid: Option<String>,
    cost: Option<&'static str>,
}

impl Case<'_, '_> {
    /// The costs to change before acting on a decision. Only a scale-in has any.
    pub fn departures(&self, cluster: &Cluster, decision: Decision) -> Vec<Change> {
        match self.target.replicas.checked_sub(decision.replicas) {
            Some(leaving @ 1..) if self.writes => {
                choose(cluster, &self.target.pods, leaving as usize, now())
            }
            _ => Vec::new(),
        }
    }
}

fn cost(pod: &ObjectMeta) -> Option<&str> {
    Some(pod.annotations.as_ref()?.get(COST)?)
}

/// Leaves alone a service whose owner sets costs.
fn choose(cluster: &Cluster, pods: &[ObjectMeta], leaving: usize, now: Timestamp) -> Vec<Change> {
    if pods.iter().filter_map(cost).any(|cost| cost != LEAVE_FIRST) {
        return Vec::new();
    }
    let heat = |pod: &ObjectMeta| {
        let node = cluster.node(cluster.pod(cluster.pod_id(&object::uid(pod))?).node());
        let above_mean = node.load().latest / node.capacity().cpu - cluster.totals().utilization();
        (cluster.is_measured(node, now) && above_mean > HOT_ABOVE_MEAN).then_some(above_mean)
    };
    let mut ranked: Vec<_> = pods.iter().map(|pod| (heat(pod), pod)).collect();
    ranked.sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)));
    let change = |(rank, (heat, pod)): (usize, (Option<f32>, &ObjectMeta))| {
        let wanted = (rank < leaving && heat.is_some()).then_some(LEAVE_FIRST);
        (wanted != cost(pod)).then(|| Change {
            name: text(&pod.name).to_owned(),
            uid: pod.uid.clone(),
            cost: wanted,
        })
    };
    ranked.into_iter().enumerate().filter_map(change).collect()
}

impl Change {
    pub async fn apply(&self, target: &Target) -> Result<()> {
        let patch = json!({"metadata": {"uid": self.uid, "annotations": {COST: self.cost}}});
        target
            .pods_api
            .patch_metadata(&self.name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixture::{Fixture, pod, template};

    #[test]
    fn pods_on_hot_nodes_leave_first_unless_their_owner_sets_costs() {
        let nodes = [("cool", 1.0), ("hot", 7.0), ("hottest", 9.0), ("idle", 0.0)];
        let mut world = Fixture::measured(&nodes);
        let names = ["on-cool", "on-hot", "on-hottest"];
        for (name, (node, _)) in names.into_iter().zip(nodes) {
            world.run(pod(name, &template("web", 100)), node);
        }
        let changes = |leaving, cost_on_cool: Option<&str>| {
            let mut pods = names.map(|name| ObjectMeta {
                name: Some(name.into()),
                uid: Some(name.into()),
                ..ObjectMeta::default()
            });
            pods[0].annotations = cost_on_cool.map(|cost| [(COST.into(), cost.into())].into());
            let changes = choose(&world.cluster, &pods, leaving, world.now);
            Vec::from_iter(changes.into_iter().map(|it| (it.name, it.cost)))
        };
        let marked = |name: &str| (name.to_owned(), Some(LEAVE_FIRST));
        assert_eq!(changes(3, None), ["on-hottest", "on-hot"].map(marked));
        assert_eq!(
            changes(1, Some(LEAVE_FIRST)),
            [marked("on-hottest"), ("on-cool".to_owned(), None)]
        );
        assert!(changes(1, Some("5")).is_empty());
    }
}
