//! Looks at a move a while after it: what it really gained, and whether the workload suffered.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Resource;
use kube::runtime::events::EventType;

use super::gain;
use super::health::HealthCheck;
use super::history::StoredHistory;
use super::migrations::Migrations;
use super::settings::Settings;
use crate::decide::rebalance::migration::Phase;
use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::index::Index;
use crate::live::runtime::clock::{now, timestamp};
use crate::live::runtime::events::Events;
use crate::live::runtime::retry::{Errors, Passes};

pub struct Reviewer {
    pub settings: Settings,
    pub health: HealthCheck,
    pub index: Index,
    pub history: StoredHistory,
    pub migrations: Migrations,
    pub events: Events,
}

/// A review that keeps failing is given up once it is `keepFor` overdue.
pub fn awaits_review(migration: &PodMigration, settings: &Settings) -> bool {
    let is_unreviewed = migration.status.as_ref().is_some_and(|status| {
        status.phase == Phase::Succeeded && status.plan.is_some() && status.reviewed.is_none()
        // The watch keeps no saved pod, so a write from its copy would lose it.
        && status.saved_pod.is_none()
    });
    is_unreviewed
        && migration.time_finished(now()) < settings.review_after.saturating_add(settings.keep_for)
}

impl Reviewer {
    pub async fn run(self, errors: Errors) {
        let settings = &self.settings;
        // Moves go on while a review waits, so a failing one is tried again at the next chance.
        let interval = settings.interval;
        let mut passes = Passes::new("review PodMigration", interval, Duration::ZERO, errors);
        loop {
            let due = self.index.steering.migrations(|migration| {
                migration.is_finished()
                    && awaits_review(migration, settings)
                    && migration.time_in_phase(now()) >= settings.review_after
            });
            let due = due
                .into_iter()
                .map(|migration| (migration.name(), migration))
                .collect();
            passes.run(due, |migration| self.review(migration)).await;
            tokio::time::sleep(interval).await;
        }
    }

    async fn review(&self, migration: Arc<PodMigration>) -> Result<()> {
        let mut migration = Arc::unwrap_or_clone(migration);
        let mut status = migration.status.clone().unwrap_or_default();
        let plan = status.plan.clone().context("it has no plan")?;
        // The gain is stored first, since the health queries may fail for a long time.
        if status.measured_gain.is_none()
            && let Some(gain) = self.measure_gain(&migration, &plan)
        {
            status.measured_gain = Some(gain);
            migration = self
                .migrations
                .write_status(&migration, status.clone())
                .await?;
        }

        let reviewed_at = migration.phase_since().unwrap_or_default() + self.settings.review_after;
        let period = timestamp(plan.made.0)..reviewed_at;
        if let Some(regression) = self
            .health
            .regression(&migration.workload(&plan), &period)
            .await?
        {
            self.events.publish(
                migration.object_ref(&()),
                EventType::Warning,
                "WorkloadSuffered",
                &regression,
            );
            let reason = format!("PodMigration {}: {regression}", migration.name());
            self.history
                .writer()
                .await
                .trip_breaker(&migration, &plan, reason)
                .await?;
        }
        status.reviewed = Some(true);
        self.migrations
            .write_status(&migration, status)
            .await
            .map(drop)
    }

    fn measure_gain(&self, migration: &PodMigration, plan: &Plan) -> Option<f64> {
        // The cost before the move is only known for the planned pair of nodes.
        if migration.is_on_target() != Some(true) {
            return None;
        }
        let after = gain::cost_of(
            &self.index.cluster.snapshot(),
            &migration.workload(plan),
            [&plan.source, &plan.target],
            now(),
        )?;
        Some(gain::rounded(plan.cost_before as f32 - after))
    }
}
