//! Pulls a past period from Prometheus, page by page.

use std::time::Duration;

use anyhow::{Context, Result};
use tracing::debug;

use super::inventory::Inventory;
use super::objects::Objects;
use super::page::Page;
use crate::cluster::Timestamp;
use crate::live::runtime::clock::now;
use crate::live::sources::prometheus::{Prometheus, When};
use crate::live::sources::usage::prometheus::Queries;
use crate::store::recording::{Frame, Writer};

const FIRST_PAGE: u32 = 12;
/// Prometheus refuses more than 11,000 points of a series.
const MAX_PAGE: u32 = 1000;
/// In the reply to one query. It bounds our memory, and is far below the default limit on samples.
const POINTS_A_PAGE: usize = 500_000;

const NONE_MEASURED: &str =
    "no pod's use was measured; that needs cAdvisor's series, or usage.queries in --config";
const NONE_LISTED: &str =
    "without kube-state-metrics, a pod is recorded only while its memory was measured";

pub struct Pull<'a> {
    pub prometheus: Prometheus,
    pub queries: &'a Queries,
    /// The cluster as it is now, or an empty one.
    pub present: Frame,
    pub since: Duration,
    pub step: Duration,
}

pub struct Pulled {
    pub intervals: usize,
    pub first: Option<Timestamp>,
    /// Intervals that were left out, because they have nodes but no pod.
    pub without_pods: usize,
    pub warnings: Vec<String>,
}

impl Pull<'_> {
    /// `progress` is told how much of the period each page covered.
    pub async fn run(self, writer: &mut Writer, progress: impl Fn(Duration)) -> Result<Pulled> {
        // Aligned, so that two pulls agree where they overlap.
        let aligned = |at: Timestamp| {
            Timestamp::from_millis(
                at.millis() - at.millis().rem_euclid(self.step.as_millis() as i64),
            )
        };
        let last = aligned(now());
        let mut start = last - self.step * (self.since.as_secs() / self.step.as_secs()) as u32;
        let mut inventory = Inventory::new(&self.present);
        let (mut length, mut longest) = (FIRST_PAGE, MAX_PAGE);
        let (mut intervals, mut first, mut without_pods) = (0, None, 0);
        let (mut any_listed, mut any_measured) = (false, false);
        while start <= last {
            let (end, step) = (last.min(start + self.step * (length - 1)), self.step);
            let page = match self.page(When::Range { start, end, step }).await {
                Ok(page) => page,
                // Servers word their limits on samples, series and time in many ways.
                Err(cause) if length > 1 => {
                    debug!(
                        length,
                        cause = format!("{cause:#}"),
                        "asking for half as much"
                    );
                    longest = length / 2;
                    length = longest;
                    continue;
                }
                Err(cause) => return Err(cause),
            };
            any_listed |= !page.objects.pods.is_empty();
            length = next_length(&page, length).clamp(1, longest);
            for mut frame in page.frames(&mut inventory) {
                // Every cluster has pods, so their sources were down.
                if frame.pods.is_empty() {
                    without_pods += 1;
                    continue;
                }
                any_measured |= frame.pods.iter().any(|(_, used)| used.is_some());
                frame.facts.clone_from(&self.present.facts);
                writer.rotate_for(frame.at).await?;
                writer.push(&frame)?;
                first.get_or_insert(frame.at);
                intervals += 1;
            }
            writer.flush().await?;
            progress(end.since(start) + step);
            start = end + step;
        }
        let mut warnings = inventory.warnings();
        if first.is_some() {
            if without_pods > 0 {
                warnings.push(format!(
                    "{without_pods} intervals are left out, because Prometheus has no pod in them"
                ));
            }
            warnings.extend((!any_measured).then(|| NONE_MEASURED.into()));
            warnings.extend((!any_listed).then(|| NONE_LISTED.into()));
        }
        Ok(Pulled {
            intervals,
            first,
            without_pods,
            warnings,
        })
    }

    /// One query at a time, to go easy on a server that others depend on.
    async fn page(&self, when: When) -> Result<Page> {
        let query = async |what: &str, query: &str| {
            let series = self.prometheus.query(query, when).await;
            series.with_context(|| format!("cannot get {what} from Prometheus"))
        };
        let queries = self.queries;
        Ok(Page {
            nodes: [
                query("the nodes' CPU use", &queries.node_cpu).await?,
                query("the nodes' memory use", &queries.node_memory).await?,
            ],
            pods: [
                query("the pods' CPU use", &queries.pod_cpu).await?,
                query("the pods' memory use", &queries.pod_memory).await?,
            ],
            objects: Objects::query(query).await?,
        })
    }
}

/// How many steps to ask for after a page of `length`.
fn next_length(page: &Page, length: u32) -> u32 {
    let series = page.pods[0]
        .len()
        .max(page.objects.requests.len())
        .max(page.objects.pods.len());
    let fitting = (POINTS_A_PAGE / series.max(1)) as u32;
    // An empty page says nothing about how large the next will be.
    let most = if page.nodes[0].is_empty() {
        8 * FIRST_PAGE
    } else {
        2 * length
    };
    fitting.min(most)
}
