//! One step of one move: observe, ask the state machine for a command, and carry that out.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::ResourceExt;
use metrics::counter;

use super::environment::{Action, Admitted, Environment, NewPod, Observation};
use super::messages::{UNDOING, awaited, late};
use super::stopwatch::{Stopwatch, age_of_plan};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{
    self, Command, Facts, Landing, OldPod, Outcome, Phase, Timing,
};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::names::STEERED;
use crate::live::api::pod_migration::{
    Checkpoint, CheckpointState, Plan, PodMigration, Replacement, Status,
};
use crate::live::rebalancer::actuator::Answer;
use crate::live::rebalancer::history::Effect;
use crate::live::runtime::clock::micro_time;
use crate::live::runtime::retry::Backoff;

/// How long a hand-written move may wait for its turn.
const MAX_TIME_QUEUED: Duration = Duration::from_secs(15 * 60);
/// Checking a queued move costs no request.
const QUEUE_CHECK_EVERY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(15);
/// The pod is down until its copy has been created.
const MAX_CREATE_RETRY: Duration = Duration::from_secs(5);
/// An agent's progress shows in no watch, and the pod is paused meanwhile.
const POLL_AGENT: Requeue = Requeue::After(Duration::from_millis(250));

/// When to take the next step, unless a change brings it forward.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    After(Duration),
    /// Only a change can take the move further.
    OnChange,
    /// The PodMigration needs no more work.
    Never,
}

const AT_ONCE: Requeue = Requeue::After(Duration::ZERO);

/// What this leader knows of one PodMigration. A crash loses it, and the state machine allows for that.
pub struct Reconciler<E> {
    env: E,
    timing: Timing,
    /// As last read from or written to the API server.
    migration: PodMigration,
    /// Whether the API server may have a newer version of `migration`.
    is_stale: bool,
    has_read: bool,
    /// This leader began the move, and has not asked for an eviction since.
    pub(super) surely_not_evicted: bool,
    /// Likewise, and it has not asked for the pod to be detached either.
    surely_untouched: bool,
    in_phase: Stopwatch<Phase>,
    since_bound: Stopwatch<String>,
    superfluous: Stopwatch<bool>,
    backoff: Backoff,
}

impl<E: Environment> Reconciler<E> {
    pub fn new(env: E, timing: Timing, migration: PodMigration) -> Self {
        Self {
            env,
            timing,
            migration,
            is_stale: true,
            has_read: false,
            surely_not_evicted: false,
            surely_untouched: false,
            in_phase: Stopwatch::default(),
            since_bound: Stopwatch::default(),
            superfluous: Stopwatch::default(),
            backoff: Backoff::default(),
        }
    }

    pub fn migration(&self) -> &PodMigration {
        &self.migration
    }

