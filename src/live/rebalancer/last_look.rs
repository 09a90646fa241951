//! What the API server says of a pod, its siblings and its two nodes just before it is touched. A watch can stall.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::{Leader, Rebalancer};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::convert;
use crate::live::migration::Plan;
use crate::live::state::now;

const NODE_READS_AT_ONCE: usize = 16;

impl Rebalancer {
    /// Whether at least `wanted` of the pods serve. Those of a deleted node go on saying that they
    /// are Ready for a minute or so, so a yes rests on reading their nodes afresh.
    pub(super) async fn enough_serve(&self, pods: &[Pod], wanted: usize) -> Result<bool> {
        let by_node = self.ready_by_node(pods);
        if by_node.values().sum::<usize>() < wanted {
            return Ok(false);
        }
        let nodes = &Api::<Node>::all(self.client.clone());
        let counts = stream::iter(by_node).map(|(node, count)| async move {
            anyhow::Ok(nodes.get_metadata_opt(&node).await?.map_or(0, |_| count))
        });
        let counts: Vec<_> = counts
            .buffer_unordered(NODE_READS_AT_ONCE)
            .try_collect()
            .await?;
        Ok(counts.iter().sum::<usize>() >= wanted)
    }

    /// Leaves out the nodes that the watch already knows to be gone.
    fn ready_by_node(&self, pods: &[Pod]) -> BTreeMap<String, usize> {
        let (cluster, mut counts) = (self.state.snapshot(), BTreeMap::new());
        pods.iter()
            .filter(|pod| {
                pod.metadata.deletion_timestamp.is_none() && convert::ready_at(pod).is_some()
            })
            .filter_map(|pod| pod.spec.as_ref()?.node_name.clone())
            .filter(|node| cluster.node_id(node).is_some())
            .for_each(|node| *counts.entry(node).or_default() += 1);
        counts
    }
}

impl Leader {
    pub(super) fn opt_out(&self, pod: &Pod) -> Result<Option<Refusal>> {
        let (spec, cluster) = (convert::pod(pod)?, self.app.state.cluster());
        let node = pod
            .spec
            .as_ref()
            .and_then(|spec| cluster.node_id(spec.node_name.as_ref()?));
        let by_node = node.is_some_and(|node| cluster.node(node).spec().do_not_disrupt);
        Ok((by_node || spec.is_protected(now())).then_some(Refusal::OptedOut))
    }

    pub(super) async fn last_look(&self, pod: &Pod, plan: &Plan) -> Result<Option<Refusal>> {
        let (nodes, siblings) =
            tokio::try_join!(self.unfit_nodes(plan), self.unwell_siblings(pod, plan))?;
        Ok(nodes.or(siblings))
    }

    async fn unfit_nodes(&self, plan: &Plan) -> Result<Option<Refusal>> {
        let nodes = Api::<Node>::all(self.app.client.clone());
        let (Some(source), Some(target)) =
            tokio::try_join!(nodes.get_opt(&plan.source), nodes.get_opt(&plan.target))?
        else {
            return Ok(Some(Refusal::NodeUnavailable));
        };
        let (source, target) = (convert::node(&source)?, convert::node(&target)?);
        let available = target.schedulable && !target.is_leaving() && !source.is_leaving();
        Ok(if source.do_not_disrupt {
            Some(Refusal::OptedOut)
        } else {
            (!available).then_some(Refusal::NodeUnavailable)
        })
    }

    /// Objects unless the workload has as many pods as when the plan was made, and all of them serve.
    async fn unwell_siblings(&self, pod: &Pod, plan: &Plan) -> Result<Option<Refusal>> {
        if plan.strategy == Strategy::Recreate {
            return Ok(None);
        }
        let workload = convert::workload(&pod.metadata);
        let shared: Vec<_> = {
            let cluster = self.app.state.snapshot();
            let on_all = |(key, value): &(&String, &String)| {
                cluster
                    .pods_of(&workload)
                    .all(|sibling| sibling.spec().template.labels.get(key) == Some(value))
            };
            // Without the hashes, the pods of a new revision are listed too.
            pod.labels()
                .iter()
                .filter(|(key, _)| !key.ends_with("-hash"))
                .filter(on_all)
                .map(|(key, value)| format!("{key}={value}"))
                .collect()
        };
        let selection = ListParams::default()
            .labels(&shared.join(","))
            .fields("status.phase!=Succeeded,status.phase!=Failed");
        let listed = Api::<Pod>::namespaced(self.app.client.clone(), workload.name.namespace())
            .list(&selection)
            .await?;
        let siblings: Vec<_> = listed
            .into_iter()
            .filter(|other| convert::workload(&other.metadata) == workload)
            .collect();
        let well = siblings.len() == plan.replicas as usize
            && self.app.enough_serve(&siblings, siblings.len()).await?;
        Ok((!well).then_some(Refusal::WorkloadUnsettled))
    }
}
