//! What the API server says of a pod's siblings and its two nodes just before it is touched. A watch can stall.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::decide::rebalance::fit::{self, Fit};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::Plan;
use crate::live::index::cluster::{SharedCluster, UNFINISHED_PODS};
use crate::live::index::convert;
use crate::live::rebalancer::{pods, serving};

pub async fn objection(
    client: &Client,
    cluster: &SharedCluster,
    pod: &Pod,
    plan: &Plan,
) -> Result<Option<Refusal>> {
    let (nodes, siblings) = tokio::try_join!(
        check_nodes(client, plan),
        check_siblings(client, cluster, pod, plan)
    )?;
    Ok(nodes.or(siblings))
}

/// The scheduler's rules alone, for a frozen pod, whose load and readiness say nothing.
pub fn check_fit(cluster: &SharedCluster, plan: &Plan) -> Result<(), Refusal> {
    let cluster = cluster.snapshot();
    let pod = cluster.pod_id(&plan.pod()).ok_or(Refusal::PodGone)?;
    let target = cluster
        .node_id(&plan.target)
        .ok_or(Refusal::NodeUnavailable)?;
    let repellers = Vec::from_iter(fit::anti_affinity(&cluster));
    Fit::new(&cluster, cluster.pod(pod), plan.strategy, &repellers)?.passes_filters(target)
}

pub async fn check_nodes(client: &Client, plan: &Plan) -> Result<Option<Refusal>> {
    let nodes = Api::<Node>::all(client.clone());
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
async fn check_siblings(
    client: &Client,
    cluster: &SharedCluster,
    pod: &Pod,
    plan: &Plan,
) -> Result<Option<Refusal>> {
    if plan.strategy.recreates() {
        return Ok(None);
    }
    let workload = convert::workload(&pod.metadata);
    let shared: Vec<_> = {
        let cluster = cluster.snapshot();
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
        .fields(UNFINISHED_PODS);
    let listed = pods::list(client, workload.name.namespace(), &selection).await?;
    let siblings: Vec<_> = listed
        .into_iter()
        .filter(|other| convert::workload(&other.metadata) == workload)
        .collect();
    let is_settled = siblings.len() == plan.replicas as usize
        && serving::at_least(client, cluster, &siblings, siblings.len()).await?;
    Ok((!is_settled).then_some(Refusal::WorkloadUnsettled))
}
