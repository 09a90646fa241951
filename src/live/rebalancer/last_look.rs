//! What the API server says of a pod and its siblings just before it is touched. A watch can stall.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::Leader;
use crate::cluster::PodSpec;
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::convert;
use crate::live::migration::Plan;
use crate::live::state::now;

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

    /// Objects unless the workload has as many pods as when the plan was made, and all of them serve.
    pub(super) async fn unwell_siblings(&self, pod: &Pod, plan: &Plan) -> Result<Option<Refusal>> {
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
        let siblings = listed
            .iter()
            .filter(|other| convert::workload(&other.metadata) == workload)
            .map(convert::pod)
            .collect::<Result<Vec<_>>>()?;
        let well =
            siblings.len() == plan.replicas as usize && siblings.iter().all(PodSpec::is_serving);
        Ok((!well).then_some(Refusal::WorkloadUnsettled))
    }
}
