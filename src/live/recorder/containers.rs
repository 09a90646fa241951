//! The part of a frame that is about containers: their use, their OOM kills and their manifests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use rustc_hash::FxHashMap;
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;
use tracing::warn;

use super::manifests::Listing;
use crate::cluster::WorkloadKey;
use crate::live::runtime::error::describe;
use crate::live::runtime::log::RateLimitedLog;
use crate::live::sources::usage::Source;
use crate::live::sources::usage::containers::ContainerUsage;
use crate::store::recording::Frame;
use crate::store::recording::resources::{ContainerKey, ContainerReading, ContainerTally};

/// A listing reads every pod, so it is much rarer than a sample.
const INTERVALS_PER_LISTING: u32 = 10;

#[derive(Default)]
pub struct ContainerTallies(BTreeMap<ContainerKey, ContainerTally>);

impl ContainerTallies {
    pub fn add(&mut self, workload: &WorkloadKey, reading: &ContainerUsage) {
        let key = ContainerKey {
            workload: workload.clone(),
            name: reading.container.clone(),
        };
        // One replica's broken reading must not spoil the others'.
        if (reading.usage.cpu + reading.usage.memory).is_finite() {
            self.0.entry(key).or_default().add(reading.usage);
        }
    }

    pub fn add_oom_kill(&mut self, container: ContainerKey) {
        self.0.entry(container).or_default().oom_killed = true;
    }

    pub fn into_readings(self) -> Vec<ContainerReading> {
        let reading = |(container, tally): (_, ContainerTally)| ContainerReading {
            container,
            usage: tally.usage(),
            oom_killed: tally.oom_killed,
        };
        self.0.into_iter().map(reading).collect()
    }
}

pub fn oom_kill(container: &ContainerKey) -> ContainerReading {
    ContainerReading {
        container: container.clone(),
        usage: None,
        oom_killed: true,
    }
}

/// Samples containers for a live recording. A frame never fails for the lack of them.
pub struct ContainerSampler {
    client: Client,
    source: Source,
    listing: Arc<Listing>,
    /// Holds at most one task, and aborts it when dropped.
    next_listing: JoinSet<Result<Listing>>,
    intervals_to_listing: u32,
    /// Why the last listing failed. A missing permission is thus reported once.
    listing_error: Option<String>,
    log: RateLimitedLog,
}

#[derive(Default)]
pub struct ContainerSample {
    listing: Arc<Listing>,
    usage: Vec<ContainerUsage>,
}

impl ContainerSampler {
    pub fn new(client: Client, source: Source) -> Self {
        Self {
            client,
            source,
            listing: Arc::default(),
            next_listing: JoinSet::new(),
            intervals_to_listing: 0,
            listing_error: None,
            log: RateLimitedLog::default(),
        }
    }

    /// Otherwise they join the recording a few intervals late.
    pub async fn wait_for_manifests(&mut self) {
        self.start_listing();
        let listed = self.next_listing.join_next().await;
        self.accept(listed);
    }

    /// Takes at most half of the interval.
    pub(super) async fn sample(&mut self, interval: Duration) -> ContainerSample {
        let listed = self.next_listing.try_join_next();
        self.accept(listed);
        self.intervals_to_listing = self.intervals_to_listing.saturating_sub(1);
        if self.intervals_to_listing == 0 && self.next_listing.is_empty() {
            self.start_listing();
        }
        let usage = timeout(interval / 2, self.source.containers(interval)).await;
        let usage = usage.context("it took over half an interval").flatten();
        ContainerSample {
            listing: self.listing.clone(),
            usage: usage.unwrap_or_else(|cause| {
                let cause = describe(&*cause);
                (self.log).warn(format!("cannot record the containers' usage: {cause}"));
                Vec::new()
            }),
        }
    }

    fn start_listing(&mut self) {
        let client = self.client.clone();
        (self.next_listing).spawn(async move { Listing::of(&client).await });
        self.intervals_to_listing = INTERVALS_PER_LISTING;
    }

    fn accept(&mut self, listed: Option<Result<Result<Listing>, JoinError>>) {
        match listed.map(|joined| joined?) {
            None => {}
            Some(Ok(listing)) => (self.listing, self.listing_error) = (Arc::new(listing), None),
            Some(Err(cause)) => {
                let cause = describe(&*cause);
                if self.listing_error.replace(cause.clone()).as_ref() != Some(&cause) {
                    warn!("{cause}");
                }
            }
        }
    }
}

impl ContainerSample {
    pub fn add_to(self, frame: &mut Frame) {
        let pods = frame.pods.iter().map(|(pod, _)| pod);
        let workloads: FxHashMap<_, _> = pods.map(|it| (&it.name, &it.template.workload)).collect();
        let mut tallies = ContainerTallies::default();
        for reading in &self.usage {
            if let Some(workload) = workloads.get(&reading.pod) {
                tallies.add(workload, reading);
            }
        }
        for container in &self.listing.oom_killed {
            tallies.add_oom_kill(container.clone());
        }
        frame.containers = tallies.into_readings();
        frame.manifests = self.listing.manifests.clone();
    }
}
