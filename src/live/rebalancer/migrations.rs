//! The leader's reads and writes of PodMigrations. Each change is conditional on the version that was read.

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::settings::Mode;
use crate::decide::rebalance::migration::Phase;
use crate::live::api::names::{FINALIZER, FINISHED};
use crate::live::api::pod_migration::{PodMigration, Status};
use crate::live::runtime::events::Events;
use crate::live::runtime::lean;
use crate::live::runtime::lease::Election;
use crate::live::runtime::readable::Readable;

#[derive(Clone)]
pub struct Migrations {
    client: Client,
    election: Arc<Election>,
    events: Events,
    mode: Mode,
}

/// Selects the PodMigrations that still need work.
pub fn unfinished() -> ListParams {
    ListParams::default().labels(&format!("{FINISHED}!=true"))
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

    /// The oldest comes first. Those that cannot be read are left to the watch to report.
    pub async fn list(&self, selection: &ListParams) -> Result<Vec<PodMigration>> {
        let api = Api::<Readable<PodMigration>>::all(self.client.clone());
        let listed = match api.list(selection).await {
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
        let mut all: Vec<_> = listed.into_iter().filter_map(Readable::ok).collect();
        all.sort_by_key(|migration| migration.metadata.creation_timestamp.clone());
        Ok(all)
    }

    /// `None` once it is gone, or another has its name.
    pub async fn read_again(
        &self,
        migration: &PodMigration,
    ) -> Result<Option<Readable<PodMigration>>> {
        match lean::find(&self.api(migration), &migration.name_any()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            found => Ok(found?.filter(|found| found.meta().uid == migration.metadata.uid)),
        }
    }

    pub async fn create(&self, migration: &PodMigration) -> Result<PodMigration> {
        self.election.still_leading()?;
        let api = Api::namespaced(self.client.clone(), migration.namespace_name());
        Ok(api.create(&PostParams::default(), migration).await?)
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
            .replace_status(
                &migration.name_any(),
                &PostParams::default(),
                &Readable(Ok(changed.clone())),
            )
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
        Ok(PodMigration {
            metadata: written.meta().clone(),
            ..changed
        })
    }

    pub async fn add_finalizer(&self, migration: &PodMigration) -> Result<PodMigration> {
        let mut finalizers = other_finalizers(migration);
        finalizers.push(FINALIZER);
        Ok(PodMigration {
            metadata: self
                .patch_metadata(migration, json!({"finalizers": finalizers}))
                .await?,
            ..migration.clone()
        })
    }

    pub async fn remove_finalizer(&self, migration: &PodMigration) -> Result<()> {
        let others = other_finalizers(migration);
        if others.len() < migration.finalizers().len() {
            self.patch_metadata(migration, json!({"finalizers": others}))
                .await?;
        }
        Ok(())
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
    ) -> Result<ObjectMeta> {
        metadata["resourceVersion"] = json!(migration.resource_version());
        let patch = Patch::Merge(json!({"metadata": metadata}));
        Ok(self
            .writable(migration)?
            .patch(&migration.name_any(), &PatchParams::default(), &patch)
            .await?
            .meta()
            .clone())
    }

    /// For a write that follows at once.
    fn writable(&self, migration: &PodMigration) -> Result<Api<Readable<PodMigration>>> {
        self.election.still_leading()?;
        Ok(self.api(migration))
    }

    fn api(&self, migration: &PodMigration) -> Api<Readable<PodMigration>> {
        Api::namespaced(self.client.clone(), migration.namespace_name())
    }
}

fn other_finalizers(migration: &PodMigration) -> Vec<&str> {
    let all = migration.finalizers().iter().map(String::as_str);
    all.filter(|&finalizer| finalizer != FINALIZER).collect()
}
