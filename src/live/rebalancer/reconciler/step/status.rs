//! Every write of a move's status, up to its end.

use std::time::Duration;

use anyhow::Result;
use metrics::counter;

use super::super::environment::Environment;
use super::super::messages::{UNCONFIRMED, UNDOING};
use super::{AT_ONCE, FIRST_RETRY, Reconciler, Requeue};
use crate::decide::rebalance::migration::{Outcome, Phase};
use crate::live::api::pod_migration::Status;
use crate::live::rebalancer::history::Effect;

impl<E: Environment> Reconciler<E> {
    pub(super) async fn roll_back(&mut self, cause: &str) -> Result<Requeue> {
        self.enter(Phase::RollingBack, format!("{UNDOING}{cause}"), None)
            .await
    }

    /// The replacement is gone by the end of a rollback, so its reason is taken from the status.
    pub(super) fn cause_of_rollback(&self) -> Option<String> {
        let message = self.migration.status.as_ref()?.message.as_ref()?;
        Some(message.strip_prefix(UNDOING)?.to_owned())
    }

    /// A move counts against the caps from its first effect on a pod.
    fn effect(&self) -> Effect {
        match self.migration.phase() {
            Phase::Pending | Phase::Planned => Effect::None,
            Phase::Surging | Phase::Evicting if self.surely_untouched => Effect::None,
            _ => Effect::Possible,
        }
    }

    pub(super) async fn retry_later(
        &mut self,
        reason: String,
        message: String,
        max: Duration,
    ) -> Result<Requeue> {
        self.set_status(self.migration.phase(), reason, message, |_| {})
            .await?;
        Ok(Requeue::After(self.backoff.fail(FIRST_RETRY, max)))
    }

    pub(super) async fn enter(
        &mut self,
        phase: Phase,
        message: String,
        saved_pod: Option<String>,
    ) -> Result<Requeue> {
        self.set_status(phase, format!("{phase:?}"), message, |status| {
            status.saved_pod = saved_pod.or(status.saved_pod.take());
        })
        .await?;
        Ok(AT_ONCE)
    }

    pub(super) async fn finish(
        &mut self,
        outcome: Outcome,
        detail: Option<String>,
    ) -> Result<Requeue> {
        self.env
            .record(&self.migration, outcome, self.effect())
            .await?;
        let message = match detail {
            Some(detail) => format!("{outcome}: {detail}"),
            None => outcome.to_string(),
        };
        let is_evicted = self.migration.phase() == Phase::Replacing;
        // A Recreate times out only while its copy exists.
        let pod_is_still_there = outcome == Outcome::TimedOut
            || !matches!(self.migration.phase(), Phase::Pending | Phase::Replacing);
        self.set_status(outcome.phase(), outcome.name(), message, |status| {
            if pod_is_still_there {
                status.saved_pod = None;
            }
            // A checkpoint that was not needed is deleted with the move's record.
            if let Some(unused) = status.checkpoint.take_if(|it| !it.is_settled()) {
                status.checkpoint = is_evicted.then(|| unused.lost(UNCONFIRMED));
            }
        })
        .await?;
        let phase = format!("{:?}", outcome.phase());
        counter!("trimtab_migrations_total", "phase" => phase, "reason" => outcome.name())
            .increment(1);
        self.close().await
    }

    pub(super) async fn close(&self) -> Result<Requeue> {
        self.env.close(&self.migration).await?;
        Ok(Requeue::Never)
    }

    pub(super) async fn set_status(
        &mut self,
        phase: Phase,
        reason: String,
        message: String,
        also: impl FnOnce(&mut Status),
    ) -> Result<()> {
        let now = self.env.wall_clock();
        self.update_status(|status| {
            status.set(phase, reason, message, now);
            also(status);
        })
        .await
    }

    /// Writes only if something has changed.
    pub(super) async fn update_status(&mut self, change: impl FnOnce(&mut Status)) -> Result<()> {
        let mut status = self.migration.status.clone().unwrap_or_default();
        change(&mut status);
        if self.migration.status.as_ref() != Some(&status) {
            self.migration = self.env.write_status(&self.migration, status).await?;
        }
        Ok(())
    }
}
