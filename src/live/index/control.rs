//! What the replicas and their operators share through two ConfigMaps, which no chart renders.
//!
//! `trimtab-pause` halts everything by existing. `trimtab-state` holds the breakers, the history of
//! past moves, the schedulers that call trimtab and shadow mode's tally, each under a key that is
//! patched on its own.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::changes::Changed;
use super::shadow::ShadowTally;
use super::watch::{Awaited, Watches};
use crate::cluster::{Name, Timestamp};
use crate::decide::rebalance::history::MoveHistory;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::runtime::clock::timestamp;

const MAX_REASON_CHARS: usize = 300;
const PAUSE: &str = "trimtab-pause";
const STATE: &str = "trimtab-state";
const BREAKER: &str = "breaker";
const NAMESPACE_BREAKER: &str = "breaker.";
const MOVES: &str = "moves";
const REASON: &str = "reason";
const SHADOW: &str = "shadow";
const SCHEDULER: &str = "scheduler.";

#[derive(Clone, Debug, Default)]
pub struct Control {
    pub paused: bool,
    /// Empty if none was given.
    pub pause_reason: String,
    pub shadow: ShadowTally,
    /// Why the cluster's breaker tripped.
    pub breaker: Option<String>,
    /// The namespaces whose own breaker has tripped, and why.
    pub namespace_breakers: BTreeMap<Name, String>,
    /// The schedulers that call, and about when each last did.
    pub schedulers: BTreeMap<Name, Timestamp>,
}

/// A breaker that has tripped.
pub struct Trip {
    /// `None` stands for the whole cluster.
    pub namespace: Option<Name>,
    pub reason: String,
}

impl Trip {
    fn key(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{NAMESPACE_BREAKER}{namespace}"),
            None => BREAKER.to_owned(),
        }
    }
}

impl fmt::Display for Trip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} (namespace {namespace} only)", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

impl Control {
    pub fn halt(&self) -> Option<Refusal> {
        self.paused
            .then_some(Refusal::Paused)
            .or(self.breaker.as_ref().map(|_| Refusal::BreakerTripped))
    }

    pub fn halt_in(&self, namespace: &str) -> Option<Refusal> {
        let is_tripped = self.namespace_breakers.contains_key(namespace);
        self.halt()
            .or(is_tripped.then_some(Refusal::BreakerTripped))
    }

    /// The cluster's breaker comes first.
    pub fn trips(&self) -> Vec<Trip> {
        let cluster = self.breaker.iter().map(|reason| (None, reason));
        let namespaces = self.namespace_breakers.iter();
        let all = cluster.chain(namespaces.map(|(name, reason)| (Some(name.clone()), reason)));
        all.map(|(namespace, reason)| Trip {
            namespace,
            reason: reason.clone(),
        })
        .collect()
    }

    pub fn add(&mut self, trip: Trip) {
        match trip.namespace {
            Some(namespace) => _ = self.namespace_breakers.insert(namespace, trip.reason),
            None => self.breaker = Some(trip.reason),
        }
    }

    fn read_state(&mut self, state: Option<ConfigMap>) {
        let mut data = state.and_then(|state| state.data).unwrap_or_default();
        self.breaker = data.remove(BREAKER);
        let shadow = data
            .get(SHADOW)
            .and_then(|json| serde_json::from_str(json).ok());
        self.shadow = shadow.unwrap_or_default();
        let tripped = |(key, reason): (&String, &String)| {
            Some((key.strip_prefix(NAMESPACE_BREAKER)?.into(), reason.clone()))
        };
        self.namespace_breakers = data.iter().filter_map(tripped).collect();
        let called = |(key, at): (&String, &String)| {
            Some((
                key.strip_prefix(SCHEDULER)?.into(),
                at.parse().map(timestamp).unwrap_or_default(),
            ))
        };
        self.schedulers = data.iter().filter_map(called).collect();
    }
}

/// The two ConfigMaps as the watches last showed them.
#[derive(Clone, Default)]
pub struct SharedControl(Arc<Mutex<Control>>);

