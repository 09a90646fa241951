//! Usage from node-exporter and cAdvisor series in Prometheus, now and for the past day.

use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::Settings;
use super::clock_skew::checked_reading;
use super::queries::{Queries, QueryRunner};
use super::series::{UsageAt, UsageSeries, node_of, pods_by_hash};
use crate::cluster::{NodeId, Reading, Sample};
use crate::live::index::Index;
use crate::live::runtime::clock::now;
use crate::live::sources::pager::Pager;
use crate::live::sources::prometheus::{NodeFinder, Prometheus, When, from_seconds};

const BACKFILL_STEP: Duration = Duration::from_secs(300);
/// A workload's usage profile looks no further back than this.
const MAX_BACKFILL: Duration = Duration::from_secs(48 * 3600);
/// Until the backfill ends, pods are placed without metrics.
const BACKFILL_DEADLINE: Duration = Duration::from_secs(120);

pub struct Poller<'a> {
    settings: &'a Settings,
    backfill_due: bool,
}

impl<'a> Poller<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            backfill_due: !settings.backfill.is_zero(),
        }
    }

    /// Histories only grow forwards, so the backfill comes before the first live sample. It is
    /// costly and gets one attempt, which waits until Prometheus answers at all.
    pub async fn poll(&mut self, prometheus: &Prometheus, index: &Index) -> Result<Sample> {
        if self.backfill_due {
            prometheus.clock().await?;
            self.backfill_due = false;
            let backfilled = backfill(prometheus, self.settings, index).await;
            index.polls.note("backfill", backfilled);
        }
        sample(prometheus, &self.settings.queries, index).await
    }
}

async fn sample(prometheus: &Prometheus, queries: &Queries, index: &Index) -> Result<Sample> {
    let at = prometheus.clock().await?;
    let nodes = NodeFinder::new(&index.cluster.snapshot());
    let runner = QueryRunner::parallel(prometheus, queries);
    let series = UsageSeries::poll(&runner, &index.polls, &nodes, When::At(at)).await?;
    let current = series.by_time().next().unwrap_or_default();
    drop(series);

    // Prometheus goes on returning a series' last value for five minutes, dated as of the query.
    let mut sampled_at = FxHashMap::default();
    for series in runner.node_sample_times(When::At(at)).await? {
        if let Some((node, seconds)) = node_of(&series, &nodes).zip(series.amount()) {
            sampled_at.entry(node).or_insert(from_seconds(seconds));
        }
    }
    let arrived = now();
    let reading = |node: NodeId, usage| {
        checked_reading(sampled_at.get(&node).copied().unwrap_or(at), usage, arrived)
    };

    let cluster = index.cluster.snapshot();
    let ids = pods_by_hash(&cluster);
    let pods = current.pods.into_iter().filter_map(|(name, node, usage)| {
        let id = *ids.get(&name)?;
        let bound_to = cluster.pod(id).node();
        // A StatefulSet's pod may have left a series behind on another node.
        node.is_none_or(|node| node == bound_to)
            .then(|| (id, reading(bound_to, usage)))
    });
    Ok(Sample {
        pods: pods.collect(),
        nodes: current
            .nodes
            .into_iter()
            .map(|(node, usage)| (node, reading(node, usage)))
            .collect(),
    })
}

