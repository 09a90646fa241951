//! Records a past period from Prometheus, for `trimtab record --since`.

use std::time::Duration;

use anyhow::Result;
use tracing::warn;

use super::Observer;
use super::containers::oom_kill;
use super::frames::Page;
use super::inventory::Inventory;
use super::kube_state::KubeState;
use super::manifests::Listing;
use super::workloads::Workloads;
use crate::cluster::Timestamp;
use crate::live::runtime::clock::now;
use crate::live::runtime::error::describe;
use crate::live::sources::pager::Pager;
use crate::live::sources::prometheus::{NodeFinder, Prometheus, When, clusters};
use crate::live::sources::usage::containers;
use crate::live::sources::usage::queries::{Concurrency, Queries, QueryRunner};
use crate::store::recording::Writer;

const NONE_MEASURED: &str =
    "no pod's usage was measured; that needs cAdvisor's series, or usage.queries in --config";
const NONE_LISTED: &str =
    "without kube-state-metrics, a pod is recorded only while its memory was measured";

pub struct Pull<'a> {
    pub prometheus: Prometheus,
    pub queries: &'a Queries,
    /// The cluster as it is now, if there is one to ask.
    pub observer: Option<Observer>,
    pub since: Duration,
    pub step: Duration,
}

#[derive(Default)]
pub struct PullSummary {
    pub first: Option<Timestamp>,
    /// Intervals that were left out, because they have nodes but no pod.
    pub without_pods: usize,
    pub warnings: Vec<String>,
}

impl Pull<'_> {
    /// `progress` is told how much of the period each page covered.
    pub async fn run(
        mut self,
        writer: &mut Writer,
        progress: impl Fn(Duration),
    ) -> Result<PullSummary> {
        // The steps are aligned to the clock, as the rates need, so two pulls also agree where they overlap.
        let last = now().aligned_to(self.step);
        let first = last - self.step * (self.since.as_secs() / self.step.as_secs()) as u32;
        let mut pager = Pager::adaptive(first, last, self.step);
        let mut summary = PullSummary::default();
        let mut listing = Listing::default();
        if let Some(observer) = &self.observer {
            match Listing::of(&observer.client).await {
                Ok(listed) => listing = listed,
                Err(cause) => summary.warnings.push(describe(&*cause)),
            }
        }
        let (present, workloads, nodes) = match self.observer.take() {
            Some(observer) => (
                observer.frame(),
                Workloads::list(&observer.client).await,
                Some(NodeFinder::new(&observer.index.cluster.snapshot())),
            ),
            None => Default::default(),
        };
        // If Prometheus does not answer, the first page says why.
        if let Ok(Some(evidence)) = clusters::several(&self.prometheus, nodes.as_ref()).await {
            warn!("{evidence}; choose this cluster's series with --selector");
        }
        let mut inventory = Inventory::new(&present, workloads.templates);
        summary.warnings.extend(workloads.warnings);
        let mut any_listed = false;
        let mut any_measured = false;
        while let Some((page, covered)) = pager.next(|when| self.fetch(when)).await? {
            any_listed |= !page.kube_state.pods.is_empty();
            pager.resize(page.max_series(), page.nodes.cpu.is_empty());
            for mut frame in page.frames(&mut inventory) {
                // Every cluster has pods, so a frame without any means that their exporters were down.
                if frame.pods.is_empty() {
                    summary.without_pods += 1;
                    continue;
                }
                any_measured |= frame.pods.iter().any(|(_, usage)| usage.is_some());
                frame.facts.clone_from(&present.facts);
                frame.manifests = listing.manifests.clone();
                // The pods show these kills now, whether or not kube-state-metrics does.
                frame
                    .containers
                    .extend(listing.oom_killed.iter().map(oom_kill));
                writer.rotate_for(frame.at).await?;
                writer.push(&frame)?;
                summary.first.get_or_insert(frame.at);
            }
            writer.flush().await?;
            progress(covered);
        }
        summary.warnings.extend(inventory.warnings());
        if summary.first.is_some() {
            if summary.without_pods > 0 {
                summary.warnings.push(format!(
                    "{} intervals are left out, because Prometheus has no pod in them",
                    summary.without_pods
                ));
            }
            if !any_measured {
                summary.warnings.push(NONE_MEASURED.into());
            }
            if !any_listed {
                summary.warnings.push(NONE_LISTED.into());
            }
        }
        Ok(summary)
    }

    /// Runs one query at a time, to limit the load on a server that others depend on.
    async fn fetch(&self, when: When) -> Result<Page> {
        let runner = QueryRunner {
            prometheus: &self.prometheus,
            queries: self.queries,
            concurrency: Concurrency::Serial,
        };
        Ok(Page {
            nodes: runner.nodes(when).await?,
            pods: runner.pods(when).await?,
            containers: containers::from_prometheus(&self.prometheus, self.step, when).await?,
            kube_state: KubeState::query(&self.prometheus, when).await?,
        })
    }
}