impl SharedControl {
    pub fn lock(&self) -> MutexGuard<'_, Control> {
        self.0.lock()
    }

    pub fn is_paused(&self) -> bool {
        self.lock().paused
    }

    pub(super) fn watch(&self, watches: &mut Watches) {
        self.follow(watches, PAUSE, |control, pause| {
            control.paused = pause.is_some();
            let reason = pause.and_then(|pause| pause.data?.remove(REASON));
            control.pause_reason = format!("{:.MAX_REASON_CHARS$}", reason.unwrap_or_default());
            tracing::info!(paused = control.paused, "the pause switch changed");
        });
        self.follow(watches, STATE, Control::read_state);
    }

    fn follow(
        &self,
        watches: &mut Watches,
        name: &'static str,
        apply: fn(&mut Control, Option<ConfigMap>),
    ) {
        let api = Api::default_namespaced(watches.client.clone());
        let fields = format!("metadata.name={name}");
        let shared = self.clone();
        watches.follow(name, api, &fields, Awaited::UntilTried, move |change| {
            let mut control = shared.lock();
            let before = (control.halt(), control.namespace_breakers.len());
            apply(&mut control, change.object);
            let after = (control.halt(), control.namespace_breakers.len());
            Ok((after != before).then_some(Changed::Halt))
        });
    }
}

/// Reads and writes the two ConfigMaps of the client's namespace.
#[derive(Clone)]
pub struct StateConfigMaps(Api<ConfigMap>);

impl StateConfigMaps {
    pub fn new(client: Client) -> Self {
        Self(Api::default_namespaced(client))
    }

    /// Asks the API server, since a watch can lag.
    pub async fn read(&self) -> Result<Control> {
        let (pause, state) = tokio::try_join!(self.0.get_opt(PAUSE), self.0.get_opt(STATE))?;
        let mut control = Control {
            paused: pause.is_some(),
            ..Control::default()
        };
        control.read_state(state);
        Ok(control)
    }

    pub async fn pause(&self, reason: &str) -> Result<()> {
        self.set(PAUSE, [(REASON.to_owned(), Some(reason.to_owned()))].into())
            .await
    }

    /// Lifts the pause and resets the breakers. Returns what held before.
    pub async fn resume(&self) -> Result<Control> {
        let before = self.read().await?;
        let tripped: BTreeMap<_, _> = before.trips().iter().map(|it| (it.key(), None)).collect();
        if !tripped.is_empty() {
            self.set(STATE, tripped).await?;
        }
        self.0.delete_opt(PAUSE, &DeleteParams::default()).await?;
        Ok(before)
    }

    pub async fn history(&self) -> Result<MoveHistory> {
        let stored = self
            .0
            .get_opt(STATE)
            .await?
            .and_then(|state| state.data?.remove(MOVES));
        let parsed = stored.map(|json| serde_json::from_str(&json)).transpose();
        Ok(parsed
            .with_context(|| {
                format!(
                    "key {MOVES} of ConfigMap {STATE} is damaged; remove it to forget past moves"
                )
            })?
            .unwrap_or_default())
    }

    /// Stores the history and, in the same write, trips these breakers.
    pub async fn store(&self, history: &MoveHistory, trips: &[Trip]) -> Result<()> {
        let tripped = trips
            .iter()
            .map(|trip| (trip.key(), Some(trip.reason.clone())));
        self.set(
            STATE,
            tripped
                .chain([(MOVES.to_owned(), Some(serde_json::to_string(history)?))])
                .collect(),
        )
        .await
    }

    pub async fn set_calling(&self, scheduler: &str, calling: bool) -> Result<()> {
        let since = calling.then(|| jiff::Timestamp::now().to_string());
        self.set(STATE, [(format!("{SCHEDULER}{scheduler}"), since)].into())
            .await
    }

    /// Returns the sum. Two replicas that write at once may lose one's counts, which a verdict can bear.
    pub async fn add_shadow(&self, more: ShadowTally) -> Result<ShadowTally> {
        let sum = self.read().await?.shadow + more;
        let json = serde_json::to_string(&sum)?;
        self.set(STATE, [(SHADOW.to_owned(), Some(json))].into())
            .await?;
        Ok(sum)
    }

    /// Sets some keys, removes those that are `None`, and leaves the rest.
    async fn set(&self, name: &str, data: BTreeMap<String, Option<String>>) -> Result<()> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"data": data})));
        let written = match self.0.patch(name, &params, &patch).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {
                let created = ConfigMap {
                    metadata: ObjectMeta {
                        name: Some(name.to_owned()),
                        ..ObjectMeta::default()
                    },
                    data: Some(
                        data.into_iter()
                            .filter_map(|(key, value)| Some((key, value?)))
                            .collect(),
                    ),
                    ..ConfigMap::default()
                };
                match self.0.create(&PostParams::default(), &created).await {
                    // Another replica has just made it.
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {
                        self.0.patch(name, &params, &patch).await
                    }
                    other => other,
                }
            }
            other => other,
        };
        written
            .map(drop)
            .with_context(|| format!("cannot write ConfigMap {name}"))
    }
}
