//! The horizontal autoscaler: the leader runs one agent for each ServiceScaler.
//!
//! In each round `reader` gathers the inputs, `agents` decides, and `writer` scales the targets and
//! updates the statuses. Each ServiceScaler has its own errors, which hold up no other.

mod agents;
mod comparison;
mod deletion_cost;
mod fair;
pub mod from_hpa;
mod gauges;
mod ownership;
mod queries;
mod reader;
mod replicas;
mod service;
mod signals;
mod state;
mod status;
mod target;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::api::{ListParams, VersionMatch};
use kube::{Api, Client};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use self::fair::{TURN_IS_OVER, Turns};
use self::reader::Reader;
use self::service::ScaledService;
use self::state::ScalerState;
use self::status::{StatusUpdate, Summary};
use self::writer::Writer;
use crate::cluster::Uid;
use crate::decide::scale::{Clock, Policy, ROUND};
use crate::live::api::service_scaler::ServiceScaler;
use crate::live::index::Index;
use crate::live::index::control::StateConfigMaps;
use crate::live::runtime::clock::{now, timestamp};
use crate::live::runtime::error::{describe, is_lost_race};
use crate::live::runtime::events::Events;
use crate::live::runtime::lease::Election;
use crate::live::runtime::log::RateLimitedLog;
use crate::live::runtime::readable::Readable;
use crate::live::runtime::{object, setting, within_deadline};
use crate::live::sources::prometheus::Prometheus;
use crate::live::sources::prometheus::confine::NamespaceLabel;

type States = FxHashMap<Uid, ScalerState>;

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub mode: Mode,
    #[serde(deserialize_with = "setting::period")]
    interval: Duration,
    /// Confines each ServiceScaler's queries to series that have its namespace in this label.
    namespace_label: Option<NamespaceLabel>,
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
            namespace_label: None,
        }
    }
}

impl Settings {
    /// How long one service's slow query or target may keep the others waiting.
    fn timeout(&self) -> Duration {
        (self.interval / 3).max(Duration::from_secs(3))
    }
}

#[derive(Default)]
struct LastRound {
    /// In Prometheus's text format.
    gauges: String,
    summaries: Vec<Summary>,
}

