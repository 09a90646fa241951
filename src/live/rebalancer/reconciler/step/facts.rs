//! What the state machine and the status are told of an observation.

use std::time::Duration;

use kube::ResourceExt;

use super::super::environment::{Environment, NewPod, Observation};
use super::super::stopwatch::age_of_plan;
use super::Reconciler;
use crate::decide::rebalance::migration::{self, Facts, Landing, OldPod, Phase};
use crate::live::api::names::STEERED;
use crate::live::api::pod_migration::{Plan, Replacement};
use crate::live::runtime::clock::micro_time;

impl<E: Environment> Reconciler<E> {
    pub(super) fn facts(&mut self, plan: &Plan, seen: &Observation<E::Pod>) -> Facts {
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
    pub(super) fn describe(&self, new: &NewPod) -> Replacement {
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
}
