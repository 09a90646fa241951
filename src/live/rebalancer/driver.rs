//! Takes one step of a move: find the facts, ask `decide` for a command, carry it out.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::actuator::Answer;
use super::{Leader, recreate, surge};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{self, Command, OldPod, Outcome, Phase};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::migration::{Plan, PodMigration};

impl Leader {
    pub(super) async fn advance(&mut self, index: usize) -> Result<()> {
        let migration = self.open[index].clone();
        let Some(plan) = migration.plan_in_flight() else {
            return if migration.phase().is_final() {
                self.close(index).await
            } else {
                self.admit(index).await
            };
        };
        let findings = self.find_out(&migration, plan).await?;
        self.update(index, |status| {
            status.replacement = findings.replacement.or(status.replacement.take());
            status.saved_pod.take_if(|_| findings.restored);
        })
        .await?;

        let (facts, pod) = (findings.facts, findings.pod.as_ref());
        let pod = pod.context("the pod is gone");
        match migration::next(&facts, &self.app.config.rebalancer.timing()) {
            Command::Wait => Ok(()),
            // This replica could not steer the replacement. If that lasts, the plan expires.
            Command::Enter(Phase::Surging | Phase::Evicting) | Command::Detach | Command::Evict
                if facts.old == OldPod::Running && !self.watch_shows(&migration) =>
            {
                Ok(())
            }
            Command::Enter(phase @ (Phase::Surging | Phase::Evicting)) => {
                self.begin(index, phase, plan.strategy, pod?).await
            }
            Command::Enter(phase) => {
                let cause = facts.halt.or(facts.objection).map(|it| it.to_string());
                self.enter(index, phase, cause, None).await
            }
            Command::Detach => self.detach(index, plan, pod?).await,
            Command::Reattach => self.app.actuator().reattach(pod?).await,
            Command::Evict => self.evict(index, plan, pod?, facts.old).await,
            Command::Create => self.create_copy(index).await,
            Command::Finish(outcome) => self.finish(index, outcome, None).await,
        }
    }

    async fn detach(&mut self, index: usize, plan: &Plan, pod: &Pod) -> Result<()> {
        let uid = self.open[index].uid().unwrap_or_default();
        let answer = self
            .app
            .actuator()
            .detach(pod, &uid, &plan.workload_name)
            .await?;
        match answer {
            Answer::Done(()) => Ok(()),
            Answer::Refused(why) => {
                self.finish(index, Outcome::Refused(Refusal::Preflight), Some(why))
                    .await
            }
        }
    }

    async fn evict(&mut self, index: usize, plan: &Plan, pod: &Pod, old: OldPod) -> Result<()> {
        if plan.strategy == Strategy::Recreate {
            // A new version, so that a late write to end the move cannot drop the saved copy.
            let message = format!("evicting the pod at {}", jiff::Timestamp::now());
            self.update(index, |status| status.message = Some(message))
                .await?;
        }
        let none_before = self.not_evicted.remove(&plan.pod_uid);
        let Answer::Refused(why) = self.app.actuator().evict(pod, old).await? else {
            return Ok(());
        };
        match migration::abandon_eviction(plan.strategy, Refusal::EvictionRefused, none_before) {
            Command::Finish(outcome) => self.finish(index, outcome, Some(why)).await,
            Command::Enter(phase) => self.enter(index, phase, Some(why), None).await,
            _ => {
                let message = format!("the old pod cannot be evicted yet: {why}");
                self.hindered(index, "EvictionRefused", message).await
            }
        }
    }

    fn watch_shows(&self, migration: &PodMigration) -> bool {
        self.app
            .state
            .steering
            .lock()
            .migrations()
            .any(|seen| seen.metadata.uid == migration.metadata.uid && seen.phase().is_in_flight())
    }

    async fn hindered(&mut self, index: usize, reason: &str, message: String) -> Result<()> {
        self.put_off(index);
        self.update(index, |status| {
            status.explain(status.phase, reason.into(), message)
        })
        .await
    }

    /// Makes the checks that need the API server, and stores the phase in which the pod is first touched.
    async fn begin(
        &mut self,
        index: usize,
        phase: Phase,
        strategy: Strategy,
        pod: &Pod,
    ) -> Result<()> {
        let client = &self.app.client;
        let prepared = match strategy {
            Strategy::Evict => Answer::Done(None),
            Strategy::Surge => surge::preflight(client, pod).await?.map(|()| None),
            Strategy::Recreate => recreate::preflight(client, pod, &self.open[index])
                .await?
                .map(Some),
        };
        match prepared {
            Answer::Done(copy) => {
                self.enter(index, phase, None, copy).await?;
                self.not_evicted.extend(pod.uid());
                Ok(())
            }
            Answer::Refused(why) => {
                self.finish(index, Outcome::Refused(Refusal::Preflight), Some(why))
                    .await
            }
        }
    }

    async fn enter(
        &mut self,
        index: usize,
        phase: Phase,
        cause: Option<String>,
        copy: Option<String>,
    ) -> Result<()> {
        let message = match phase {
            Phase::Surging => "starting a replacement beside the pod".to_owned(),
            Phase::Evicting => "evicting the pod".to_owned(),
            Phase::RollingBack => format!(
                "undoing the move: {}",
                cause.as_deref().unwrap_or("it did not finish in time")
            ),
            _ => "waiting for the replacement".to_owned(),
        };
        self.update(index, |status| {
            status.explain(phase, format!("{phase:?}"), message);
            status.saved_pod = copy.or(status.saved_pod.take());
        })
        .await
    }

    async fn create_copy(&mut self, index: usize) -> Result<()> {
        let migration = &self.open[index];
        let copy = migration
            .status
            .as_ref()
            .and_then(|status| status.saved_pod.as_deref())
            .context("status.savedPod is missing")?;
        // A cancelled move may be part of an uninstall, and the only copy must not wait for a scheduler that is going.
        let second = self
            .app
            .config
            .second_scheduler
            .clone()
            .unwrap_or_default()
            .name;
        let going = migration.metadata.deletion_timestamp.is_some() || self.app.is_down(&second);
        let copy = recreate::restore(copy, going.then_some(&second))?;
        match self
            .app
            .actuator()
            .create(migration.namespace_name(), &copy)
            .await?
        {
            Answer::Done(()) => Ok(()),
            // Holding on would keep the namespace from ever being deleted.
            Answer::Refused(why)
                if recreate::namespace_is_going(&self.app.client, migration.namespace_name())
                    .await? =>
            {
                self.finish(index, Outcome::Refused(Refusal::Cancelled), Some(why))
                    .await
            }
            Answer::Refused(why) => {
                let message = format!(
                    "the pod cannot be created again yet, and is kept in status.savedPod: {why}"
                );
                self.hindered(index, "CreateRefused", message).await
            }
        }
    }
}