pub struct Scaler {
    interval: Duration,
    election: Arc<Election>,
    index: Index,
    client: Client,
    config_maps: StateConfigMaps,
    reader: Reader,
    writer: Writer,
    scale_turns: Turns,
    status_turns: Turns,
    last_round: Mutex<LastRound>,
    skipped: Mutex<RateLimitedLog>,
    fallbacks: Mutex<RateLimitedLog>,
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
            interval: settings.interval,
            config_maps: StateConfigMaps::new(client.clone()),
            scale_turns: Turns::new(settings.timeout()),
            status_turns: Turns::new(settings.timeout()),
            reader: Reader::new(settings, client.clone(), prometheus),
            writer: Writer {
                client: client.clone(),
                election: election.clone(),
                index: index.clone(),
                events: Events::start(tasks, client.clone(), election.clone(), "Scale"),
            },
            election,
            index,
            client,
            last_round: Mutex::default(),
            skipped: Mutex::default(),
            fallbacks: Mutex::default(),
        })
    }

    pub async fn run(self: Arc<Self>, mut policy: Policy) {
        let mut states = States::default();
        let mut log = RateLimitedLog::default();
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if !self.election.is_leader() || !self.index.readiness.is_ready() {
                states.clear();
                *self.last_round.lock() = LastRound::default();
            } else if let Err(cause) = self.round(&mut states, &mut policy).await {
                *self.last_round.lock() = LastRound::default();
                log.warn(format!("the scaler will try again: {}", describe(&*cause)));
            }
        }
    }

    /// Only the leader has gauges, so that a former leader's do not show beside its successor's.
    pub fn gauges(&self) -> String {
        if self.election.is_leader() {
            self.last_round.lock().gauges.clone()
        } else {
            String::new()
        }
    }

    /// Those that are not Ready come first. Only the leader has any.
    pub fn summaries(&self) -> Vec<Summary> {
        self.last_round.lock().summaries.clone()
    }

    /// Fails only if the list of ServiceScalers or the pause switch cannot be read.
    async fn round(&self, states: &mut States, policy: &mut Policy) -> Result<()> {
        let read = async { tokio::try_join!(list(&self.client), self.config_maps.read()) };
        let ((all, unreadable), control) = within_deadline(read).await?;
        if !unreadable.is_empty() {
            let skipped = unreadable.join("; ");
            self.skipped
                .lock()
                .warn(format!("skipping ServiceScalers: {skipped}"));
        }
        let uid = |scaler: &ServiceScaler| object::uid(&scaler.metadata);
        let take_state = |scaler| ScalerState::for_scaler(states.remove(&uid(scaler)), scaler);
        let mut listed_states: Vec<_> = all.iter().map(take_state).collect();

        let updates = self
            .scale_all(&all, &mut listed_states, policy, control.paused)
            .await;
        *states = all.iter().map(uid).zip(listed_states).collect();
        let mut summaries = Vec::from_iter(
            updates
                .iter()
                .map(|(scaler, update)| update.summary(scaler)),
        );
        summaries.sort_by_key(|summary| summary.error.is_none());
        *self.last_round.lock() = LastRound {
            gauges: gauges::render(&updates),
            summaries,
        };

        let mut writes = Vec::new();
        for (scaler, update) in &updates {
            let write = self.writer.update_status(scaler, update);
            writes.push((scaler.name(), write));
        }
        let results = self.status_turns.run(writes).await;
        for ((scaler, _), result) in updates.iter().zip(results) {
            let result = result.unwrap_or_else(|| Err(anyhow!(TURN_IS_OVER)));
            if let Some(cause) = result.err().filter(|cause| !is_lost_race(cause)) {
                states.entry(uid(scaler)).or_default().log.warn(format!(
                    "cannot update the status of ServiceScaler {}: {}",
                    scaler.name(),
                    describe(&*cause)
                ));
            }
        }
        Ok(())
    }

    /// Reads, decides and scales. `states` has one entry for each of `all`, in the same order.
    async fn scale_all<'a>(
        &self,
        all: &'a [ServiceScaler],
        states: &mut [ScalerState],
        policy: &mut Policy,
        paused: bool,
    ) -> Vec<(&'a ServiceScaler, StatusUpdate)> {
        let inputs = self.reader.read_all(all, states).await;

        let cluster = self.index.cluster.snapshot();
        let mut services = Vec::new();
        let mut updates = Vec::new();
        for ((scaler, state), inputs) in all.iter().zip(states).zip(inputs) {
            match inputs {
                Ok(inputs) => {
                    let service = ScaledService::new(scaler, inputs, &cluster, state, paused);
                    self.restore_scale_time(&service);
                    services.push(service);
                }
                Err(error) => {
                    state.expected = None;
                    updates.push((scaler, StatusUpdate::without_target(error)));
                }
            }
        }
        let clock = Clock {
            now: now(),
            round: self.interval,
        };
        let decisions = agents::decide(&mut services, policy, clock, &mut self.fallbacks.lock());
        let (mut writes, mut written) = (Vec::new(), Vec::new());
        for (index, (service, decision)) in services.iter_mut().zip(decisions).enumerate() {
            let costs = deletion_cost::plan(service, &cluster, decision);
            service.record(decision, clock);
            if service.writes && decision.replicas != service.target.replicas {
                written.push(index);
                writes.push((
                    service.scaler.name(),
                    self.writer.apply(service, decision, costs),
                ));
            }
        }
        // The snapshot is copy-on-write, so it slows every change to the cluster while it lives.
        drop(cluster);

        let made = self.scale_turns.run(writes).await;
        for (index, _) in written.into_iter().zip(made).filter(|(_, it)| it.is_none()) {
            services[index].note_failed_write(TURN_IS_OVER.into());
        }
        updates.extend(
            services
                .into_iter()
                .map(|service| (service.scaler, service.status)),
        );
        updates
    }

    /// Takes the last scale time from the status, so that it survives a change of leader.
    fn restore_scale_time(&self, service: &ScaledService) {
        if let Some(status) = &service.scaler.status
            && let Some(time) = &status.last_scale_time
        {
            self.writer
                .record_scale_time(&service.workloads, timestamp(time.0));
        }
    }
}

/// Names each ServiceScaler that is not Ready, with the reason.
pub async fn troubles(client: &Client) -> Result<Vec<String>> {
    let describe = |scaler: &ServiceScaler| {
        let mut conditions = scaler.status.iter().flat_map(|status| &status.conditions);
        let failing = conditions.find(|condition| condition.status == "False")?;
        Some(format!("{} ({})", scaler.name(), failing.reason))
    };
    let (scalers, unreadable) = list(client).await?;
    Ok(scalers
        .iter()
        .filter_map(describe)
        .chain(unreadable)
        .collect())
}

/// Lists all ServiceScalers, oldest first, and describes those that cannot be read.
async fn list(client: &Client) -> Result<(Vec<ServiceScaler>, Vec<String>)> {
    let listed = Api::<Readable<ServiceScaler>>::all(client.clone())
        .list(&cached())
        .await
        .context("cannot list ServiceScalers; is manifests/crds applied?")?;
    let (mut all, mut unreadable) = (Vec::new(), Vec::new());
    for scaler in listed {
        match scaler.0 {
            Ok(scaler) => all.push(scaler),
            Err(cause) => unreadable.push(cause.to_string()),
        }
    }
    all.sort_by_cached_key(|scaler| (scaler.metadata.creation_timestamp.clone(), scaler.name()));
    Ok((all, unreadable))
}

/// Lists from the API server's watch cache, which spares etcd.
fn cached() -> ListParams {
    ListParams::default()
        .at("0")
        .matching(VersionMatch::NotOlderThan)
}
