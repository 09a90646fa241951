//! The names of the labels, annotations, finalizers and schedulers that trimtab reads or writes.

/// On a pod or a node: `false` opts out of moves. On a pod, `true` opts in to more kinds of move.
pub const MIGRATE: &str = "trimtab.dev/migrate";
/// On a bare pod: `Checkpoint` has it moved with its memory.
pub const STRATEGY: &str = "trimtab.dev/strategy";
/// On a pod or a namespace: `false` leaves placement to the scheduler.
pub const PLACE: &str = "trimtab.dev/place";
/// On a pod: its tier, which scales the cost of moving it.
pub const SLA: &str = "trimtab.dev/sla";
/// On a pod: the workloads that it calls.
pub const TALKS_TO: &str = "trimtab.dev/talks-to";
/// On a node: the speed of its cores, against a reference core.
pub const SPEED: &str = "trimtab.dev/speed";
/// On a namespace: `enabled` has the webhook hand its new pods to the second scheduler.
pub const SCHEDULER: &str = "trimtab.dev/scheduler";

/// On a pod that trimtab bound: why it got its node.
pub const DECISION: &str = "trimtab.dev/decision";
/// The label by which a ReplicaSet selects the pods of its revision.
pub const TEMPLATE_HASH: &str = "pod-template-hash";
/// On a pod: a ReplicaSet with too many Ready pods deletes those with the lowest first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// On a pod that Surge has detached: the UID of its PodMigration.
pub const MIGRATION_LABEL: &str = "trimtab.dev/migration";
/// On a detached pod: the name of its ReplicaSet.
pub const DETACHED_FROM: &str = "trimtab.dev/detached-from";
/// On a detached pod: the template hash to give back to it.
pub const SAVED_HASH: &str = "trimtab.dev/pod-template-hash";
/// On the copy that Recreate makes: the UID of its PodMigration.
pub const RECREATED_BY: &str = "trimtab.dev/recreated-by";

/// The ConfigMap with the leader's record of each move in flight.
pub const MOVE_RECORDS: &str = "trimtab-moves";
/// Holds a deleted PodMigration until its pod is safe.
pub const FINALIZER: &str = "trimtab.dev/migration";
/// On a PodMigration: it needs no more work. It is a label, so that a list can leave these out.
pub const FINISHED: &str = "trimtab.dev/finished";
/// On a PodMigration: the planner created it.
pub const PLANNED: &str = "trimtab.dev/planned";
/// On a PodMigration of the planner: it makes room for another pod's move, so it need not gain by itself.
pub const MAKES_ROOM: &str = "trimtab.dev/makes-room";
/// On a PodMigration: the UID of the replacement, as reported by the replica that steered it.
pub const STEERED: &str = "trimtab.dev/steered";

/// A pod with one of these names has not chosen a scheduler. GKE's webhook sets the last before ours runs.
pub const DEFAULT_SCHEDULERS: [&str; 3] = [
    "",
    "default-scheduler",
    "gke.io/optimize-utilization-scheduler",
];
