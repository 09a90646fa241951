//! Finds out what is true of a move now: of its pod from the API server, of the rest from the watches.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

use super::{Leader, recreate, surge};
use crate::cluster::{self, Cluster, NodeId, PodId, Timestamp};
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{
    Facts, Landing, OldPod, Phase, Replacement, STALE_AFTER,
};
use crate::live::convert::{self, MIGRATION_LABEL};
use crate::live::migration::{self, Plan, PodMigration, STEERED, micro_time};
use crate::live::state::{now, timestamp};

pub struct Findings {
    pub facts: Facts,
    /// The pod that is being moved, while it exists.
    pub pod: Option<Pod>,
    pub replacement: Option<migration::Replacement>,
    /// Recreate's copy exists again.
    pub restored: bool,
}

/// The bound pod that came in place of the moved one: the one that was steered, or else the first.
pub fn successor<'a>(
    cluster: &'a Cluster,
    migration: &PodMigration,
    plan: &Plan,
) -> Option<&'a cluster::Pod> {
    let steered = migration.annotations().get(STEERED);
    let newcomers = cluster.pods_of(&migration.workload(plan)).filter(|pod| {
        let pod = pod.spec();
        pod.created >= timestamp(plan.youngest_created.0)
            && !plan.youngest_uids.iter().any(|uid| **uid == *pod.uid.0)
            && pod.template.mobility.controller.as_ref().map(|uid| &*uid.0)
                == plan.controller_uid.as_deref()
            && !pod.terminating
    });
    newcomers.min_by_key(|pod| {
        (
            steered.is_none_or(|uid| **uid != *pod.spec().uid.0),
            pod.spec().created,
        )
    })
}

/// A moving pod whose replacement has no node yet.
pub struct Arrival {
    pub pod: PodId,
    pub source: NodeId,
    pub target: NodeId,
}

pub fn arrival(cluster: &Cluster, migration: &PodMigration) -> Option<Arrival> {
    let plan = migration
        .plan_in_flight()
        .filter(|plan| successor(cluster, migration, plan).is_none())?;
    Some(Arrival {
        pod: cluster.pod_id(&plan.pod())?,
        source: cluster.node_id(&plan.source)?,
        target: cluster.node_id(&plan.target)?,
    })
}

/// The stored stamp may be by another replica's clock. So it can make a plan too old to begin,
/// but cannot end a wait that protects a pod.
fn age_of_plan(watched: Duration, stamp: Timestamp, now: Timestamp, notice: Duration) -> Duration {
    let stamped = now.since(stamp).max(stamp.since(now));
    if stamped > notice + STALE_AFTER {
        stamped
    } else {
        watched
    }
}

impl Leader {
    fn time_in_phase(&mut self, migration: &PodMigration, old: OldPod) -> Duration {
        let (phase, watched) = (migration.phase(), self.stopwatches.in_phase(migration));
        if old != OldPod::Running || phase == Phase::RollingBack {
            return watched;
        }
        let stamp = migration.phase_since().unwrap_or_default();
        let notice = self.app.config.rebalancer.timing().notice;
        age_of_plan(watched, stamp, now(), notice)
    }

    /// With whether it is Ready. `namesake` is another pod that has the moved one's name by now.
    fn find_replacement(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        namesake: Option<&Pod>,
    ) -> Option<(migration::Replacement, bool)> {
        let recorded = migration.replacement();
        let describe = |name: &str, node: Option<&str>| {
            let earlier = recorded
                .filter(|recorded| recorded.name == name)
                .and_then(|recorded| recorded.bound.clone());
            migration::Replacement {
                name: name.to_owned(),
                node: node.map(str::to_owned),
                bound: node.map(|_| earlier.unwrap_or(micro_time(now()))),
            }
        };
        if plan.strategy != Strategy::Recreate {
            let cluster = self.app.state.snapshot();
            let pod = successor(&cluster, migration, plan)?;
            let (spec, node) = (pod.spec(), &cluster.node(pod.node()).spec().name);
            return Some((describe(spec.name.name(), Some(node)), spec.is_serving()));
        }
        let Some(copy) = namesake else {
            // A copy that someone has deleted since is not made again.
            return Some((recorded?.clone(), false));
        };
        let node = copy
            .spec
            .as_ref()
            .and_then(|spec| spec.node_name.as_deref());
        let ready = convert::ready_at(copy).is_some();
        Some((describe(&copy.name_any(), node), ready))
    }

