//! Follows each scheduled pod from its binding until it is Ready, and reports those that fail to `backoff`.
//!
//! A pod that was created with `nodeName` is not followed: the scheduler never judged that it fits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Cluster, Map, NodeId, PodId, Template, Timestamp, Uid};

/// Most images are pulled and most volumes are attached within this time.
const CREATE_DEADLINE: Duration = Duration::from_secs(120);
const READY_DEADLINE: Duration = Duration::from_secs(600);
/// Failed pods come from a watch of their own, which may run this far ahead of the other or behind it.
const MAX_WATCH_SKEW: Duration = Duration::from_secs(60);

/// How far a bound pod has come, by its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartStatus {
    Creating,
    /// One of its containers has run, if only an init container.
    Running,
    Ready,
    Failed(StartFailure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFailure {
    /// The kubelet refused a pod that asked for nothing special.
    Rejected,
    /// The kubelet refused something in the pod's spec, such as a sysctl or a device.
    Unsupported,
    RuntimeError,
    ImagePull,
    CrashLoop,
    TimedOut,
}

impl StartFailure {
    pub fn is_rejection(self) -> bool {
        matches!(self, Self::Rejected | Self::Unsupported)
    }
}

impl fmt::Display for StartFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rejected => "the kubelet rejected a pod",
            Self::Unsupported => "the kubelet rejected a pod for something in its spec",
            Self::RuntimeError => "a container failed to start",
            Self::ImagePull => "a pod failed to pull its image",
            Self::CrashLoop => "a pod crashed before it was Ready",
            Self::TimedOut => "a pod failed to start in time",
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Starts {
    pods: Map<Uid, Start>,
    /// Rejections of pods whose binding has not been seen yet.
    early_rejections: Map<Uid, (StartFailure, Timestamp)>,
}

#[derive(Clone, Debug)]
pub(super) struct Start {
    pub uid: Uid,
    pub template: Arc<Template>,
    pub node: NodeId,
    pub bound: Timestamp,
    /// It stays `Failed` until the pod is Ready, so that each pod counts once.
    status: StartStatus,
}

impl Cluster {
    /// Begins to follow a pod that a scheduler has just bound.
    pub fn follow_start(&mut self, id: PodId, now: Timestamp) {
        let pod = &self.pods[id];
        let uid = pod.spec.uid.clone();
        let start = Start {
            uid: uid.clone(),
            template: pod.spec.template.clone(),
            node: pod.node,
            bound: now,
            status: StartStatus::Creating,
        };
        self.starts.pods.insert(uid.clone(), start);
        if let Some((failure, _)) = self.starts.early_rejections.remove(&uid) {
            self.report_start(&uid, StartStatus::Failed(failure), now);
        }
    }

    pub fn report_start(&mut self, uid: &Uid, status: StartStatus, now: Timestamp) {
        let Some(start) = self.starts.pods.get_mut(uid) else {
            if let StartStatus::Failed(failure) = status
                && failure.is_rejection()
            {
                let rejections = &mut self.starts.early_rejections;
                rejections.insert(uid.clone(), (failure, now));
            }
            return;
        };
        match (start.status, status) {
            (_, StartStatus::Ready) => {
                if let Some(start) = self.starts.pods.remove(uid) {
                    self.record_success(&start, now);
                }
            }
            (StartStatus::Failed(_), _) => {}
            (_, StartStatus::Failed(failure)) => {
                start.status = status;
                let start = start.clone();
                self.record_failure(&start, failure, now);
            }
            _ => start.status = status,
        }
    }

    /// Fails the pods that are overdue, and forgets those that are gone.
    pub(super) fn check_starts(&mut self, now: Timestamp) {
        let starts = self.starts.clone();
        for (uid, start) in starts.pods.iter() {
            let waited = now.since(start.bound);
            let Some(id) = self.pod_id(uid) else {
                if waited > MAX_WATCH_SKEW {
                    self.starts.pods.remove(uid);
                }
                continue;
            };
            match start.status {
                _ if self.pods[id].spec.terminating => {}
                StartStatus::Failed(_) => self.prolong_backoff(start, now),
                StartStatus::Creating if waited < CREATE_DEADLINE => {}
                StartStatus::Running if waited < READY_DEADLINE => {}
                _ => self.report_start(uid, StartStatus::Failed(StartFailure::TimedOut), now),
            }
        }
        for (uid, &(_, at)) in starts.early_rejections.iter() {
            if now.since(at) > MAX_WATCH_SKEW {
                self.starts.early_rejections.remove(uid);
            }
        }
    }
}
