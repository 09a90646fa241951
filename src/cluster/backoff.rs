//! The nodes where pods fail to start, and for how long to avoid them.
//!
//! Such a node stays idle, so by load alone it would win every time. A failure holds against the node
//! for the pod's own replicas at once. It holds for all pods only on evidence that the node is at
//! fault, since one tenant's broken workload must not close sound nodes to the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::starts::{Start, StartFailure};
use super::{Cluster, Name, NodeId, Template, Timestamp, Uid, WorkloadKey};

const MIN_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(600);
/// A failure is forgotten this long after its backoff ends.
const RETENTION: Duration = Duration::from_secs(900);
/// Bounds what a stream of failing one-off pods can make us hold.
const MAX_REVISIONS_PER_NAMESPACE: usize = 256;
/// A revision that fails on this many nodes and is Ready on none is itself at fault.
const BROKEN_AFTER_NODES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub cause: StartFailure,
    pub failed_at: Timestamp,
    pub until: Timestamp,
    delay: Duration,
}

impl Backoff {
    /// The delay doubles only for a failure after the last backoff, since the pods of a burst fail together.
    fn after(last: Option<Self>, cause: StartFailure, failed_at: Timestamp) -> Self {
        let delay = match last {
            None => MIN_BACKOFF,
            Some(last) if failed_at < last.until => last.delay,
            Some(last) => (2 * last.delay).min(MAX_BACKOFF),
        };
        Self {
            cause,
            failed_at,
            until: failed_at + delay,
            delay,
        }
    }
}

/// The pods of one template. A rollout that fixes a workload starts with a clean record.
type Revision = (WorkloadKey, (Option<Uid>, Option<Name>));

fn revision(pod: &Template) -> Revision {
    let (controller, hash) = pod.revision();
    (
        pod.workload.clone(),
        (controller.cloned(), hash.map(Name::from)),
    )
}

#[derive(Clone, Debug, Default)]
pub(super) struct Backoffs {
    by_revision: BTreeMap<Revision, RevisionFailures>,
    /// Derived from `by_revision` by `review_backoffs`.
    for_all_pods: BTreeMap<NodeId, Backoff>,
}

#[derive(Clone, Debug)]
struct RevisionFailures {
    template: Arc<Template>,
    nodes: BTreeMap<NodeId, Failure>,
    is_broken: bool,
}

#[derive(Clone, Debug)]
struct Failure {
    pod: Uid,
    backoff: Backoff,
    /// False if the pod chose this very node, or if a later pod has started there.
    is_evidence: bool,
}

impl RevisionFailures {
    /// The stuck pods of a broken revision would pile up on the nodes that it has not tried. Rejected pods cannot.
    fn active(&self, now: Timestamp) -> impl Iterator<Item = (NodeId, Backoff)> {
        let backoffs = self.nodes.iter().map(|(&node, it)| (node, it.backoff));
        backoffs
            .filter(move |(_, it)| now < it.until && (it.cause.is_rejection() || !self.is_broken))
    }
}

/// What speaks against one node.
#[derive(Default)]
struct Evidence<'a> {
    /// A pod was rejected by this node alone, while its replicas are Ready.
    is_singled_out: bool,
    rejected_workloads: BTreeSet<&'a WorkloadKey>,
    /// The namespaces of pods that failed while their replicas are Ready.
    namespaces: BTreeSet<&'a str>,
    latest: Option<Backoff>,
}

impl<'a> Evidence<'a> {
    fn add(&mut self, failures: &'a RevisionFailures, backoff: Backoff, is_ready_elsewhere: bool) {
        let workload = &failures.template.workload;
        let is_rejected = backoff.cause == StartFailure::Rejected;
        if is_rejected {
            self.rejected_workloads.insert(workload);
        }
        if is_ready_elsewhere {
            self.namespaces.insert(workload.name.namespace());
            self.is_singled_out |= is_rejected && failures.nodes.len() == 1;
        }
        if (is_rejected || is_ready_elsewhere)
            && self
                .latest
                .is_none_or(|it| it.failed_at < backoff.failed_at)
        {
            self.latest = Some(backoff);
        }
    }

    fn is_conclusive(&self) -> bool {
        self.is_singled_out || self.rejected_workloads.len() > 1 || self.namespaces.len() > 1
    }
}

impl Cluster {
    /// The nodes that this pod should avoid now. There are usually none, and then no node is read.
    pub fn failing_nodes(&self, pod: &Template, now: Timestamp) -> BTreeMap<NodeId, Backoff> {
        let own = self.backoffs.by_revision.get(&revision(pod));
        let shared = self.backoffs.for_all_pods.iter();
        let mut failing: BTreeMap<_, _> = own.into_iter().flat_map(|it| it.active(now)).collect();
        for (&node, &backoff) in shared.filter(|(_, backoff)| now < backoff.until) {
            if failing
                .get(&node)
                .is_none_or(|own| own.until < backoff.until)
            {
                failing.insert(node, backoff);
            }
        }
        failing
    }

