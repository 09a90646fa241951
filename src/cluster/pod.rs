//! A pod: what its object says, and what it has been seen to use.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    History, Labels, Mobility, Name, NodeId, ObjectName, Reading, Resources, Rules, Timestamp, Uid,
    WorkloadId,
};

slotmap::new_key_type! { pub struct PodId; }

#[derive(Clone, Debug, PartialEq)]
pub struct PodSpec {
    pub uid: Uid,
    pub name: ObjectName,
    /// When its newest container began to run.
    pub started: Option<Timestamp>,
    pub created: Timestamp,
    /// How long it took to become Ready. `None` while it is not Ready, and zero if that is not known.
    pub ready_after: Option<Duration>,
    pub terminating: bool,
    pub template: Arc<Template>,
}

impl PodSpec {
    /// A pod that was created, started and Ready at one moment.
    pub fn running(uid: Uid, name: ObjectName, since: Timestamp, template: Arc<Template>) -> Self {
        Self {
            uid,
            name,
            started: Some(since),
            created: since,
            ready_after: Some(Duration::ZERO),
            terminating: false,
            template,
        }
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        now.since(self.started.unwrap_or(now))
    }

    pub fn is_protected(&self, now: Timestamp) -> bool {
        self.age(now) < self.template.mobility.disruption.protected_for
    }

    pub fn is_serving(&self) -> bool {
        self.ready_after.is_some() && !self.terminating
    }
}

/// What the replicas of a workload have in common. They share one copy.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub workload: WorkloadKey,
    pub requests: Resources,
    /// The part of `requests` that says nothing of what a running pod can serve. Recordings leave it out.
    pub requests_to_start: Resources,
    pub labels: Labels,
    pub talks_to: Vec<Peer>,
    pub rules: Rules,
    pub mobility: Mobility,
}

/// The owner that outlives rollouts: a Deployment, not its ReplicaSet. A bare pod is its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub struct WorkloadKey {
    pub kind: Name,
    pub name: ObjectName,
}

impl WorkloadKey {
    /// A kind of another API group that has the name of a built-in one is written `Kind.group`.
    pub fn kind_without_group(&self) -> &str {
        self.kind.split('.').next().unwrap_or_default()
    }
}

impl fmt::Display for WorkloadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub name: ObjectName,
    /// Requests a second, or any figure in proportion.
    pub traffic: f32,
}

impl Template {
    /// What tells one of a workload's templates from the next. A StatefulSet's all have one controller.
    pub(super) fn revision(&self) -> (Option<&Uid>, Option<&str>) {
        (
            self.mobility.controller.as_ref(),
            self.labels.get("controller-revision-hash"),
        )
    }

    pub fn new(workload: WorkloadKey, requests: Resources) -> Self {
        Self {
            workload,
            requests,
            requests_to_start: Resources::default(),
            labels: Labels::default(),
            talks_to: Vec::new(),
            rules: Rules::default(),
            mobility: Mobility::default(),
        }
    }

    /// What its running containers request, which is what an HPA measures utilization against.
    pub fn running_requests(&self) -> Resources {
        self.requests - self.requests_to_start
    }

    /// Whether this is a DaemonSet's pod or a static one, which comes and goes with its node.
    pub fn is_node_bound(&self) -> bool {
        self.mobility.system_pod && matches!(&*self.workload.kind, "DaemonSet" | "Pod")
    }

    /// The names by which peers may refer to the workload: its own, and its application's.
    pub(super) fn aliases(&self) -> Vec<ObjectName> {
        let own = &self.workload.name;
        let apps = ["app.kubernetes.io/name", "app"]
            .into_iter()
            .filter_map(|key| self.labels.get(key));
        let mut aliases: Vec<_> = apps
            .map(|app| ObjectName::new(own.namespace(), app))
            .chain([own.clone()])
            .collect();
        aliases.sort();
        aliases.dedup();
        aliases
    }
}

/// A pod that is bound to a node.
#[derive(Clone, Debug)]
pub struct Pod {
    pub(super) spec: PodSpec,
    pub(super) node: NodeId,
    pub(super) workload: WorkloadId,
    pub(super) coverage: Coverage,
    /// Its use since it warmed up.
    pub(super) history: Option<History>,
    /// How long it took to become Ready for the first time since its containers started.
    pub(super) first_start_up: Option<Duration>,
}

/// How far the metrics account for a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Coverage {
    /// No sample covers it yet, so it counts at its expected use.
    InFlight,
    /// Measured while starting: real load on its node, but no guide to its future.
    Warming(Reading),
    Measured(Reading),
    /// Its node's samples cover it, but it has none of its own.
    WithinNode,
}

impl Coverage {
    pub fn reading(self) -> Option<Reading> {
        match self {
            Self::Warming(reading) | Self::Measured(reading) => Some(reading),
            Self::InFlight | Self::WithinNode => None,
        }
    }
}

impl Pod {
    /// Since its containers last started.
    pub fn has_been_ready(&self) -> bool {
        self.first_start_up.is_some()
    }

    pub fn spec(&self) -> &PodSpec {
        &self.spec
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The latest reading, in the cores of a node of speed 1.
    pub fn reading(&self) -> Option<Reading> {
        self.coverage.reading()
    }

    /// True of most replicas of one revision, and never of pods whose templates differ.
    pub fn shares_template_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.spec.template, &other.spec.template)
    }

    /// Whether it has readings of its own.
    pub fn is_measured(&self) -> bool {
        self.coverage.reading().is_some()
    }

    /// The Ready condition holds only its last transition, so a recovery would read as a slow start.
    pub(super) fn keep_first_start_up(&self, update: &mut PodSpec) {
        if update.started == self.spec.started && update.ready_after.is_some() {
            update.ready_after = self.first_start_up.or(update.ready_after);
        }
    }

    pub(super) fn update(&mut self, spec: PodSpec) {
        if spec.started != self.spec.started || spec.ready_after.is_some() {
            self.first_start_up = spec.ready_after;
        }
        self.spec = spec;
    }

    pub(super) fn is_warm(&self, at: Timestamp, warm_up: Duration) -> bool {
        self.spec
            .started
            .is_some_and(|started| at >= started + warm_up)
    }
}
