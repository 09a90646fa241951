//! trimtab's own record of each move in flight, in a ConfigMap of its namespace.
//!
//! Users may be able to write every part of a PodMigration, so a move goes by its record alone, and
//! the status only shows it. The record of a Recreate holds the saved pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};
use tracing::warn;

use crate::cluster::Timestamp;
use crate::live::api::names::{MAKES_ROOM, MOVE_RECORDS, PLANNED, STEERED};
use crate::live::api::pod_migration::PodMigration;
use crate::live::runtime::clock::timestamp;
use crate::live::runtime::lease::Election;
use crate::live::runtime::object::text;

/// A new value here changes the ConfigMap's version, so that no earlier write can still land.
const FENCE: &str = "trimtab.dev/fenced-at";
const MAX_SAVED_POD_BYTES: usize = 128 << 10;
/// A ConfigMap holds 1 MiB, and the records of other moves need the rest.
const MAX_SAVED_BYTES: usize = 512 << 10;

/// The leader's copy of the records. Every write is conditional on the version of this copy.
#[derive(Clone)]
pub struct MoveRecords {
    api: Api<ConfigMap>,
    election: Arc<Election>,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    /// `None` while a write may or may not have happened.
    version: Option<String>,
    created: Timestamp,
    /// By the PodMigration's UID.
    moves: BTreeMap<String, PodMigration>,
}

/// A PodMigration as it is recorded: without the metadata that does not concern its move.
pub fn record_of(migration: &PodMigration) -> PodMigration {
    let only = |map: &BTreeMap<String, String>, keys: &[&str]| {
        let kept = keys.iter().filter_map(|&key| map.get_key_value(key));
        let kept =
            BTreeMap::from_iter(kept.map(|(key, value)| (key.clone(), format!("{value:.64}"))));
        (!kept.is_empty()).then_some(kept)
    };
    PodMigration {
        metadata: ObjectMeta {
            name: migration.metadata.name.clone(),
            namespace: migration.namespace(),
            uid: migration.uid(),
            deletion_timestamp: migration.metadata.deletion_timestamp.clone(),
            labels: only(migration.labels(), &[PLANNED, MAKES_ROOM]),
            annotations: only(migration.annotations(), &[STEERED]),
            ..ObjectMeta::default()
        },
        spec: migration.spec.clone(),
        status: migration.status.clone(),
    }
}

/// The records as they are stored, for a program that may not be the leader.
pub async fn read(client: &Client) -> Result<Vec<PodMigration>> {
    let stored = Api::<ConfigMap>::default_namespaced(client.clone())
        .get_opt(MOVE_RECORDS)
        .await?;
    Ok(stored
        .iter()
        .flat_map(parse)
        .map(|(_, record)| record)
        .collect())
}

fn parse(stored: &ConfigMap) -> impl Iterator<Item = (String, PodMigration)> {
    stored.data.iter().flatten().filter_map(|(uid, json)| {
        let record = serde_json::from_str(json).ok();
        if record.is_none() {
            warn!(
                key = uid,
                "skipping a damaged key of ConfigMap {MOVE_RECORDS}"
            );
        }
        Some((uid.clone(), record?))
    })
}

impl MoveRecords {
    pub fn new(client: Client, election: Arc<Election>) -> Self {
        Self {
            api: Api::default_namespaced(client),
            election,
            cache: Arc::default(),
        }
    }

    /// Takes the records over from earlier leaders. Only the first leader ever to do so finds no
    /// ConfigMap, and adopts the moves that `adopt` gives.
    pub async fn load(
        &self,
        adopt: impl Future<Output = Result<Vec<PodMigration>>>,
    ) -> Result<Vec<PodMigration>> {
        let mut cache = self.cache.lock().await;
        if !self.fence(&mut cache).await? {
            let adopted = adopt.await?;
            let keyed = |it: &PodMigration| (text(&it.metadata.uid).to_owned(), record_of(it));
            cache.moves = adopted.iter().map(keyed).collect();
            self.create(&mut cache).await?;
        }
        Ok(cache.moves.values().cloned().collect())
    }

    /// Older PodMigrations may hold a pod that a release without records has saved.
    pub async fn kept_since(&self) -> Timestamp {
        self.cache.lock().await.created
    }

