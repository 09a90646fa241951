//! Writes to a PodMigration itself. Each is conditional on the version that was read.

use anyhow::Result;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::events::EventType;
use kube::{Api, Resource, ResourceExt};
use metrics::counter;
use serde_json::{Value, json};

use super::Leader;
use crate::decide::rebalance::migration::{Outcome, Phase};
use crate::decide::rebalance::record::Verdict;
use crate::live::migration::{FINALIZER, FINISHED, PodMigration, Status, micro_time};
use crate::live::state::now;

impl Status {
    pub(super) fn explain(&mut self, phase: Phase, reason: String, message: String) {
        if self.phase != phase || self.phase_since.is_none() {
            self.phase_since = Some(micro_time(now()));
        }
        (self.phase, self.reason, self.message) = (phase, Some(reason), Some(message));
    }
}

impl Leader {
    /// For a write that follows at once.
    pub(super) fn api_of(&self, migration: &PodMigration) -> Result<Api<PodMigration>> {
        self.app.election.still_leading()?;
        Ok(Api::namespaced(
            self.app.client.clone(),
            migration.namespace_name(),
        ))
    }

    pub(super) async fn update(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut Status),
    ) -> Result<()> {
        self.open[index] = self.write_status(self.open[index].clone(), change).await?;
        Ok(())
    }

    /// Writes only what has changed, and tells of each new reason in an Event.
    pub(super) async fn write_status(
        &self,
        mut migration: PodMigration,
        change: impl FnOnce(&mut Status),
    ) -> Result<PodMigration> {
        let before = migration.status.clone().unwrap_or_default();
        let mut status = before.clone();
        change(&mut status);
        if status == before {
            return Ok(migration);
        }
        migration.status = Some(status.clone());
        let written = self
            .api_of(&migration)?
            .replace_status(&migration.name_any(), &PostParams::default(), &migration)
            .await?;
        if let (Some(reason), Some(message)) = (&status.reason, &status.message)
            && status.reason != before.reason
        {
            let trouble = matches!(
                status.phase,
                Phase::Blocked | Phase::Failed | Phase::RollingBack
            );
            self.app.events.publish(
                written.object_ref(&()),
                if trouble {
                    EventType::Warning
                } else {
                    EventType::Normal
                },
                reason,
                message,
            );
        }
        Ok(written)
    }

    pub(super) async fn finish(
        &mut self,
        index: usize,
        outcome: Outcome,
        detail: Option<String>,
    ) -> Result<()> {
        let migration = self.open[index].clone();
        let (name, mut record) = (migration.name(), self.record.clone());
        let misses = if migration.is_planned()
            || migration.phase() == Phase::Replacing
            || outcome.verdict() != Verdict::Refused
        {
            record.end(&name, outcome.verdict(), now())
        } else {
            // Nothing was disturbed, and whoever wrote it may want to try again at once.
            record.withdraw(&name);
            0
        };
        let breaker = match migration.plan() {
            Some(plan) if outcome == Outcome::Unseen => {
                self.app.election.still_leading()?;
                self.app
                    .switchboard
                    .set_calling(&plan.scheduler, false)
                    .await?;
                Some(format!("PodMigration {name}: {outcome}"))
            }
            _ if outcome.verdict() == Verdict::Missed
                && misses >= self.app.config.rebalancer.rules().limits.misses_in_a_row =>
            {
                Some(format!(
                    "{misses} moves in a row missed; the last was PodMigration {name}: {outcome}"
                ))
            }
            _ => None,
        };
        if breaker.is_some() {
            record.forgive_misses();
        }
        self.store(record, breaker).await?;

        let message = detail.map_or_else(
            || outcome.to_string(),
            |detail| format!("{outcome}: {detail}"),
        );
        self.update(index, |status| {
            // Before Replacing, the pod is still there.
            if status.phase != Phase::Replacing {
                status.saved_pod = None;
            }
            status.explain(outcome.phase(), outcome.name(), message);
        })
        .await?;
        let (phase, reason) = (format!("{:?}", outcome.phase()), outcome.name());
        counter!("trimtab_migrations_total", "phase" => phase, "reason" => reason).increment(1);
        self.close(index).await
    }

    pub(super) async fn add_finalizer(&mut self, index: usize) -> Result<()> {
        let mut finalizers = self.other_finalizers(index);
        finalizers.push(FINALIZER.to_owned());
        self.patch_metadata(index, json!({"finalizers": finalizers}))
            .await
    }

    pub(super) async fn close(&mut self, index: usize) -> Result<()> {
        self.patch_metadata(
            index,
            json!({"finalizers": self.other_finalizers(index), "labels": {FINISHED: "true"}}),
        )
        .await
    }

    fn other_finalizers(&self, index: usize) -> Vec<String> {
        self.open[index]
            .finalizers()
            .iter()
            .filter(|finalizer| *finalizer != FINALIZER)
            .cloned()
            .collect()
    }

    async fn patch_metadata(&mut self, index: usize, mut metadata: Value) -> Result<()> {
        let migration = &self.open[index];
        metadata["resourceVersion"] = json!(migration.resource_version());
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.open[index] = self
            .api_of(migration)?
            .patch(&migration.name_any(), &PatchParams::default(), &patch)
            .await?;
        Ok(())
    }
}
