//! All that the reconciler reads and writes.

use std::time::Duration;

use anyhow::Result;

use crate::cluster::Timestamp;
use crate::decide::rebalance::migration::{OldPod, Outcome};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::{Checkpoint, Plan, PodMigration, Status};
use crate::live::rebalancer::actuator::Answer;
use crate::live::rebalancer::history::Effect;

/// After an error, a write may or may not have happened, or may yet happen.
pub trait Environment {
    /// The moved pod, at the version that was read.
    type Pod;

    fn wall_clock(&self) -> Timestamp;
    /// By a clock that nobody can set.
    fn uptime(&self) -> Duration;

    /// `None` once the PodMigration is finished or gone.
    async fn read_again(&self, migration: &PodMigration) -> Result<Option<PodMigration>>;
    async fn write_status(&self, migration: &PodMigration, status: Status) -> Result<PodMigration>;
    async fn add_finalizer(&self, migration: &PodMigration) -> Result<PodMigration>;
    /// Lets a cancelled PodMigration go, while its move is followed to the end.
    async fn remove_finalizer(&self, migration: &PodMigration) -> Result<()>;
    /// Labels it as finished, and removes the finalizer.
    async fn close(&self, migration: &PodMigration) -> Result<()>;

    /// Takes a pending move through the gate. One that is admitted counts against the caps at once.
    async fn admit(&self, migration: &PodMigration) -> Result<Result<Admitted, Refusal>>;
    /// Gives back what `admit` has counted, for a move that could not begin.
    async fn withdraw(&self, migration: &PodMigration) -> Result<()>;
    /// Enters the outcome in the history, which may trip the breaker.
    async fn record(
        &self,
        migration: &PodMigration,
        outcome: Outcome,
        effect: Effect,
    ) -> Result<()>;

    async fn observe(
        &self,
        migration: &PodMigration,
        plan: &Plan,
    ) -> Result<Observation<Self::Pod>>;
    /// Checks that the pod's successor can run, and what else the strategy needs.
    /// For Recreate, it gives the copy of the pod that has to be saved.
    async fn preflight(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        pod: &Self::Pod,
    ) -> Result<Answer<Option<String>>>;
    async fn act(
        &self,
        migration: &PodMigration,
        action: Action<'_, Self::Pod>,
    ) -> Result<Answer<()>>;
    /// For Checkpoint: has the pod frozen and its memory sent, and says how far that has come.
    async fn send_checkpoint(
        &self,
        migration: &PodMigration,
        plan: &Plan,
    ) -> Result<Answer<Checkpoint>>;
    /// For Checkpoint: what has become of the memory, now that the copy exists.
    async fn follow_restore(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        copy: &NewPod,
    ) -> Checkpoint;
    /// The scheduler's, the kubelet's or the controller's reason that the replacement is not Ready.
    async fn why_not_ready(&self, migration: &PodMigration, plan: &Plan) -> Option<String>;
    async fn is_namespace_terminating(&self, migration: &PodMigration) -> Result<bool>;
}

pub struct Admitted {
    pub plan: Plan,
    pub predicted_gain: f64,
}

/// What is true of a move in flight now.
pub struct Observation<Pod> {
    /// The pod that is being moved, while it exists.
    pub pod: Option<Pod>,
    pub old: OldPod,
    /// Whether the pod watch will report its deletion. A pod leaves that watch once its containers have ended.
    pub is_old_watched: bool,
    pub replacement: Option<NewPod>,
    /// The pod that has the old one's name is this move's copy, and will not have to be made again.
    pub is_restored: bool,
    /// Whether this replica's own watch shows the plan, without which it could not steer the replacement.
    pub is_published: bool,
    pub workload_settled: bool,
    pub halt: Option<Refusal>,
    pub objection: Option<Refusal>,
}

pub struct NewPod {
    pub name: String,
    pub node: Option<String>,
    pub ready: bool,
}

/// A write to a user's pod.
pub enum Action<'a, Pod> {
    Detach { pod: &'a Pod, deployment: &'a str },
    Reattach(&'a Pod),
    Evict(&'a Pod, OldPod),
    Create { saved_pod: &'a str },
}
