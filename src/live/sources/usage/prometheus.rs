//! Usage from node-exporter and cAdvisor series in Prometheus, now and for the past day.

use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::Settings;
use super::page::{Moment, Page, node_of};
use super::stamp::stamped;
use crate::cluster::{NodeId, Reading, Sample};
use crate::live::index::Index;
use crate::live::runtime::clock::now;
use crate::live::sources::prometheus::{NodeFinder, Prometheus, When, from_seconds};

const BACKFILL_STEP: Duration = Duration::from_secs(300);
/// Steps a request. This keeps a large cluster far below Prometheus's limit on samples in a query.
const BACKFILL_PAGE: u32 = 12;
/// A profile looks no further back.
const MAX_BACKFILL: Duration = Duration::from_secs(48 * 3600);
/// Until the backfill ends, pods are placed without metrics.
const BACKFILL_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Queries {
    pub node_cpu: String,
    pub node_memory: String,
    node_sample_time: String,
    pub pod_cpu: String,
    pub pod_memory: String,
}

impl Default for Queries {
    fn default() -> Self {
        Self {
            node_cpu: r#"clamp_min(count by (instance) (node_cpu_seconds_total{mode="idle"}) - sum by (instance) (irate(node_cpu_seconds_total{mode=~"idle|iowait"}[5m])), 0)"#.into(),
            node_memory: "max by (instance) (node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes)".into(),
            node_sample_time: "max by (instance) (timestamp(node_memory_MemAvailable_bytes))".into(),
            // cAdvisor repeats a pod's use with an empty container, and a kubelet may be scraped twice.
            pod_cpu: r#"sum by (namespace, pod, node) (max by (namespace, pod, node, container) (irate(container_cpu_usage_seconds_total{container!="", container!="POD"}[5m])))"#.into(),
            pod_memory: r#"sum by (namespace, pod, node) (max by (namespace, pod, node, container) (container_memory_working_set_bytes{container!="", container!="POD"}))"#.into(),
        }
    }
}

pub async fn sample(prometheus: &Prometheus, queries: &Queries, index: &Index) -> Result<Sample> {
    let at = prometheus.clock().await?;
    let nodes = NodeFinder::new(&index.cluster.snapshot());
    let page = Page::query(prometheus, queries, index, &nodes, When::At(at)).await?;
    let moment = page.moments().next().unwrap_or_default();

    // Prometheus goes on returning a series' last value for five minutes, dated as of the query.
    let mut sampled_at = FxHashMap::default();
    if !queries.node_sample_time.is_empty() {
        let series = prometheus
            .query(&queries.node_sample_time, When::At(at))
            .await
            .context("usage.queries.nodeSampleTime")?;
        sampled_at.extend(
            series.iter().filter_map(|series| {
                Some((node_of(series, &nodes)?, from_seconds(series.amount()?)))
            }),
        );
    }
    let arrived = now();
    let reading =
        |node: NodeId, usage| stamped(sampled_at.get(&node).copied().unwrap_or(at), usage, arrived);

    let cluster = index.cluster.snapshot();
    let pods = moment.pods.into_iter().filter_map(|(name, node, usage)| {
        let id = cluster.pod_named(name)?;
        let here = cluster.pod(id).node();
        // A StatefulSet's pod may have left a series behind on another node.
        node.is_none_or(|node| node == here)
            .then(|| (id, reading(here, usage)))
    });
    Ok(Sample {
        pods: pods.collect(),
        nodes: moment
            .nodes
            .into_iter()
            .map(|(node, usage)| (node, reading(node, usage)))
            .collect(),
    })
}

pub async fn backfill(prometheus: &Prometheus, settings: &Settings, index: &Index) -> Result<()> {
    let nodes = NodeFinder::new(&index.cluster.snapshot());
    // The last step is left to the live samples, whose times lie a little in the past.
    let last = now() - BACKFILL_STEP;
    let pages = async {
        let mut start = now() - settings.backfill.min(MAX_BACKFILL);
        while start <= last {
            let end = last.min(start + BACKFILL_STEP * (BACKFILL_PAGE - 1));
            let when = When::Range {
                start,
                end,
                step: BACKFILL_STEP,
            };
            let page = Page::query(prometheus, &settings.queries, index, &nodes, when).await?;
            for moment in page.moments() {
                let at = moment.at;
                super::observe(index, &past_sample(moment, index), at);
                // A page of a large cluster takes seconds, which probes and the lease cannot wait.
                tokio::task::yield_now().await;
            }
            start = end + BACKFILL_STEP;
        }
        Ok(())
    };
    tokio::time::timeout(BACKFILL_DEADLINE, pages)
        .await
        .context("took too long; shorten usage.backfill")?
}

/// Pods that have left since are taken out of their node's past, as they would have been live.
fn past_sample(mut moment: Moment, index: &Index) -> Sample {
    let (cluster, at) = (index.cluster.snapshot(), moment.at);
    let mut pods = Vec::new();
    for (name, node, usage) in moment.pods {
        let still_here = cluster.pod_named(name).filter(|&id| {
            let pod = cluster.pod(id);
            node.is_none_or(|node| node == pod.node())
                && pod.spec().started.is_some_and(|started| started <= at)
        });
        match (
            still_here,
            node.and_then(|node| moment.nodes.get_mut(&node)),
        ) {
            (Some(id), _) => pods.push((id, Reading { at, usage })),
            (None, Some(total)) if total.cpu >= 0.0 && usage.cpu >= 0.0 => {
                *total = total.saturating_sub(usage)
            }
            (None, _) => {}
        }
    }
    Sample {
        pods,
        nodes: moment
            .nodes
            .into_iter()
            .map(|(node, usage)| (node, Reading { at, usage }))
            .collect(),
    }
}
