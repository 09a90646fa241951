//! Every reason not to move a pod. The names are metric labels, and the reasons of PodMigrations.

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, thiserror::Error,
)]
pub enum Refusal {
    #[error("the rebalancer is not in active mode")]
    NotActive,
    #[error("trimtab is paused")]
    Paused,
    #[error("the breaker has tripped; `trimtab resume` resets it")]
    BreakerTripped,
    #[error("it is outside the time windows for moves")]
    OutsideWindow,
    #[error("the watch of nodes or pods is failing")]
    StaleCache,
    #[error("the moves for this hour are used up")]
    HourlyCap,
    #[error("its namespace has used half of the moves for this hour")]
    NamespaceHourlyCap,
    #[error("too many moves are in flight in the cluster")]
    ClusterCap,
    #[error("too many moves are in flight in its namespace")]
    NamespaceCap,
    #[error("too many moves are in flight to or from the node")]
    NodeCap,
    #[error("a disruption budget of its node's NodePool allows no more now, or is not known yet")]
    NodePoolBudget,
    #[error("its workload has a move in flight")]
    WorkloadMoving,

    #[error("it belongs to its node or to the system")]
    SystemPod,
    #[error("its namespace or labels are not selected")]
    NotSelected,
    #[error("it, its node or its disruption budget has opted out")]
    OptedOut,
    #[error("its kind of owner needs an opt-in")]
    OwnerNotAllowed,
    #[error("it has no owner, and Recreate needs an opt-in on the pod and for its namespace")]
    BarePod,
    #[error("it asks for Checkpoint, which needs the chart value checkpoint.enabled")]
    CheckpointOff,
    #[error("its checkpoint failed, and it goes on where it was")]
    CheckpointFailed,
    #[error("it has local storage, which needs an opt-in")]
    LocalStorage,
    #[error("it is the only replica, which can only move by Surge, and that needs an opt-in")]
    LoneReplica,
    #[error("that strategy does not suit its owner or its volumes")]
    UnsuitableStrategy,
    #[error(
        "its replacement could not be steered: its scheduler has not called trimtab, or its template names a node"
    )]
    NotSteerable,
    #[error("it is not Ready")]
    NotReady,
    #[error("it is younger than minPodAge")]
    TooYoung,
    #[error("its workload is rolling out, scaling or short of Ready pods")]
    WorkloadUnsettled,
    #[error("its workload moved recently")]
    Cooldown,
    #[error("its last replacement did not start, and its workload has had no new Ready pod since")]
    LastMoveFailed,
    #[error("a PodMigration could not be created in its namespace, so the planner is backing off")]
    CreateBackOff,
    #[error("its disruption budget allows no eviction")]
    DisruptionBudget,
    #[error("there are no fresh metrics for it or for the node")]
    StaleMetrics,
    #[error("it has a device claim or a volume whose placement trimtab cannot check")]
    CannotJudge,

    #[error("the target is the node that it is on")]
    AlreadyThere,
    #[error("the node is cordoned, not Ready, unknown or on its way out")]
    NodeUnavailable,
    #[error("pods have lately been rejected by the node or failed to start there")]
    NodeFailing,
    #[error("nothing shows that it runs on the node's operating system and architecture")]
    Platform,
    #[error("its requests do not fit the node")]
    Requests,
    #[error("its node selector or affinity excludes the node")]
    NodeAffinity,
    #[error("it does not tolerate a taint of the node")]
    UntoleratedTaint,
    #[error("pod affinity or anti-affinity excludes the node")]
    PodAffinity,
    #[error("its spreading constraints exclude the node")]
    Spreading,
    #[error("a host port is taken on the node")]
    HostPortTaken,
    #[error("its volumes cannot follow it to the node")]
    Volume,
    #[error("it prefers the node that it is on")]
    Preference,
    #[error("the node is a spot node, and no pod of its workload runs on one")]
    Spot,
    #[error("it would take the node past a ceiling")]
    WouldOverload,
    #[error("no other node can take it")]
    NoTarget,

    #[error("the pod does not exist, or is terminating")]
    PodGone,
    #[error("the move no longer gains anything")]
    NoGain,
    #[error("the plan is too old to act on")]
    Expired,
    #[error("the PodMigration was deleted")]
    Cancelled,
    #[error("a check before the move failed")]
    Preflight,
    #[error("the API server refused the eviction")]
    EvictionRefused,
}

impl Refusal {
    /// Whether it passes once other moves have finished, so that a requested move may queue.
    pub fn is_queueing(self) -> bool {
        matches!(
            self,
            Self::ClusterCap
                | Self::StaleCache
                | Self::NamespaceCap
                | Self::NodeCap
                | Self::NodePoolBudget
                | Self::WorkloadMoving
                | Self::WorkloadUnsettled
        )
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}
