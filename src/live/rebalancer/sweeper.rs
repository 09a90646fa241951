//! Removes what moves leave behind: old PodMigrations, and detached pods whose PodMigration is gone,
//! as after its finalizer was removed by hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};
use tokio::time::sleep;
use tracing::info;

use super::actuator::Actuator;
use super::in_flight::InFlightMoves;
use super::migrations::Migrations;
use super::reviewer::awaits_review;
use super::settings::Settings;
use super::{pods, surge};
use crate::cluster::{ObjectName, Timestamp, Uid};
use crate::decide::rebalance::migration::{self, Command, OldPod};
use crate::live::api::names::MIGRATION_LABEL;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::Index;
use crate::live::index::control::StateConfigMaps;
use crate::live::runtime::clock::{now, timestamp};
use crate::live::runtime::object::uid;
use crate::live::runtime::retry::{Errors, Passes};

const MAX_FINISHED_KEPT: usize = 1000;
/// At the default interval, this is about five minutes.
const MAX_PASSES_SKIPPED: u32 = 32;

pub struct Sweeper {
    pub settings: Settings,
    pub client: Client,
    pub index: Index,
    pub in_flight: InFlightMoves,
    pub migrations: Migrations,
    pub actuator: Actuator,
    /// When trimtab began to keep saved pods in its own namespace.
    pub records_since: Timestamp,
}

impl Sweeper {
    pub async fn run(self, errors: Errors) {
        let interval = self.settings.interval;
        let max_backoff = interval * MAX_PASSES_SKIPPED;
        let mut pods = Passes::new(
            "clean up detached pod",
            interval,
            max_backoff,
            errors.clone(),
        );
        let mut migrations = Passes::new("delete PodMigration", interval, max_backoff, errors);
        loop {
            tokio::join!(
                pods.run(self.orphaned_pods(), |name| self.clean_up(name)),
                migrations.run(self.expired_migrations(), |migration| self
                    .delete(migration)),
            );
            sleep(interval).await;
        }
    }

    fn expired_migrations(&self) -> BTreeMap<ObjectName, Arc<PodMigration>> {
        let mut finished = self.index.steering.migrations(PodMigration::is_finished);
        // The namespace with the most gives way first, so that none can push out the others'.
        let mut newer_by_namespace = BTreeMap::<_, usize>::new();
        finished.sort_by_cached_key(|migration| {
            let newer = newer_by_namespace.entry(migration.namespace()).or_default();
            *newer += 1;
            *newer
        });
        let is_expired = |(kept, migration): &(usize, Arc<PodMigration>)| {
            let is_old = migration.time_finished(now()) >= self.settings.keep_for
                && !awaits_review(migration, &self.settings);
            // A pod that an older release saved and never restored is somebody's only copy.
            let created = migration.creation_timestamp().map(|time| timestamp(time.0));
            let holds_a_pod = migration.saved_pod().is_some() && created < Some(self.records_since);
            (is_old || *kept >= MAX_FINISHED_KEPT)
                && !holds_a_pod
                && !self.in_flight.contains(&uid(&migration.metadata))
        };
        let expired = finished.into_iter().enumerate().filter(is_expired);
        expired
            .map(|(_, migration)| (migration.name(), migration))
            .collect()
    }

    async fn delete(&self, migration: Arc<PodMigration>) -> Result<()> {
        self.migrations.delete(&migration).await
    }

    fn orphaned_pods(&self) -> BTreeMap<ObjectName, ObjectName> {
        let cluster = self.index.cluster.snapshot();
        let pods = cluster.pods().map(|(_, pod)| pod.spec());
        pods.filter(|pod| {
            !pod.terminating && self.is_orphaned(pod.template.labels.get(MIGRATION_LABEL))
        })
        .map(|pod| (pod.name.clone(), pod.name.clone()))
        .collect()
    }

    fn is_orphaned(&self, detached_by: Option<&str>) -> bool {
        detached_by.is_some_and(|migration| !self.in_flight.contains(&Uid(migration.into())))
    }

    async fn clean_up(&self, name: ObjectName) -> Result<()> {
        // Another move may have detached it since the watch showed it.
        let is_still_orphaned =
            |pod: &Pod| self.is_orphaned(pod.labels().get(MIGRATION_LABEL).map(String::as_str));
        let pod = pods::get(&self.client, name.namespace(), name.name()).await?;
        let Some(pod) = pod.filter(is_still_orphaned) else {
            return Ok(());
        };
        let paused = StateConfigMaps::new(self.client.clone())
            .read()
            .await?
            .paused;
        let detached = surge::detached_state(&self.client, &self.index.cluster, &pod).await?;
        match migration::resolve_detached(detached, paused) {
            Command::Reattach => self.actuator.reattach(&pod).await?,
            Command::Evict => {
                _ = self
                    .actuator
                    .evict(&pod, OldPod::Detached(detached))
                    .await?
            }
            _ => return Ok(()),
        }
        info!(pod = %name, "cleaning up a pod that an unfinished Surge left behind");
        Ok(())
    }
}
