//! One step of one move: observe, ask the state machine for a command, and carry that out.

mod actions;
mod facts;
mod status;

use std::time::Duration;

use anyhow::{Context, Result};

use super::environment::{Action, Admitted, Environment};
use super::messages::{UNCONFIRMED, awaited, late};
use super::stopwatch::Stopwatch;
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{self, Command, OldPod, Outcome, Phase, Timing};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::{CheckpointState, Plan, PodMigration};
use crate::live::runtime::retry::Backoff;

/// How long a hand-written move may wait for its turn.
const MAX_TIME_QUEUED: Duration = Duration::from_secs(15 * 60);
/// Checking a queued move costs no request.
const QUEUE_CHECK_EVERY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(15);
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

        let is_pod_safe = facts.phase == Phase::Replacing
            && self.migration.saved_pod().is_none()
            && !self.migration.carries_memory();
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
                let cause = lost.cause.as_deref().unwrap_or(UNCONFIRMED);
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
}
