//! The leader's reads and writes of PodMigrations. Each change is conditional on the version that was read.

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::settings::Mode;
use crate::decide::rebalance::migration::Phase;
use crate::live::api::names::{FINALIZER, FINISHED};
use crate::live::api::pod_migration::{PodMigration, Status};
use crate::live::runtime::events::Events;
use crate::live::runtime::lease::Election;

#[derive(Clone)]
pub struct Migrations {
    client: Client,
    election: Arc<Election>,
    events: Events,
    mode: Mode,
}

/// Selects the PodMigrations that still need work.
pub fn unfinished() -> ListParams {
    ListParams::default().labels(&format!("!{FINISHED}"))
}

impl Migrations {
    pub fn new(client: Client, election: Arc<Election>, events: Events, mode: Mode) -> Self {
        Self {
            client,
            election,
            events,
            mode,
        }
    }

    /// Oldest first.
    pub async fn list_unfinished(&self) -> Result<Vec<PodMigration>> {
        let mut all = match Api::<PodMigration>::all(self.client.clone())
            .list(&unfinished())
            .await
        {
            // Only active mode needs the CRD.
            Err(kube::Error::Api(status))
                if self.mode != Mode::Active
                    && (status.is_not_found() || status.is_forbidden()) =>
            {
                Vec::new()
            }
            listed => {
                listed
                    .context("cannot list PodMigrations; is manifests/crds applied?")?
                    .items
            }
        };
        all.sort_by_key(|migration| migration.metadata.creation_timestamp.clone());
        Ok(all)
    }

    /// `None` once it is finished or gone. It is a list, since trimtab's RBAC need not allow a get.
    pub async fn read_again(&self, migration: &PodMigration) -> Result<Option<PodMigration>> {
        let named = unfinished().fields(&format!("metadata.name={}", migration.name_any()));
        let api = Api::<PodMigration>::namespaced(self.client.clone(), migration.namespace_name());
        match api.list(&named).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            listed => Ok(listed?
                .into_iter()
                .find(|found| found.metadata.uid == migration.metadata.uid)),
        }
    }

    pub async fn create(&self, migration: &PodMigration) -> Result<PodMigration> {
        Ok(self
            .writable(migration)?
            .create(&PostParams::default(), migration)
            .await?)
    }

    /// Also publishes each new reason as an Event.
    pub async fn write_status(
        &self,
        migration: &PodMigration,
        status: Status,
    ) -> Result<PodMigration> {
        let changed = PodMigration {
            status: Some(status),
            ..migration.clone()
        };
        let written = self
            .writable(migration)?
            .replace_status(&migration.name_any(), &PostParams::default(), &changed)
            .await?;
        if let Some(Status {
            phase,
            reason: Some(reason),
            message: Some(message),
            ..
        }) = &changed.status
            && reason != migration.reason()
        {
            let type_ = match phase {
                Phase::Blocked | Phase::Failed | Phase::RollingBack => EventType::Warning,
                _ => EventType::Normal,
            };
            self.events
                .publish(written.object_ref(&()), type_, reason, message);
        }
        Ok(written)
    }

    pub async fn add_finalizer(&self, migration: &PodMigration) -> Result<PodMigration> {
        let mut finalizers = other_finalizers(migration);
        finalizers.push(FINALIZER);
        self.patch_metadata(migration, json!({"finalizers": finalizers}))
            .await
    }

    /// Labels it as finished, and lets it be deleted.
    pub async fn close(&self, migration: &PodMigration) -> Result<()> {
        let metadata =
            json!({"finalizers": other_finalizers(migration), "labels": {FINISHED: "true"}});
        self.patch_metadata(migration, metadata).await.map(drop)
    }

    pub async fn delete(&self, migration: &PodMigration) -> Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: migration.uid(),
            resource_version: None,
        });
        self.writable(migration)?
            .delete_opt(&migration.name_any(), &params)
            .await?;
        Ok(())
    }

    async fn patch_metadata(
        &self,
        migration: &PodMigration,
        mut metadata: Value,
    ) -> Result<PodMigration> {
        metadata["resourceVersion"] = json!(migration.resource_version());
        let patch = Patch::Merge(json!({"metadata": metadata}));
        Ok(self
            .writable(migration)?
            .patch(&migration.name_any(), &PatchParams::default(), &patch)
            .await?)
    }

    /// For a write that follows at once.
    fn writable(&self, migration: &PodMigration) -> Result<Api<PodMigration>> {
        self.election.still_leading()?;
        Ok(Api::namespaced(
            self.client.clone(),
            migration.namespace_name(),
        ))
    }
}

fn other_finalizers(migration: &PodMigration) -> Vec<&str> {
    let all = migration.finalizers().iter().map(String::as_str);
    all.filter(|&finalizer| finalizer != FINALIZER).collect()
}