    pub fn has_read(&self) -> bool {
        self.has_read
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Call this when `step` has failed or was cut short.
    pub fn retry_after_error(&mut self) -> Requeue {
        self.mark_stale();
        Requeue::After(self.backoff.fail(FIRST_RETRY, MAX_RETRY))
    }

    pub async fn step(&mut self) -> Result<Requeue> {
        // A move in flight is always read again, since acting on an old phase could evict late.
        if self.is_stale || self.migration.phase().is_in_flight() {
            let Some(migration) = self.env.read_again(&self.migration).await? else {
                return Ok(Requeue::Never);
            };
            self.migration = migration;
            self.is_stale = false;
            self.has_read = true;
        }
        let backoff = self.backoff;
        let requeue = match self.migration.plan_in_flight().cloned() {
            Some(plan) => self.advance(&plan).await,
            None if self.migration.phase().is_final() => self.close().await,
            None => self.admit().await,
        }?;
        if self.backoff == backoff {
            self.backoff = Backoff::default();
        }
        Ok(requeue)
    }

    async fn admit(&mut self) -> Result<Requeue> {
        let Admitted {
            plan,
            predicted_gain,
        } = match self.env.admit(&self.migration).await? {
            Ok(admitted) => admitted,
            Err(refusal) if self.may_queue(refusal) => {
                self.set_status(Phase::Pending, refusal.name(), refusal.to_string(), |_| {})
                    .await?;
                return Ok(Requeue::After(QUEUE_CHECK_EVERY));
            }
            Err(refusal) => return self.finish(Outcome::Refused(refusal), None).await,
        };
        match self.env.add_finalizer(&self.migration).await {
            Ok(migration) => self.migration = migration,
            Err(cause) => return self.env.withdraw(&self.migration).await.and(Err(cause)),
        }
        let message = format!(
            "moving {} from {} to {} by {:?}",
            self.migration.spec.pod_name, plan.source, plan.target, plan.strategy
        );
        self.set_status(Phase::Planned, "Planned".into(), message, |status| {
            status.plan = Some(plan);
            status.saved_pod = None;
            status.predicted_gain = Some(predicted_gain);
        })
        .await?;
        Ok(AT_ONCE)
    }

    /// A planned move never queues, since the planner will look again with newer figures.
    fn may_queue(&self, refusal: Refusal) -> bool {
        let now = self.env.wall_clock();
        let queued_for = now.since(self.migration.phase_since().unwrap_or(now));
        refusal.is_queueing() && queued_for < MAX_TIME_QUEUED && !self.migration.is_planned()
    }

    async fn advance(&mut self, plan: &Plan) -> Result<Requeue> {
        let seen = self.env.observe(&self.migration, plan).await?;
        let was_restored =
            self.migration.replacement().is_some() && self.migration.saved_pod().is_none();
        if plan.strategy.recreates() && was_restored && seen.replacement.is_none() {
            // A copy that someone has deleted since is not made again.
            return self.finish(Outcome::Superseded, None).await;
        }
        let facts = self.facts(plan, &seen);
        let replacement = seen.replacement.as_ref().map(|new| self.describe(new));
        let restore = match &seen.replacement {
            Some(copy)
                if plan.strategy == Strategy::Checkpoint && facts.phase == Phase::Replacing =>
            {
                Some(self.env.follow_restore(&self.migration, plan, copy).await)
            }
            _ => None,
        };
        let is_restoring = restore.as_ref().is_some_and(|it| !it.is_settled())
            && facts.in_phase_for <= self.timing.timeout;
        self.update_status(|status| {
            status.checkpoint = restore.or(status.checkpoint.take());
            status.replacement = replacement.or(status.replacement.take());
            if seen.is_restored {
                status.saved_pod = None;
            }
            // Another reason stands for a trouble, whose message says more.
            if facts.phase == Phase::Replacing && status.reason.as_deref() == Some("Replacing") {
                status.message = Some(awaited(&facts).to_owned());
            }
        })
        .await?;

        let is_pod_safe = facts.phase == Phase::Replacing && self.migration.saved_pod().is_none();
        if is_pod_safe && facts.halt == Some(Refusal::Cancelled) {
            // If this fails, the finalizer goes when the move ends.
            _ = self.env.remove_finalizer(&self.migration).await;
        }

        let pod = || seen.pod.as_ref().context("the pod is gone");
        let requeue = match migration::next(&facts, &self.timing) {
            Command::Wait | Command::Finish(_) if is_restoring => POLL_AGENT,
            Command::Wait if facts.old == OldPod::Terminating && !seen.is_old_watched => {
                Requeue::After(FIRST_RETRY)
            }
            Command::Wait => Requeue::OnChange,
            // This replica could not steer the replacement. If that lasts, the plan expires.
            Command::Enter(Phase::Surging | Phase::Evicting) | Command::Detach | Command::Evict
                if facts.old == OldPod::Running && !seen.is_published =>
            {
                Requeue::OnChange
            }
            Command::Enter(phase @ (Phase::Surging | Phase::Evicting)) => {
                self.begin(phase, plan, pod()?).await?
            }
            Command::Enter(Phase::RollingBack) => {
                let cause = match facts.halt.or(facts.objection) {
                    Some(refusal) => refusal.to_string(),
                    None => late(&facts, self.env.why_not_ready(&self.migration, plan).await),
                };
                self.roll_back(&cause).await?
            }
            Command::Enter(phase) => self.enter(phase, awaited(&facts).into(), None).await?,
            Command::Detach => self.detach(plan, pod()?).await?,
            Command::Reattach => {
                self.env
                    .act(&self.migration, Action::Reattach(pod()?))
                    .await?;
                AT_ONCE
            }
            Command::Evict if plan.strategy == Strategy::Checkpoint => {
                self.evict_once_sent(plan, pod()?).await?
            }
            Command::Evict => self.evict(plan, pod()?, facts.old).await?,
            Command::Create => self.create_copy().await?,
            Command::Finish(Outcome::Landed | Outcome::Diverted | Outcome::Returned)
                if let Some(lost) = self.migration.checkpoint()
                    && lost.state != CheckpointState::Restored =>
            {
                let cause = lost
                    .cause
                    .as_deref()
                    .unwrap_or("no agent has confirmed a restore");
                self.finish(Outcome::StateLost, Some(cause.into())).await?
            }
            Command::Finish(outcome) => {
                let detail = match outcome {
                    Outcome::TimedOut => self.env.why_not_ready(&self.migration, plan).await,
                    Outcome::RolledBack => self.cause_of_rollback(),
                    _ => None,
                };
                self.finish(outcome, detail).await?
            }
        };
        Ok(
            match (requeue, migration::next_deadline(&facts, &self.timing)) {
                (Requeue::OnChange, Some(deadline)) => Requeue::After(deadline),
                (Requeue::After(delay), Some(deadline)) => Requeue::After(delay.min(deadline)),
                _ => requeue,
            },
        )
    }

    async fn roll_back(&mut self, cause: &str) -> Result<Requeue> {
        self.enter(Phase::RollingBack, format!("{UNDOING}{cause}"), None)
            .await
    }

    /// The replacement is gone by the end of a rollback, so its reason is taken from the status.
    fn cause_of_rollback(&self) -> Option<String> {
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

    fn facts(&mut self, plan: &Plan, seen: &Observation<E::Pod>) -> Facts {
        let phase = self.migration.phase();
        let uptime = self.env.uptime();
        let mut in_phase_for = self.in_phase.unchanged_for(phase, uptime);
        if seen.old == OldPod::Running && phase != Phase::RollingBack {
            let stamp = self.migration.phase_since().unwrap_or_default();
            in_phase_for = age_of_plan(
                in_phase_for,
                stamp,
                self.env.wall_clock(),
                self.timing.notice,
            );
        }
        let is_steered = self.migration.annotations().contains_key(STEERED);
        let replacement = seen.replacement.as_ref().map(|new| migration::Replacement {
            landing: new.node.as_ref().map(|node| match node {
                _ if *node == plan.target => Landing::Target,
                _ if *node == plan.source => Landing::Source,
                _ => Landing::Elsewhere,
            }),
            bound_for: match new.node {
                Some(_) => self.since_bound.unchanged_for(new.name.clone(), uptime),
                None => Duration::ZERO,
            },
            ready: new.ready,
            seen: is_steered,
        });
        let is_superfluous = matches!(seen.old, OldPod::Detached(old) if old.superfluous);
        let unchanged_for = self.superfluous.unchanged_for(is_superfluous, uptime);
        Facts {
            strategy: plan.strategy,
            phase,
            in_phase_for,
            old: seen.old,
            superfluous_for: if is_superfluous {
                unchanged_for
            } else {
                Duration::ZERO
            },
            surely_not_evicted: self.surely_not_evicted,
            replacement,
            workload_settled: seen.workload_settled,
            halt: seen.halt,
            objection: seen.objection,
        }
    }

    /// The replacement for the status, with the time at which it was first seen on a node.
    fn describe(&self, new: &NewPod) -> Replacement {
        let recorded = self
            .migration
            .replacement()
            .filter(|it| it.name == new.name);
        let bound = recorded.and_then(|recorded| recorded.bound.clone());
        Replacement {
            name: new.name.clone(),
            node: new.node.clone(),
            bound: new
                .node
                .as_ref()
                .map(|_| bound.unwrap_or(micro_time(self.env.wall_clock()))),
        }
    }

    /// Makes the checks that need the API server, and stores the phase in which the pod is first touched.
    async fn begin(&mut self, phase: Phase, plan: &Plan, pod: &E::Pod) -> Result<Requeue> {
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

    async fn detach(&mut self, plan: &Plan, pod: &E::Pod) -> Result<Requeue> {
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
    async fn evict_once_sent(&mut self, plan: &Plan, pod: &E::Pod) -> Result<Requeue> {
        self.surely_untouched = false;
        self.update_status(|status| _ = status.checkpoint.get_or_insert_with(Checkpoint::default))
            .await?;
        match self.env.send_checkpoint(&self.migration, plan).await? {
            Answer::Done(checkpoint) if checkpoint.state == CheckpointState::Taking => {
                Ok(POLL_AGENT)
            }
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

    async fn evict(&mut self, plan: &Plan, pod: &E::Pod, old: OldPod) -> Result<Requeue> {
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

    async fn create_copy(&mut self) -> Result<Requeue> {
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

    async fn retry_later(
        &mut self,
        reason: String,
        message: String,
        max: Duration,
    ) -> Result<Requeue> {
        self.set_status(self.migration.phase(), reason, message, |_| {})
            .await?;
        Ok(Requeue::After(self.backoff.fail(FIRST_RETRY, max)))
    }

    async fn enter(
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

    async fn finish(&mut self, outcome: Outcome, detail: Option<String>) -> Result<Requeue> {
        self.env
            .record(&self.migration, outcome, self.effect())
            .await?;
        let message = match detail {
            Some(detail) => format!("{outcome}: {detail}"),
            None => outcome.to_string(),
        };
        // A Recreate times out only while its copy exists.
        let pod_is_still_there = outcome == Outcome::TimedOut
            || !matches!(self.migration.phase(), Phase::Pending | Phase::Replacing);
        self.set_status(outcome.phase(), outcome.name(), message, |status| {
            if pod_is_still_there {
                status.saved_pod = None;
            }
            // A checkpoint that was not needed is deleted with the move's record.
            status
                .checkpoint
                .take_if(|it| !it.is_settled() && outcome != Outcome::StateLost);
        })
        .await?;
        let phase = format!("{:?}", outcome.phase());
        counter!("trimtab_migrations_total", "phase" => phase, "reason" => outcome.name())
            .increment(1);
        self.close().await
    }

    async fn close(&self) -> Result<Requeue> {
        self.env.close(&self.migration).await?;
        Ok(Requeue::Never)
    }

    async fn set_status(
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
    async fn update_status(&mut self, change: impl FnOnce(&mut Status)) -> Result<()> {
        let mut status = self.migration.status.clone().unwrap_or_default();
        change(&mut status);
        if self.migration.status.as_ref() != Some(&status) {
            self.migration = self.env.write_status(&self.migration, status).await?;
        }
        Ok(())
    }
}
