//! Where the reconciler keeps a move: in its PodMigration until it is admitted, and then in its record.
//!
//! Nothing that happens to the PodMigration after that can do more than cancel the move.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tokio::time::timeout;
use tracing::debug;

use crate::decide::rebalance::migration::Phase;
use crate::live::api::names::STEERED;
use crate::live::api::pod_migration::{PodMigration, Status};
use crate::live::rebalancer::migrations::Migrations;
use crate::live::rebalancer::records::{MoveRecords, record_of};
use crate::live::runtime::readable::Readable;

/// A slow webhook on PodMigrations must leave a step the time to restore a pod.
const SHOW_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct MoveStore {
    pub migrations: Migrations,
    pub records: MoveRecords,
}

impl MoveStore {
    /// `None` once the move needs no more work.
    pub async fn read_again(&self, migration: &PodMigration) -> Result<Option<PodMigration>> {
        let found = self.migrations.read_again(migration).await?;
        let Some(record) = self.records.get(migration).await? else {
            let unfinished = found.and_then(Readable::ok).filter(|it| !it.is_finished());
            return Ok(unfinished.map(as_request));
        };
        let shown = found.map(|found| without_status_if_unreadable(found, &record));
        let updated = with_changes(&record, shown.as_ref());
        if updated.metadata != record.metadata {
            self.records.replace(&record, Some(&updated)).await?;
        }
        Ok(Some(match shown {
            Some(shown) => self.try_to_show(updated, shown).await,
            None => updated,
        }))
    }

    pub async fn write_status(
        &self,
        migration: &PodMigration,
        status: Status,
    ) -> Result<PodMigration> {
        if migration.phase().is_in_flight() {
            let record = record_of(&PodMigration {
                status: Some(status),
                ..migration.clone()
            });
            self.records.replace(migration, Some(&record)).await?;
            return Ok(match migration.metadata.resource_version {
                Some(_) => self.try_to_show(record, migration.clone()).await,
                None => record,
            });
        }
        // A move begins only if its status can be written, so that none goes on unseen.
        let written = self.migrations.write_status(migration, status).await?;
        if written.phase().is_in_flight() {
            self.records.replace(migration, Some(&written)).await?;
        }
        Ok(written)
    }

    /// Labels the PodMigration as finished, removes its finalizer, and drops the record.
    pub async fn close(&self, migration: &PodMigration) -> Result<()> {
        let Some(record) = self.records.get(migration).await? else {
            return self.migrations.close(migration).await;
        };
        if let Some(found) = self.migrations.read_again(migration).await? {
            let shown = without_status_if_unreadable(found, &record);
            self.migrations
                .close(&self.show(&record, &shown).await?)
                .await?;
        }
        self.records.replace(&record, None).await
    }

    /// Returns the record with the metadata that a write to its PodMigration needs.
    async fn try_to_show(&self, mut record: PodMigration, shown: PodMigration) -> PodMigration {
        let shown = match timeout(SHOW_TIMEOUT, self.show(&record, &shown)).await {
            Ok(Ok(written)) => written,
            _ => {
                debug!(migration = %record.name(), "cannot write a status; the next step tries again");
                shown
            }
        };
        record.metadata.resource_version = shown.metadata.resource_version;
        record.metadata.finalizers = shown.metadata.finalizers;
        record
    }

    async fn show(&self, record: &PodMigration, shown: &PodMigration) -> Result<PodMigration> {
        let mut status = record.status.clone().unwrap_or_default();
        // A pod that could not be restored is handed back to its owner.
        if !status.phase.is_final() {
            status.saved_pod = None;
        }
        // Numbers may lose their last digit on the way, so they are not compared.
        let essence = |it: &Status| {
            (
                it.phase,
                it.reason.clone(),
                it.message.clone(),
                it.replacement.clone(),
                it.saved_pod.is_some(),
                it.checkpoint.clone(),
            )
        };
        if shown.status.as_ref().map(essence) == Some(essence(&status)) {
            return Ok(shown.clone());
        }
        self.migrations.write_status(shown, status).await
    }
}

/// A PodMigration without a record is only a request, whatever its status says.
fn as_request(mut migration: PodMigration) -> PodMigration {
    if let Some(status) = migration.status.as_mut().filter(|it| !it.phase.is_final()) {
        status.phase = Phase::Pending;
        status.plan = None;
        status.replacement = None;
        status.checkpoint = None;
    }
    migration
}

fn without_status_if_unreadable(
    found: Readable<PodMigration>,
    record: &PodMigration,
) -> PodMigration {
    found.0.unwrap_or_else(|unreadable| PodMigration {
        metadata: unreadable.metadata,
        spec: record.spec.clone(),
        status: None,
    })
}

/// The record, with what its PodMigration may add: the replacement that was steered, and a cancellation.
fn with_changes(record: &PodMigration, shown: Option<&PodMigration>) -> PodMigration {
    let mut updated = record.clone();
    if let Some(steered) = shown.and_then(|shown| shown.annotations().get(STEERED)) {
        updated
            .annotations_mut()
            .entry(STEERED.into())
            .or_insert(steered.clone());
    }
    // The replicas steer by the status, so a move cannot go on with one that is not its own.
    let route = |it: &PodMigration| {
        let plan = it.plan_in_flight()?;
        Some((
            plan.source.clone(),
            plan.target.clone(),
            plan.controller_uid.clone(),
        ))
    };
    let is_wanted =
        shown.is_some_and(|shown| !shown.is_cancelled() && route(shown) == route(record));
    if record.phase().is_in_flight() && !is_wanted && !record.is_cancelled() {
        updated.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::now()));
    }
    record_of(&updated)
}
