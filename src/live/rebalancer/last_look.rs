//! What the API server says of a pod, its siblings and its two nodes just before it is touched. A watch can stall.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::{Leader, Rebalancer};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::convert;
use crate::live::migration::Plan;
use crate::live::state::now;

impl Rebalancer {
    /// The pods of a deleted node go on saying that they are Ready for a minute or so.
    pub(super) fn serves(&self, pod: &Pod) -> bool {
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        pod.metadata.deletion_timestamp.is_none()
            && convert::ready_at(pod).is_some()
            && node.is_some_and(|node| self.state.cluster().node_id(node).is_some())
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
            let cluster = self.app.state.cluster();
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
            .iter()
            .filter(|other| convert::workload(&other.metadata) == workload)
            .collect();
        let well = siblings.len() == plan.replicas as usize
            && siblings.iter().all(|sibling| self.app.serves(sibling));
        Ok((!well).then_some(Refusal::WorkloadUnsettled))
    }
}