async fn backfill(prometheus: &Prometheus, settings: &Settings, index: &Index) -> Result<()> {
    let nodes = NodeFinder::new(&index.cluster.snapshot());
    // The last step is left to the live samples, whose times lie a little in the past.
    let end = now().aligned_to(BACKFILL_STEP);
    let last = end - BACKFILL_STEP;
    let first = (end - settings.backfill.min(MAX_BACKFILL)).aligned_to(BACKFILL_STEP);
    let mut pager = Pager::fixed(first, last, BACKFILL_STEP);
    let runner = QueryRunner::parallel(prometheus, &settings.queries);
    let fetch = |when| UsageSeries::poll(&runner, &index.polls, &nodes, when);
    let pages = async {
        while let Some((series, _)) = pager.next(fetch).await? {
            for past in series.by_time() {
                let at = past.at;
                super::observe(index, &past_sample(past, index), at);
                // A page of a large cluster takes seconds, and probes and the Lease cannot wait so long.
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    };
    tokio::time::timeout(BACKFILL_DEADLINE, pages)
        .await
        .context("took too long; shorten usage.backfill")?
}

/// Subtracts pods that have since left a node from its past usage, as the live path does when one leaves.
fn past_sample(mut past: UsageAt, index: &Index) -> Sample {
    let cluster = index.cluster.snapshot();
    let (at, ids) = (past.at, pods_by_hash(&cluster));
    let mut pods = Vec::new();
    for (name, node, usage) in past.pods {
        let still_here = ids.get(&name).copied().filter(|&id| {
            let pod = cluster.pod(id);
            node.is_none_or(|node| node == pod.node())
                && pod.spec().started.is_some_and(|started| started <= at)
        });
        match (still_here, node.and_then(|node| past.nodes.get_mut(&node))) {
            (Some(id), _) => pods.push((id, Reading { at, usage })),
            (None, Some(total)) if total.cpu >= 0.0 && usage.cpu >= 0.0 => {
                *total = total.saturating_sub(usage)
            }
            (None, _) => {}
        }
    }
    Sample {
        pods,
        nodes: past
            .nodes
            .into_iter()
            .map(|(node, usage)| (node, Reading { at, usage }))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use axum::http::{StatusCode, Uri};
    use serde_json::{from_value, json};

    use super::*;
    use crate::cluster::fixture;

    #[tokio::test]
    async fn a_restarted_server_knows_a_pods_hourly_spike_from_the_backfill() -> Result<()> {
        crate::live::runtime::tls::install_crypto();
        let answer = async |form: String| {
            let form: FxHashMap<_, _> = url::form_urlencoded::parse(form.as_bytes()).collect();
            let [start, end] = ["start", "end"].map(|key| form[key].parse::<i64>().unwrap());
            let point = |at| json!([at, if at % 3600 == 1500 { "4" } else { "1" }]);
            let values = Vec::from_iter((start..=end).step_by(300).map(point));
            let metric = json!({"node": "a", "namespace": "ns", "pod": "web"});
            json!({"data": {"result": [{"metric": metric, "values": values}]}}).to_string()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

        let index = Index::default();
        let node = index.cluster.lock().apply_node(fixture::node("a"));
        let web = fixture::pod("web", &fixture::template("web", 100));
        (index.cluster.lock()).apply_pod(web, "a", Default::default());
        let prometheus = Prometheus::new(&from_value(json!({"url": url}))?)?;
        backfill(&prometheus, &Settings::default(), &index).await?;
        let hour = index.cluster.lock().node(node).load().forecast.hour();
        assert!(hour[4] > hour[8] + 2.5, "{hour:?}");
        Ok(())
    }

    #[tokio::test]
    async fn the_backfill_waits_for_prometheus_and_runs_once_whichever_query_fails() -> Result<()> {
        crate::live::runtime::tls::install_crypto();
        for key in ["nodeSampleTime", "nodeCpu"] {
            let [requests, backfills] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
            let counted = backfills.clone();
            let answer = async move |uri: Uri, form: String| {
                if requests.fetch_add(1, Relaxed) == 0 {
                    return (StatusCode::SERVICE_UNAVAILABLE, "starting");
                }
                if uri.path().ends_with("query_range") && form.contains("counted") {
                    counted.fetch_add(1, Relaxed);
                }
                if form.contains("broken") {
                    return (StatusCode::BAD_REQUEST, r#"{"error": "parse error"}"#);
                }
                (
                    StatusCode::OK,
                    r#"{"data": {"result": [{"metric": {}, "value": [1, "1"]}]}}"#,
                )
            };
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            let url = format!("http://{}", listener.local_addr()?);
            tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

            let prometheus = Prometheus::new(&from_value(json!({"url": url}))?)?;
            let mut queries = json!({"nodeCpu": "counted"});
            queries[key] = json!("counted broken");
            // An hour is a single page.
            let settings = from_value(json!({"backfill": "1h", "queries": queries}))?;
            let (mut poller, index) = (Poller::new(&settings), Index::default());
            for expected in [0, 1, 1, 1] {
                assert!(poller.poll(&prometheus, &index).await.is_err());
                assert_eq!(backfills.load(Relaxed), expected, "{key}");
            }
        }
        Ok(())
    }
}
