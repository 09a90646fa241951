//! Counts the pods that really serve. Those of a deleted node go on saying that they are Ready for a
//! minute or so.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client};

use crate::cluster::Cluster;
use crate::live::index::cluster::SharedCluster;
use crate::live::index::convert;

const NODE_READS_AT_ONCE: usize = 16;

/// Whether at least `wanted` of the pods serve. A yes rests on reading their nodes from the API server.
pub async fn at_least(
    client: &Client,
    cluster: &SharedCluster,
    pods: &[Pod],
    wanted: usize,
) -> Result<bool> {
    let by_node = ready_by_node(&cluster.snapshot(), pods);
    if by_node.values().sum::<usize>() < wanted {
        return Ok(false);
    }
    let nodes = &Api::<Node>::all(client.clone());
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
fn ready_by_node(cluster: &Cluster, pods: &[Pod]) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    pods.iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none() && convert::ready_at(pod).is_some())
        .filter_map(|pod| pod.spec.as_ref()?.node_name.clone())
        .filter(|node| cluster.node_id(node).is_some())
        .for_each(|node| *counts.entry(node).or_default() += 1);
    counts
}
