//! The autoscaler: the leader runs one agent for each ServiceScaler.

mod case;
mod departures;
mod memory;
mod replicas;

mod round;
mod signals;
mod status;
mod target;
mod team;
mod writing;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{ListParams, VersionMatch};
use kube::{Api, Client};
use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use self::round::Memories;
use self::status::Findings;
use crate::live::api::service_scaler::ServiceScaler;
use crate::live::runtime::setting;

use crate::live::index::Index;
use crate::live::index::control::StateConfigMaps;
use crate::live::runtime::events::Events;
use crate::live::runtime::lease::Election;
use crate::live::runtime::log::RateLimitedLog;
use crate::live::sources::prometheus::Prometheus;

use crate::cluster::{Timestamp, WorkloadKey};
use crate::decide::scale::{Policy, ROUND};

/// Ample for one series. A query that lacks its `sum` must not cost the extender its memory.
const MAX_REPLY_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub mode: Mode,
    #[serde(deserialize_with = "setting::period")]
    interval: Duration,
}

/// The most that any ServiceScaler may do.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Off,
    Recommend,
    Active,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Off,
            interval: ROUND,
        }
    }
}

impl Settings {
    /// How long one service's slow query or target may keep the others waiting.
    fn timeout(&self) -> Duration {
        (self.interval / 3).max(Duration::from_secs(3))
    }
}

pub struct Scaler {
    settings: Settings,
    election: Arc<Election>,
    prometheus: Option<Prometheus>,
    index: Index,
    client: Client,
    config_maps: StateConfigMaps,
    events: Events,
    /// In Prometheus's text format.
    gauges: Mutex<String>,
}

impl Scaler {
    pub fn new(
        tasks: &mut JoinSet<()>,
        settings: Settings,
        prometheus: Option<Prometheus>,
        election: Arc<Election>,
        index: Index,
        client: Client,
    ) -> Arc<Self> {
        Arc::new(Self {
            settings,
            prometheus: prometheus.map(|client| client.with_reply_limit(MAX_REPLY_BYTES)),
            index,
            config_maps: StateConfigMaps::new(client.clone()),
            events: Events::start(tasks, client.clone(), election.clone(), "Scale"),
            client,
            election,
            gauges: Mutex::default(),
        })
    }

    pub async fn run(self: Arc<Self>, mut policy: Policy) {
        let (mut memories, mut log) = (Memories::default(), RateLimitedLog::default());
        let mut rounds = tokio::time::interval(self.settings.interval);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            if !self.election.is_leader() || !self.index.readiness.is_ready() {
                memories.clear();
                self.gauges.lock().clear();
            } else if let Err(cause) = self.round(&mut memories, &mut policy).await {
                log.warn(format!("the scaler will try again: {cause:#}"));
            }
        }
    }

    /// A deposed leader's recommendations must not stand beside its successor's.
    pub fn gauges(&self) -> String {
        let current = self
            .election
            .is_leader()
            .then(|| self.gauges.lock().clone());
        current.unwrap_or_default()
    }

    /// The process's own recorder would keep the series of a ServiceScaler that has been deleted.
    fn publish(&self, reports: &[(&ServiceScaler, Findings)]) {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            describe_gauge!(
                "trimtab_recommended_replicas",
                "What a ServiceScaler's agent recommends."
            );
            describe_gauge!(
                "trimtab_scaler_ready",
                "1 if none of a ServiceScaler's conditions is false."
            );
            for (scaler, findings) in reports {
                let name = scaler.name();
                // Prometheus would rename a label called `namespace`, as the target has one.
                let labels = [
                    ("scaler_namespace", name.namespace().to_owned()),
                    ("scaler", name.name().to_owned()),
                ];
                gauge!("trimtab_scaler_ready", &labels)
                    .set(u8::from(findings.first_problem().is_none()));
                if let Some(decision) = findings.decision {
                    gauge!("trimtab_recommended_replicas", &labels).set(decision.replicas);
                }
            }
        });
        *self.gauges.lock() = recorder.handle().render();
    }

    /// The rebalancer leaves a workload alone for a while after this.
    fn note_scaling(&self, workloads: &BTreeSet<WorkloadKey>, at: Timestamp) {
        let scalings = &mut self.index.cluster.lock().catalog.scalings;
        for workload in workloads {
            let latest = scalings.entry(workload.clone()).or_insert(at);
            *latest = at.max(*latest);
        }
    }
}

/// Each ServiceScaler that is not Ready, and why.
pub async fn troubles(client: &Client) -> Result<Vec<String>> {
    let trouble = |scaler: &ServiceScaler| {
        let mut conditions = scaler.status.iter().flat_map(|status| &status.conditions);
        let failing = conditions.find(|condition| condition.status == "False")?;
        Some(format!("{} ({})", scaler.name(), failing.reason))
    };
    Ok(list(client).await?.iter().filter_map(trouble).collect())
}

/// Oldest first.
async fn list(client: &Client) -> Result<Vec<ServiceScaler>> {
    let listed = Api::<ServiceScaler>::all(client.clone())
        .list(&cached())
        .await;
    let mut all = listed
        .context("cannot list ServiceScalers; is manifests/crds applied?")?
        .items;
    all.sort_by_cached_key(|scaler| (scaler.metadata.creation_timestamp.clone(), scaler.name()));
    Ok(all)
}

/// A list from the API server's cache, which spares etcd.
fn cached() -> ListParams {
    ListParams::default()
        .at("0")
        .matching(VersionMatch::NotOlderThan)
}
