//! The commands that touch a pod, and what follows when one is refused.

use std::time::Duration;

use anyhow::{Context, Result};

use super::super::environment::{Action, Environment};
use super::{AT_ONCE, MAX_RETRY, Reconciler, Requeue};
use crate::decide::rebalance::migration::{self, Command, OldPod, Outcome, Phase};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::{Checkpoint, CheckpointState, Plan};
use crate::live::rebalancer::actuator::Answer;
use crate::live::runtime::clock::micro_time;

/// The pod is down until its copy has been created.
const MAX_CREATE_RETRY: Duration = Duration::from_secs(5);

impl<E: Environment> Reconciler<E> {
    /// Makes the checks that need the API server, and stores the phase in which the pod is first touched.
    pub(super) async fn begin(
        &mut self,
        phase: Phase,
        plan: &Plan,
        pod: &E::Pod,
    ) -> Result<Requeue> {
        match self.env.preflight(&self.migration, plan, pod).await? {
            Answer::Done(saved_pod) => {
                let message = match phase {
                    Phase::Surging => "starting a replacement beside the pod",
                    _ => "evicting the pod",
                };
                let requeue = self.enter(phase, message.into(), saved_pod).await?;
                self.surely_not_evicted = true;
                self.surely_untouched = true;
                Ok(requeue)
            }
            Answer::Refused(why) => {
                self.finish(Outcome::Refused(Refusal::Preflight), Some(why))
                    .await
            }
        }
    }

    pub(super) async fn detach(&mut self, plan: &Plan, pod: &E::Pod) -> Result<Requeue> {
        let deployment = &plan.workload_name;
        let was_untouched = std::mem::take(&mut self.surely_untouched);
        match self
            .env
            .act(&self.migration, Action::Detach { pod, deployment })
            .await?
        {
            Answer::Done(()) => Ok(AT_ONCE),
            Answer::Refused(why) => {
                self.surely_untouched = was_untouched;
                self.finish(Outcome::Refused(Refusal::Preflight), Some(why))
                    .await
            }
        }
    }

    /// The pod is only frozen until its checkpoint is on the target.
    pub(super) async fn evict_once_sent(&mut self, plan: &Plan, pod: &E::Pod) -> Result<Requeue> {
        self.surely_untouched = false;
        self.update_status(|status| _ = status.checkpoint.get_or_insert_with(Checkpoint::default))
            .await?;
        match self.env.send_checkpoint(&self.migration, plan).await? {
            // The agent has kept the answer back for a while, in case it could say more.
            Answer::Done(checkpoint) if checkpoint.state == CheckpointState::Taking => Ok(AT_ONCE),
            Answer::Done(checkpoint) => {
                self.update_status(|status| status.checkpoint = Some(checkpoint))
                    .await?;
                self.evict(plan, pod, OldPod::Running).await
            }
            Answer::Refused(why) => {
                let refusal = Refusal::CheckpointFailed;
                match migration::abandon_eviction(plan.strategy, refusal, self.surely_not_evicted) {
                    Command::Finish(outcome) => self.finish(outcome, Some(why)).await,
                    _ => self.roll_back(&why).await,
                }
            }
        }
    }

    pub(super) async fn evict(
        &mut self,
        plan: &Plan,
        pod: &E::Pod,
        old: OldPod,
    ) -> Result<Requeue> {
        if plan.strategy.recreates() {
            // This makes a new version, so that a late write to end the move cannot drop the saved copy.
            let message = format!(
                "evicting the pod at {}",
                micro_time(self.env.wall_clock()).0
            );
            self.update_status(|status| status.message = Some(message))
                .await?;
        }
        let is_first_attempt = std::mem::take(&mut self.surely_not_evicted);
        let was_untouched = std::mem::take(&mut self.surely_untouched);
        let Answer::Refused(why) = self
            .env
            .act(&self.migration, Action::Evict(pod, old))
            .await?
        else {
            return Ok(AT_ONCE);
        };
        self.surely_untouched = was_untouched;
        match migration::abandon_eviction(plan.strategy, Refusal::EvictionRefused, is_first_attempt)
        {
            Command::Finish(outcome) => self.finish(outcome, Some(why)).await,
            Command::Enter(Phase::RollingBack) => self.roll_back(&why).await,
            _ => {
                let message = format!("the old pod cannot be evicted yet: {why}");
                self.retry_later(Refusal::EvictionRefused.name(), message, MAX_RETRY)
                    .await
            }
        }
    }

    pub(super) async fn create_copy(&mut self) -> Result<Requeue> {
        let saved_pod = self.migration.saved_pod().context("no pod was saved")?;
        let Answer::Refused(why) = self
            .env
            .act(&self.migration, Action::Create { saved_pod })
            .await?
        else {
            return Ok(AT_ONCE);
        };
        // Holding on would keep the namespace from ever being deleted.
        if self.env.is_namespace_terminating(&self.migration).await? {
            return self
                .finish(Outcome::Refused(Refusal::Cancelled), Some(why))
                .await;
        }
        let message =
            format!("the pod cannot be created again yet, and trimtab keeps its copy: {why}");
        self.retry_later("CreateRefused".into(), message, MAX_CREATE_RETRY)
            .await
    }
}
