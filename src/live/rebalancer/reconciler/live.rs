//! The reconciler's `Environment` in a real cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;

use super::environment::{Action, Admitted, Environment, Observation};
use super::observer::Observer;
use super::recreate;
use crate::cluster::Timestamp;
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::Outcome;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::{Plan, PodMigration, Status};
use crate::live::rebalancer::actuator::{Actuator, Answer};
use crate::live::rebalancer::migrations::Migrations;
use crate::live::rebalancer::surge;
use crate::live::runtime::clock::now;
use crate::live::runtime::object::text;

#[derive(Clone)]
pub struct LiveEnvironment {
    pub(super) observer: Arc<Observer>,
    pub(super) migrations: Migrations,
    actuator: Actuator,
    started: Instant,
}

impl LiveEnvironment {
    pub fn new(observer: Observer, migrations: Migrations, actuator: Actuator) -> Self {
        Self {
            observer: Arc::new(observer),
            migrations,
            actuator,
            started: Instant::now(),
        }
    }

    async fn create_copy(&self, migration: &PodMigration, saved_pod: &str) -> Result<Answer<()>> {
        let second_scheduler = &self.observer.index.second_scheduler;
        let name = second_scheduler
            .settings()
            .cloned()
            .unwrap_or_default()
            .name;
        // A cancelled move may be part of an uninstall, and the only copy must not wait for a scheduler that is going.
        let is_going =
            migration.metadata.deletion_timestamp.is_some() || second_scheduler.is_down(&name);
        let copy = recreate::restore(saved_pod, is_going.then_some(&name))?;
        self.actuator
            .create(migration.namespace_name(), &copy)
            .await
    }
}

impl Environment for LiveEnvironment {
    type Pod = Pod;

    fn wall_clock(&self) -> Timestamp {
        now()
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    async fn read_again(&self, migration: &PodMigration) -> Result<Option<PodMigration>> {
        self.migrations.read_again(migration).await
    }

    async fn write_status(&self, migration: &PodMigration, status: Status) -> Result<PodMigration> {
        self.migrations.write_status(migration, status).await
    }

    async fn add_finalizer(&self, migration: &PodMigration) -> Result<PodMigration> {
        self.migrations.add_finalizer(migration).await
    }

    async fn close(&self, migration: &PodMigration) -> Result<()> {
        self.migrations.close(migration).await
    }

    async fn admit(&self, migration: &PodMigration) -> Result<Result<Admitted, Refusal>> {
        match self.observer.halt_by_watch(migration) {
            Some(halt) => Ok(Err(halt)),
            None => self.observer.admission.admit(migration).await,
        }
    }

    async fn withdraw(&self, migration: &PodMigration) -> Result<()> {
        let history = self.observer.admission.history.writer().await;
        history.withdraw(migration).await
    }

    async fn record(&self, migration: &PodMigration, outcome: Outcome) -> Result<()> {
        let history = self.observer.admission.history.writer().await;
        history.end(migration, outcome).await
    }

    async fn observe(&self, migration: &PodMigration, plan: &Plan) -> Result<Observation<Pod>> {
        self.observer.observe(migration, plan).await
    }

    async fn preflight(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        pod: &Pod,
    ) -> Result<Answer<Option<String>>> {
        let client = &self.observer.client;
        Ok(match plan.strategy {
            Strategy::Evict => Answer::Done(None),
            Strategy::Surge => surge::preflight(client, pod).await?.map(|()| None),
            Strategy::Recreate => recreate::preflight(client, pod, migration).await?.map(Some),
        })
    }

    async fn act(&self, migration: &PodMigration, action: Action<'_, Pod>) -> Result<Answer<()>> {
        match action {
            Action::Detach { pod, deployment } => {
                self.actuator
                    .detach(pod, text(&migration.metadata.uid), deployment)
                    .await
            }
            Action::Reattach(pod) => self.actuator.reattach(pod).await.map(Answer::Done),
            Action::Evict(pod, old) => self.actuator.evict(pod, old).await,
            Action::Create { saved_pod } => self.create_copy(migration, saved_pod).await,
        }
    }

    async fn is_namespace_terminating(&self, migration: &PodMigration) -> Result<bool> {
        recreate::is_namespace_terminating(&self.observer.client, migration.namespace_name()).await
    }
}
