//! Keeps the planner away from where it cannot create a PodMigration, so that other pods get their turn.
//!
//! A refusal may be about the namespace or about the one workload. So both back off, and the workload
//! for longer, which lets another of that namespace be tried next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cluster::{Name, WorkloadKey};
use crate::decide::rebalance::gate::HeldBack;
use crate::live::runtime::retry::{Backoff, ErrorSlot, Errors};

/// In rounds of planning. Another pod's move has to stay worthwhile for several before it is made.
const MIN_ROUNDS: u32 = 16;
const MAX_ROUNDS: u32 = 64;

pub struct CreateBackoff {
    interval: Duration,
    errors: Errors,
    namespaces: BTreeMap<Name, Failure>,
    /// Until when each is held back.
    workloads: BTreeMap<WorkloadKey, Instant>,
}

struct Failure {
    backoff: Backoff,
    until: Instant,
    error: ErrorSlot,
}

impl CreateBackoff {
    pub fn new(interval: Duration, errors: Errors) -> Self {
        Self {
            interval,
            errors,
            namespaces: BTreeMap::new(),
            workloads: BTreeMap::new(),
        }
    }

    pub fn held_back(&mut self, now: Instant) -> HeldBack {
        // A failure is remembered past its delay, so that the next one can double it.
        let remembered_for = self.interval * MAX_ROUNDS;
        self.namespaces
            .retain(|_, failure| now < failure.until + remembered_for);
        self.workloads.retain(|_, until| now < *until);
        let namespaces = self
            .namespaces
            .iter()
            .filter(|(_, failure)| now < failure.until);
        HeldBack {
            namespaces: namespaces.map(|(name, _)| name.clone()).collect(),
            workloads: self.workloads.keys().cloned().collect(),
        }
    }

    pub fn succeeded(&mut self, namespace: &str) {
        self.namespaces.remove(namespace);
    }

    pub fn failed(&mut self, workload: &WorkloadKey, cause: &anyhow::Error, now: Instant) {
        let namespace = workload.name.namespace();
        let failure = self
            .namespaces
            .entry(namespace.into())
            .or_insert_with(|| Failure {
                backoff: Backoff::default(),
                until: now,
                error: self
                    .errors
                    .slot(format!("create a PodMigration in namespace {namespace}")),
            });
        let delay = failure
            .backoff
            .fail(self.interval * MIN_ROUNDS, self.interval * MAX_ROUNDS);
        failure.until = now + delay;
        failure.error.set(cause);
        self.workloads.insert(workload.clone(), now + 2 * delay);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::ObjectName;

    #[test]
    fn a_namespace_is_tried_again_before_the_workload_that_was_refused() {
        let errors = Errors::default();
        let mut backoff = CreateBackoff::new(Duration::from_secs(1), errors.clone());
        let web = WorkloadKey {
            kind: "Deployment".into(),
            name: ObjectName::new("shop", "web"),
        };
        let start = Instant::now();
        backoff.failed(&web, &anyhow::anyhow!("denied"), start);
        assert_eq!(
            errors.list(),
            ["cannot create a PodMigration in namespace shop: denied"]
        );
        let held_after = |seconds| {
            let held = backoff.held_back(start + Duration::from_secs(seconds));
            (
                held.namespaces.contains("shop"),
                held.workloads.contains(&web),
            )
        };
        assert_eq!(
            [15, 16, 32, 80].map(held_after),
            [(true, true), (false, true), (false, false), (false, false)]
        );
        assert!(errors.list().is_empty());
    }
}
