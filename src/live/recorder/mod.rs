//! Records the cluster as it runs: inside `serve`, and for `trimtab record`.

mod containers;
mod departed;
mod frames;
mod inventory;
mod kube_state;
mod list;
mod manifests;
mod observer;
pub mod past;
#[cfg(test)]
mod tests;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics::counter;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use self::containers::ContainerSample;
pub use self::containers::ContainerSampler;
pub use self::observer::Observer;
use crate::cluster::{Node, Pod, Reading, Timestamp};
use crate::live::index::Index;
use crate::live::runtime::clock::now;
use crate::live::runtime::error::describe;
use crate::live::runtime::lease::Election;
use crate::live::runtime::log::RateLimitedLog;
use crate::live::runtime::setting;
use crate::store::bucket::{Bucket, Location};
use crate::store::recording::{BoundPod, CatalogEntry, Frame, Limits, Size, Source, Tally, Writer};

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    /// Nothing is recorded unless this is set.
    pub path: Option<Location>,
    #[serde(deserialize_with = "setting::period")]
    pub interval: Duration,
    #[serde(deserialize_with = "setting::period")]
    pub rotate_every: Duration,
    pub max_size: Size,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path: None,
            interval: Duration::from_secs(60),
            rotate_every: Duration::from_secs(3600),
            max_size: Size(1 << 30),
        }
    }
}

impl Settings {
    pub fn recorder(&self) -> Result<Option<Recorder>> {
        let limits = Limits {
            rotate_every: self.rotate_every,
            max_size: Some(self.max_size),
        };
        let open = |path| Bucket::create(path).context("recording.path");
        let bucket = self.path.as_ref().map(open).transpose()?;
        Ok(bucket.map(|bucket| Recorder::new(bucket, self.interval, limits)))
    }
}

pub struct Recorder {
    /// The writer is shared with the thread that encodes.
    writer: Arc<tokio::sync::Mutex<Writer>>,
    interval: Duration,
    /// The start of the last interval.
    last: Option<Timestamp>,
    /// This replica has skipped an interval since it last wrote, so another may have recorded.
    was_standby: bool,
}

impl Recorder {
    pub fn new(bucket: Bucket, interval: Duration, limits: Limits) -> Self {
        let writer = Writer::new(bucket, Source::Live, interval, limits);
        Self {
            writer: Arc::new(writer.into()),
            interval,
            last: None,
            was_standby: false,
        }
    }

    /// Records for `serve`, where only the leader records and no failure is fatal.
    pub async fn run(
        mut self,
        index: Index,
        mut containers: ContainerSampler,
        stale_after: Duration,
        election: Arc<Election>,
    ) {
        let mut log = RateLimitedLog::default();
        loop {
            let at = self.next_interval().await;
            if !election.is_leader() || !index.readiness.is_ready() {
                self.was_standby = true;
                continue;
            }
            let sample = containers.sample(self.interval).await;
            let written = self.record(&index, sample, at, stale_after).await;
            let outcome = if written.is_ok() { "ok" } else { "failed" };
            counter!("trimtab_recording_writes_total", "outcome" => outcome).increment(1);
            if let Err(cause) = written {
                let lost = self.writer.lock().await.tally().lost;
                counter!("trimtab_recording_lost_intervals_total").absolute(lost as u64);
                log.warn(format!("cannot record: {}", describe(&*cause)));
            }
        }
    }

    /// Records until `stop` resolves, or until the first interval fails. The result is an error if
    /// any interval was lost.
    pub async fn run_until(
        mut self,
        observer: &Observer,
        mut containers: ContainerSampler,
        stop: impl Future<Output = ()>,
    ) -> (Tally, Result<()>) {
        let mut stop = std::pin::pin!(stop);
        let mut has_begun = false;
        let mut last_failure = Ok(());
        let mut log = RateLimitedLog::default();
        loop {
            let at = tokio::select! {
                biased;
                () = &mut stop, if has_begun => break,
                at = self.next_interval() => at,
            };
            let sample = containers.sample(self.interval).await;
            match self
                .record(&observer.index, sample, at, observer.stale_after)
                .await
            {
                Err(cause) if !has_begun => return (self.writer.lock().await.tally(), Err(cause)),
                Err(cause) => {
                    log.warn(format!("will try again: {}", describe(&*cause)));
                    last_failure = Err(cause);
                }
                Ok(()) => has_begun = true,
            }
        }
        let mut writer = self.writer.lock().await;
        let closed = writer.close().await;
        let tally = writer.tally();
        match tally.lost {
            0 => (tally, closed),
            lost => {
                let failure = closed.and(last_failure);
                (
                    tally,
                    failure.context(format!("{lost} intervals were lost")),
                )
            }
        }
    }

    /// Intervals are aligned to the clock, so that each falls within one step of a replay.
    async fn next_interval(&mut self) -> Timestamp {
        loop {
            let now = now();
            let start = now.aligned_to(self.interval);
            if self.last.replace(start) != Some(start) {
                return start;
            }
            tokio::time::sleep((start + self.interval).since(now)).await;
        }
    }

    async fn record(
        &mut self,
        index: &Index,
        containers: ContainerSample,
        at: Timestamp,
        stale_after: Duration,
    ) -> Result<()> {
        let mut writer = self.writer.clone().lock_owned().await;
        let index = index.clone();
        let rotated = if std::mem::take(&mut self.was_standby) {
            // The other replica's segments must sort between ours, even if our last is unfinished.
            writer.close().await
        } else {
            writer.rotate_for(at).await
        };
        let encode = move || {
            let mut frame = capture(&index, at, stale_after);
            containers.add_to(&mut frame);
            writer.push(&frame).map(|()| writer)
        };
        let mut writer = tokio::task::spawn_blocking(encode).await??;
        writer.flush().await.and(rotated)
    }
}

/// Builds the frame from a snapshot, so that no scheduling request waits for it.
fn capture(index: &Index, at: Timestamp, stale_after: Duration) -> Frame {
    let cluster = index.cluster.snapshot();
    let sample = index.cluster.latest_sample.load_full().unwrap_or_default();
    let oldest = now() - stale_after;
    let fresh = |reading: &Reading| (reading.at >= oldest).then_some(reading.usage);
    let node_readings: FxHashMap<_, _> = sample.nodes.iter().copied().collect();
    let pod_readings: FxHashMap<_, _> = sample.pods.iter().copied().collect();

    let node = |(id, node): (_, &Node)| {
        (
            Arc::new(node.spec().clone()),
            node_readings.get(&id).and_then(fresh),
        )
    };
    let pod = |(id, pod): (_, &Pod)| {
        let placed = BoundPod {
            name: pod.spec().name.clone(),
            node: cluster.node(pod.node()).spec().name.clone(),
            template: pod.spec().template.clone(),
            unknown: None,
        };
        (placed, pod_readings.get(&id).and_then(fresh))
    };
    Frame {
        at,
        nodes: cluster.nodes().map(node).collect(),
        pods: cluster.pods().map(pod).collect(),
        facts: CatalogEntry::all_in(&cluster.catalog),
        ..Frame::default()
    }
}