    /// Who avoids a node now: all pods, where the workload is `None`, or one workload's.
    pub fn backoffs_of(
        &self,
        node: NodeId,
        now: Timestamp,
    ) -> impl Iterator<Item = (Option<&WorkloadKey>, Backoff)> {
        let shared = self.backoffs.for_all_pods.get(&node);
        let shared = shared.filter(|it| now < it.until).map(|&it| (None, it));
        let own = self.backoffs.by_revision.iter();
        let own = own.filter_map(move |((workload, _), failures)| {
            let (_, backoff) = failures.active(now).find(|&(id, _)| id == node)?;
            Some((Some(workload), backoff))
        });
        shared.into_iter().chain(own)
    }

    pub(super) fn record_failure(&mut self, start: &Start, cause: StartFailure, now: Timestamp) {
        let by_revision = &mut Arc::make_mut(&mut self.backoffs).by_revision;
        let key = revision(&start.template);
        if !by_revision.contains_key(&key) {
            make_room(by_revision, key.0.name.namespace());
        }
        let failures = by_revision.entry(key).or_insert_with(|| RevisionFailures {
            template: start.template.clone(),
            nodes: BTreeMap::new(),
            is_broken: false,
        });
        let last = failures.nodes.get(&start.node).map(|it| it.backoff);
        let failure = Failure {
            pod: start.uid.clone(),
            backoff: Backoff::after(last, cause, now),
            is_evidence: cause != StartFailure::Unsupported && !start.template.rules.names_nodes(),
        };
        failures.nodes.insert(start.node, failure);
        // Rejected pods are replaced within milliseconds, which is too fast to wait for the next tick.
        if cause == StartFailure::Rejected && last.is_none_or(|last| last.until <= now) {
            self.review_backoffs(now);
        }
    }

    /// Its replicas keep away for as long as a pod is stuck, since each try would cost another pod.
    pub(super) fn prolong_backoff(&mut self, start: &Start, now: Timestamp) {
        let by_revision = &mut Arc::make_mut(&mut self.backoffs).by_revision;
        let failures = by_revision.get_mut(&revision(&start.template));
        if let Some(failure) = failures.and_then(|it| it.nodes.get_mut(&start.node)) {
            failure.backoff.until = failure.backoff.until.max(now + MIN_BACKOFF);
        }
    }

    /// A pod that becomes Ready clears its own failure, and clears its node of those before its binding.
    pub(super) fn record_success(&mut self, start: &Start, now: Timestamp) {
        if self.backoffs.by_revision.is_empty() {
            return;
        }
        let own = revision(&start.template);
        let is_shared = self.backoffs.for_all_pods.contains_key(&start.node);
        for (key, failures) in &mut Arc::make_mut(&mut self.backoffs).by_revision {
            let Some(failure) = failures.nodes.get_mut(&start.node) else {
                continue;
            };
            let is_earlier = failure.backoff.failed_at < start.bound;
            if failure.pod == start.uid || (is_earlier && *key == own) {
                failures.nodes.remove(&start.node);
            } else if is_earlier && !start.template.mobility.system_pod {
                failure.is_evidence = false;
            }
        }
        if is_shared {
            self.review_backoffs(now);
        }
    }

    /// Forgets old failures, and decides which nodes all pods should avoid.
    pub(super) fn review_backoffs(&mut self, now: Timestamp) {
        if self.backoffs.by_revision.is_empty() {
            return;
        }
        let mut backoffs = Arc::unwrap_or_clone(std::mem::take(&mut self.backoffs));
        backoffs.by_revision.retain(|_, failures| {
            failures.nodes.retain(|&node, failure| {
                self.nodes.contains_key(node) && now < failure.backoff.until + RETENTION
            });
            !failures.nodes.is_empty()
        });

        let mut evidence = BTreeMap::<NodeId, Evidence>::new();
        for failures in backoffs.by_revision.values_mut() {
            let is_ready_elsewhere = self
                .ready_replicas(&failures.template)
                .any(|replica| !failures.nodes.contains_key(&replica.node));
            failures.is_broken = !is_ready_elsewhere && failures.nodes.len() >= BROKEN_AFTER_NODES;
            let failures = &*failures;
            for (&node, failure) in &failures.nodes {
                if failure.is_evidence && !failures.is_broken {
                    let against = evidence.entry(node).or_default();
                    against.add(failures, failure.backoff, is_ready_elsewhere);
                }
            }
        }
        let conclusive = evidence.iter().filter(|(_, it)| it.is_conclusive());
        let for_all_pods = conclusive.filter_map(|(&node, evidence)| {
            let latest = evidence.latest?;
            let backoff = match backoffs.for_all_pods.get(&node).copied() {
                Some(last) if latest.failed_at <= last.failed_at => last,
                last => Backoff::after(last, latest.cause, latest.failed_at),
            };
            Some((node, backoff))
        });
        backoffs.for_all_pods = for_all_pods.collect();
        self.backoffs = Arc::new(backoffs);
    }
}

/// A namespace at its limit loses its own oldest record, so that it cannot push out another's.
fn make_room(by_revision: &mut BTreeMap<Revision, RevisionFailures>, namespace: &str) {
    let in_namespace = || {
        let all = by_revision.iter();
        all.filter(|((workload, _), _)| workload.name.namespace() == namespace)
    };
    if in_namespace().count() < MAX_REVISIONS_PER_NAMESPACE {
        return;
    }
    let oldest = in_namespace()
        .min_by_key(|(_, it)| it.nodes.values().map(|it| it.backoff.until).max())
        .map(|(key, _)| key.clone());
    if let Some(key) = oldest {
        by_revision.remove(&key);
    }
}