    pub async fn get(&self, migration: &PodMigration) -> Result<Option<PodMigration>> {
        let cache = self.current().await?;
        Ok(cache.moves.get(text(&migration.metadata.uid)).cloned())
    }

    /// Records `after`, or drops the record if there is none. It fails if the record has moved on from `before`.
    pub async fn replace(&self, before: &PodMigration, after: Option<&PodMigration>) -> Result<()> {
        let uid = text(&before.metadata.uid);
        let mut cache = self.current().await?;
        let is_current = match cache.moves.get(uid) {
            Some(record) => record.status == before.status,
            None => !before.phase().is_in_flight(),
        };
        ensure!(is_current, "its record has changed");
        let after = after.map(record_of);
        let json = after.as_ref().map(serde_json::to_string).transpose()?;
        let patch =
            json!({"metadata": {"resourceVersion": cache.version.take()}, "data": {uid: json}});
        let stored = self.patch(patch).await?;
        cache.version = stored
            .with_context(|| format!("ConfigMap {MOVE_RECORDS} is gone"))?
            .resource_version();
        match after {
            Some(record) => cache.moves.insert(uid.to_owned(), record),
            None => cache.moves.remove(uid),
        };
        Ok(())
    }

    /// Why a pod's copy could not be saved, if it could not.
    pub async fn lack_of_room(&self, saved_pod: &str) -> Option<String> {
        let cache = self.cache.lock().await;
        let saved: usize = cache
            .moves
            .values()
            .filter_map(PodMigration::saved_pod)
            .map(str::len)
            .sum();
        if saved_pod.len() > MAX_SAVED_POD_BYTES {
            Some(format!(
                "the pod's manifest is over the limit of {} KiB",
                MAX_SAVED_POD_BYTES >> 10
            ))
        } else {
            (saved + saved_pod.len() > MAX_SAVED_BYTES)
                .then(|| format!("ConfigMap {MOVE_RECORDS} is full of saved pods"))
        }
    }

    async fn current(&self) -> Result<MutexGuard<'_, Cache>> {
        let mut cache = self.cache.lock().await;
        // If someone has deleted the ConfigMap, the copy is all that is left of it.
        if cache.version.is_none() && !self.fence(&mut cache).await? {
            self.create(&mut cache).await?;
        }
        Ok(cache)
    }

    /// Reads the ConfigMap by writing to it. Returns whether it exists.
    async fn fence(&self, cache: &mut Cache) -> Result<bool> {
        let patch = json!({"metadata": {"annotations": {FENCE: jiff::Timestamp::now()}}});
        Ok(self
            .patch(patch)
            .await?
            .map(|stored| cache.set(&stored))
            .is_some())
    }

    async fn patch(&self, patch: Value) -> Result<Option<ConfigMap>> {
        self.election.still_leading()?;
        match self
            .api
            .patch(MOVE_RECORDS, &PatchParams::default(), &Patch::Merge(patch))
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            patched => patched
                .map(Some)
                .with_context(|| format!("cannot write ConfigMap {MOVE_RECORDS}")),
        }
    }

    async fn create(&self, cache: &mut Cache) -> Result<()> {
        let data = cache
            .moves
            .iter()
            .map(|(uid, record)| Ok((uid.clone(), serde_json::to_string(record)?)));
        let new = ConfigMap {
            metadata: ObjectMeta {
                name: Some(MOVE_RECORDS.into()),
                ..ObjectMeta::default()
            },
            data: Some(data.collect::<Result<_>>()?),
            ..ConfigMap::default()
        };
        self.election.still_leading()?;
        let stored = self.api.create(&PostParams::default(), &new).await;
        cache.set(&stored.with_context(|| format!("cannot create ConfigMap {MOVE_RECORDS}"))?);
        Ok(())
    }
}

impl Cache {
    fn set(&mut self, stored: &ConfigMap) {
        *self = Self {
            version: stored.resource_version(),
            created: stored
                .creation_timestamp()
                .map(|time| timestamp(time.0))
                .unwrap_or_default(),
            moves: parse(stored).collect(),
        };
    }
}
