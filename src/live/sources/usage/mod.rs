//! Polls a source for the usage of nodes and pods, and feeds it to the cluster state.

mod clock_skew;
pub mod compare;
pub mod containers;
pub mod metrics_api;
mod prometheus;
pub mod queries;
mod series;

use std::sync::Arc;
use std::time::Duration;

use metrics::counter;
use parking_lot::MutexGuard;
use serde::Deserialize;
use tokio::time::MissedTickBehavior;

use super::prometheus::Prometheus;
use crate::cluster::{self, Cluster, Sample, Timestamp};
use crate::flags::duration;
use crate::live::index::Index;
use crate::live::index::cluster::is_synced;
use crate::live::runtime::clock::now;
use crate::live::runtime::setting;

const FIRST_POLL: &str = "the first poll of usage";

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub source: SourceKind,
    #[serde(deserialize_with = "setting::period")]
    pub interval: Duration,
    #[serde(deserialize_with = "setting::period")]
    pub stale_after: Duration,
    #[serde(with = "duration::option")]
    warm_up: Option<Duration>,
    #[serde(with = "duration")]
    pub backfill: Duration,
    #[serde(deserialize_with = "setting::section")]
    pub queries: queries::Queries,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            source: SourceKind::MetricsApi,
            interval: Duration::from_secs(15),
            stale_after: cluster::Settings::default().stale_after,
            warm_up: None,
            backfill: Duration::from_secs(24 * 3600),
            queries: queries::Queries::default(),
        }
    }
}

impl Settings {
    /// The default is four polls, and at most a minute.
    pub fn warm_up(&self) -> Duration {
        self.warm_up
            .unwrap_or(cluster::Settings::default().warm_up.min(4 * self.interval))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum SourceKind {
    MetricsApi,
    Prometheus,
}

pub enum Source {
    MetricsApi(kube::Client),
    Prometheus(Prometheus),
}

/// Readiness waits for one attempt, not for success: without metrics the server still has to answer.
pub fn poll(source: Source, settings: Settings, index: Index) -> impl Future<Output = ()> {
    index.readiness.wait_for(FIRST_POLL);
    async move {
        index.readiness.until(is_synced).await;
        let mut ticks = tokio::time::interval(settings.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut poller = prometheus::Poller::new(&settings);
        loop {
            ticks.tick().await;
            let sample = match &source {
                Source::MetricsApi(client) => metrics_api::sample(client, &index).await,
                Source::Prometheus(client) => poller.poll(client, &index).await,
            };
            if let Some(sample) = index.polls.note("usage", sample) {
                let _long_work = index.cluster.long_work.lock().await;
                observe(&index, &sample, now());
                index.cluster.latest_sample.store(Some(Arc::new(sample)));
                index.cluster.sampled.send_replace(());
            }
            index.readiness.arrived(FIRST_POLL);
        }
    }
}

/// Hands the lock to any request that waits for it, since a large sample takes many milliseconds.
fn observe(index: &Index, sample: &Sample, now: Timestamp) {
    let refused = Cluster::observe_in_steps(index.cluster.lock(), sample, now, MutexGuard::bump);
    counter!("trimtab_readings_refused_total").increment(refused as u64);
}
