//! Finds out what is true of a move now: of its pod from the API server, and of the rest from the watches.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};

use super::admission::Admission;
use super::environment::{NewPod, Observation};
use super::{last_look, owner, recreate};
use crate::cluster::Name;
use crate::decide::rebalance::migration::{OldPod, Phase};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::names::MIGRATION_LABEL;
use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::index::control::{Control, StateConfigMaps};
use crate::live::index::{Index, convert};
use crate::live::rebalancer::in_flight::successor;
use crate::live::rebalancer::settings::Mode;
use crate::live::rebalancer::{pods, surge};
use crate::live::runtime::clock::now;

pub struct Observer {
    pub mode: Mode,
    pub client: Client,
    pub index: Index,
    pub admission: Admission,
}

impl Observer {
    pub async fn observe(&self, migration: &PodMigration, plan: &Plan) -> Result<Observation<Pod>> {
        let named = pods::get(
            &self.client,
            migration.namespace_name(),
            &migration.spec.pod_name,
        );
        let (pod, namesake) = match named.await? {
            Some(pod) if pod.metadata.uid.as_ref() == Some(&plan.pod_uid) => (Some(pod), None),
            other => (None, other),
        };
        let second_scheduler = self.second_scheduler_name();
        let namesake =
            namesake.filter(|pod| !recreate::is_stuck_copy(pod, migration, &second_scheduler));
        let old = match &pod {
            None => OldPod::Gone,
            Some(pod) if pod.metadata.deletion_timestamp.is_some() => OldPod::Terminating,
            Some(pod) if pod.labels().contains_key(MIGRATION_LABEL) => OldPod::Detached(
                surge::detached_state(&self.client, &self.index.cluster, pod).await?,
            ),
            Some(_) => OldPod::Running,
        };

        let mut halt = self.halt_by_watch(migration);
        let mut objection = None;
        if let (Some(pod), OldPod::Running | OldPod::Detached(_)) = (&pod, old) {
            // The pod may be about to be touched, so a pause must not be missed because a watch lags.
            let control = StateConfigMaps::new(self.client.clone()).read().await?;
            halt = self.halt(migration, &control).or(self.opt_out(pod));
            // A frozen pod fails its probes and uses no CPU, which is no reason to give up its move.
            let is_judged =
                migration.phase() != Phase::RollingBack && migration.checkpoint().is_none();
            if old == OldPod::Running && is_judged && halt.is_none() {
                objection = self.objection(migration, plan, pod).await?;
            }
        }
        let replacement = self.replacement(migration, plan, namesake.as_ref());
        let is_awaited = replacement.is_none() && migration.phase() == Phase::Replacing;
        let workload_settled = self.is_workload_settled(migration, plan)
            || (is_awaited && self.is_owner_gone(migration, plan).await?);
        let watched = self.index.steering.migration(&migration.name());
        Ok(Observation {
            pod,
            old,
            is_old_watched: self.index.cluster.lock().pod_id(&plan.pod()).is_some(),
            replacement,
            is_restored: namesake.is_some_and(|pod| recreate::is_restored(&pod, migration)),
            is_published: watched.is_some_and(|watched| {
                watched.metadata.uid == migration.metadata.uid && watched.phase().is_in_flight()
            }),
            workload_settled,
            halt,
            objection,
        })
    }

    /// The default, if it is not configured, as in `trimtab drain`.
    pub fn second_scheduler_name(&self) -> Name {
        let settings = self.index.second_scheduler.settings();
        settings.cloned().unwrap_or_default().name
    }

    pub fn halt_by_watch(&self, migration: &PodMigration) -> Option<Refusal> {
        self.halt(migration, &self.index.control.lock())
    }

    /// Why a move has to stop wherever it is.
    fn halt(&self, migration: &PodMigration, control: &Control) -> Option<Refusal> {
        if migration.is_cancelled() {
            return Some(Refusal::Cancelled);
        }
        control
            .halt_in(migration.namespace_name())
            .or((self.mode != Mode::Active).then_some(Refusal::NotActive))
    }

    fn opt_out(&self, pod: &Pod) -> Option<Refusal> {
        let Ok(spec) = convert::pod(pod) else {
            return Some(Refusal::CannotJudge);
        };
        let by_pod = spec.is_protected(now());
        let cluster = self.index.cluster.lock();
        let node = pod
            .spec
            .as_ref()
            .and_then(|spec| cluster.node_id(spec.node_name.as_ref()?));
        let by_node = node.is_some_and(|node| cluster.node(node).spec().do_not_disrupt);
        (by_pod || by_node).then_some(Refusal::OptedOut)
    }

    async fn objection(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        pod: &Pod,
    ) -> Result<Option<Refusal>> {
        let objection = self.admission.objection(migration, plan, None).await;
        if objection.is_some() || migration.phase() == Phase::Planned {
            return Ok(objection);
        }
        last_look::objection(&self.client, &self.index.cluster, pod, plan).await
    }

    /// `namesake` is another pod that has the moved one's name by now.
    fn replacement(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        namesake: Option<&Pod>,
    ) -> Option<NewPod> {
        if plan.strategy.recreates() {
            return namesake.map(|copy| NewPod {
                name: copy.name_any(),
                node: copy.spec.as_ref().and_then(|spec| spec.node_name.clone()),
                ready: convert::ready_at(copy).is_some(),
            });
        }
        let cluster = self.index.cluster.snapshot();
        successor(&cluster, migration, plan).map(|pod| NewPod {
            name: pod.spec().name.name().to_owned(),
            node: Some(cluster.node(pod.node()).spec().name.to_string()),
            ready: pod.spec().is_serving(),
        })
    }

    async fn is_owner_gone(&self, migration: &PodMigration, plan: &Plan) -> Result<bool> {
        let workload = migration.workload(plan);
        let is_watched = self
            .index
            .cluster
            .lock()
            .catalog
            .rollouts
            .contains_key(&workload);
        Ok(!is_watched && owner::is_gone(&self.client, &workload, plan).await?)
    }

    fn is_workload_settled(&self, migration: &PodMigration, plan: &Plan) -> bool {
        let workload = migration.workload(plan);
        let cluster = self.index.cluster.snapshot();
        // Only an owner that reports its rollout can tell a full set of pods from a short one.
        cluster.catalog.rollouts.contains_key(&workload)
            && self.admission.gate_for(migration).is_settled(&cluster, &workload)
            // A watch that still shows the old pod is behind, and would not show the new one.
            && cluster.pod_id(&plan.pod()).is_none()
    }
}