    pub(super) async fn find_out(
        &mut self,
        migration: &PodMigration,
        plan: &Plan,
    ) -> Result<Findings> {
        let client = &self.app.client;
        let pods = Api::<Pod>::namespaced(client.clone(), migration.namespace_name());
        let (named, control) = tokio::try_join!(
            async { Ok(pods.get_opt(&migration.spec.pod_name).await?) },
            self.app.switchboard.read()
        )?;
        let (pod, namesake) = match named {
            Some(pod) if pod.metadata.uid.as_ref() == Some(&plan.pod_uid) => (Some(pod), None),
            other => (None, other),
        };
        let old = match &pod {
            None => OldPod::Gone,
            Some(pod) if pod.metadata.deletion_timestamp.is_some() => OldPod::Terminating,
            Some(pod) if pod.labels().contains_key(MIGRATION_LABEL) => {
                OldPod::Detached(surge::standing(&self.app, pod).await?)
            }
            Some(_) => OldPod::Running,
        };

        let found = self.find_replacement(migration, plan, namesake.as_ref());
        let replacement = found.as_ref().map(|(found, ready)| Replacement {
            landing: found.node.as_ref().map(|node| match node {
                _ if *node == plan.target => Landing::Target,
                _ if *node == plan.source => Landing::Source,
                _ => Landing::Elsewhere,
            }),
            bound_for: match found.node {
                Some(_) => self.stopwatches.since_bound(migration, &found.name),
                None => Duration::ZERO,
            },
            ready: *ready,
            seen: migration.annotations().contains_key(STEERED),
        });

        let (phase, mut halt, mut objection) =
            (migration.phase(), self.halt(migration, &control), None);
        if let Some(pod) = pod.as_ref().filter(|_| old != OldPod::Terminating) {
            halt = halt.or(self.opt_out(pod)?);
            if old == OldPod::Running && phase != Phase::RollingBack && halt.is_none() {
                objection = self.objection(migration, plan);
                if objection.is_none() && phase != Phase::Planned {
                    objection = self.last_look(pod, plan).await?;
                }
            }
        }
        let in_phase_for = self.time_in_phase(migration, old);
        let (gate, workload) = (self.gate(Some(migration)), migration.workload(plan));
        let cluster = self.app.state.snapshot();
        let facts = Facts {
            strategy: plan.strategy,
            phase,
            in_phase_for,
            old,
            surely_not_evicted: self.not_evicted.contains(&plan.pod_uid),
            replacement,
            // Only an owner that reports its progress can tell a full set of pods from a short one.
            workload_settled: cluster.catalog.progress.contains_key(&workload)
                && gate.is_settled(&cluster, &workload)
                // A watch that still shows the old pod is behind, and would not show the new one.
                && cluster.pod_id(&plan.pod()).is_none(),
            halt,
            objection,
        };
        let restored = namesake.is_some_and(|pod| recreate::is_copy_by(&pod, migration));
        Ok(Findings {
            facts,
            pod,
            replacement: found.map(|(found, _)| found),
            restored,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_can_expire_a_plan_but_not_shorten_its_notice() {
        let at = |second| timestamp(jiff::Timestamp::from_second(second).unwrap());
        let notice = Duration::from_secs(5);
        let age = |stamp| age_of_plan(Duration::from_secs(1), at(stamp), at(1000), notice);
        assert_eq!(
            [400, 970, 1030, 1600].map(|stamp| age(stamp).as_secs()),
            [600, 1, 1, 600]
        );
    }
}
