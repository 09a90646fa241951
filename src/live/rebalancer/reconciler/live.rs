//! The reconciler's `Environment` in a real cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, PodSpec};

use super::checkpoints::Checkpoints;
use super::environment::{Action, Admitted, Environment, NewPod, Observation};
use super::observer::Observer;
use super::store::MoveStore;
use super::{not_ready, recreate};
use crate::cluster::Timestamp;
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{OldPod, Outcome};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::{Checkpoint, Plan, PodMigration, Status};
use crate::live::checkpoint::hold;
use crate::live::index::devices;
use crate::live::rebalancer::actuator::{Actuator, Answer};
use crate::live::rebalancer::history::Effect;
use crate::live::rebalancer::{in_flight, pods, successor, surge};
use crate::live::runtime::clock::now;
use crate::live::runtime::object::text;

#[derive(Clone)]
pub struct LiveEnvironment {
    pub(super) observer: Arc<Observer>,
    pub(super) store: MoveStore,
    actuator: Actuator,
    checkpoints: Option<Checkpoints>,
    started: Instant,
}

impl LiveEnvironment {
    pub fn new(
        observer: Observer,
        store: MoveStore,
        actuator: Actuator,
        checkpoints: Option<Checkpoints>,
    ) -> Self {
        Self {
            observer: Arc::new(observer),
            store,
            actuator,
            checkpoints,
            started: Instant::now(),
        }
    }

    fn checkpoints_for(&self, plan: &Plan) -> Option<&Checkpoints> {
        (self.checkpoints.as_ref()).filter(|_| plan.strategy == Strategy::Checkpoint)
    }

    async fn give_back(&self, migration: &PodMigration, pod: &Pod) -> Result<()> {
        let replacement = migration.plan().and_then(|plan| {
            let cluster = self.observer.index.cluster.snapshot();
            Some(
                in_flight::successor(&cluster, migration, plan)?
                    .spec()
                    .clone(),
            )
        });
        if let Some(replacement) = replacement {
            // The workload keeps all of its replicas without the mark, so the rollback goes on regardless.
            _ = self.actuator.mark_as_surplus(&replacement).await;
        }
        self.actuator.reattach(pod).await
    }

    /// Its replacement would take a device through the second scheduler, or be placed unseen by the other.
    async fn check_devices(&self, pod: &Pod) -> Result<Answer<()>> {
        let second = self.observer.index.second_scheduler.settings();
        let is_ours =
            |spec: &&PodSpec| second.is_some_and(|it| *it.name == *text(&spec.scheduler_name));
        let Some(spec) = pod.spec.as_ref().filter(is_ours) else {
            return Ok(Answer::Done(()));
        };
        Ok(
            match Answer::of(devices::uses_dra(&self.observer.client, spec).await)? {
                Answer::Done(true) => Answer::Refused(
                    "its devices come from DRA, which two schedulers cannot share".into(),
                ),
                other => other.map(drop),
            },
        )
    }

    /// The checks that only one strategy needs. For Recreate, it gives the copy of the pod.
    async fn check_strategy(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        pod: &Pod,
    ) -> Result<Answer<Option<String>>> {
        let client = &self.observer.client;
        Ok(match plan.strategy {
            Strategy::Evict => Answer::Done(None),
            Strategy::Surge => surge::preflight(client, pod).await?.map(|()| None),
            Strategy::Recreate | Strategy::Checkpoint => {
                let mut copy = recreate::preflight(client, pod, migration).await?;
                if let (Answer::Done(saved), Some(checkpoints)) =
                    (&copy, self.checkpoints_for(plan))
                {
                    copy = checkpoints.preflight(pod, plan, saved).await?;
                }
                match copy {
                    Answer::Done(copy) => match self.store.records.lack_of_room(&copy).await {
                        Some(why) => Answer::Refused(why),
                        None => Answer::Done(Some(copy)),
                    },
                    Answer::Refused(why) => Answer::Refused(why),
                }
            }
        })
    }

    /// The pods of the namespace's earlier moves, whose replacements its quotas do not count yet.
    async fn pods_ahead(&self, migration: &PodMigration, plan: &Plan) -> Result<Vec<Pod>> {
        let namespace = migration.namespace_name();
        let mut ahead = self.observer.admission.in_flight.all();
        ahead.retain(|other| {
            other.namespace_name() == namespace
                && other.replacement().is_none()
                && other
                    .plan()
                    .is_some_and(|its| (&its.made, &its.pod_uid) < (&plan.made, &plan.pod_uid))
        });
        let get = |other: &Arc<PodMigration>| {
            let name = other.spec.pod_name.clone();
            async move { pods::get(&self.observer.client, namespace, &name).await }
        };
        let gets: Vec<_> = ahead.iter().map(get).collect();
        let found = futures::future::try_join_all(gets).await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn create_copy(&self, migration: &PodMigration, saved_pod: &str) -> Result<Answer<()>> {
        let second_scheduler = &self.observer.index.second_scheduler;
        let name = self.observer.second_scheduler_name();
        // The only copy must not wait for a scheduler that is going.
        let is_hurried = recreate::is_hurried(migration)
            || (migration.is_cancelled() && self.checkpoints.is_none());
        let is_going = is_hurried || second_scheduler.is_down(&name);
        let mut copy = recreate::restore(saved_pod, is_going.then_some(&name))?;
        let restoring = migration
            .plan()
            .and_then(|plan| Some((plan, self.checkpoints_for(plan)?)));
        if restoring.is_some() && migration.carries_memory() {
            hold::start_waiting(&mut copy.data["spec"], now());
        }
        let namespace = migration.namespace_name();
        let namesake =
            pods::get(&self.observer.client, namespace, &migration.spec.pod_name).await?;
        if let Some(stuck) = namesake.filter(|pod| recreate::is_stuck_copy(pod, migration, &name))
            && let refused @ Answer::Refused(_) =
                self.actuator.evict(&stuck, OldPod::Terminating).await?
        {
            return Ok(refused);
        }
        let created = self.actuator.create(namespace, &copy).await?;
        if let (Answer::Done(copy), Some((plan, checkpoints))) = (&created, restoring) {
            checkpoints.note_copy(migration, plan, copy).await;
        }
        Ok(created.map(drop))
    }
}

impl Environment for LiveEnvironment {
    type Pod = Pod;

    fn wall_clock(&self) -> Timestamp {
        now()
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    async fn read_again(&self, migration: &PodMigration) -> Result<Option<PodMigration>> {
        self.store.read_again(migration).await
    }

    async fn write_status(&self, migration: &PodMigration, status: Status) -> Result<PodMigration> {
        self.store.write_status(migration, status).await
    }

    async fn add_finalizer(&self, migration: &PodMigration) -> Result<PodMigration> {
        self.store.migrations.add_finalizer(migration).await
    }

    async fn remove_finalizer(&self, migration: &PodMigration) -> Result<()> {
        self.store.migrations.remove_finalizer(migration).await
    }

    async fn close(&self, migration: &PodMigration) -> Result<()> {
        self.checkpoints.iter().for_each(|it| it.forget(migration));
        self.store.close(migration).await
    }

    async fn admit(&self, migration: &PodMigration) -> Result<Result<Admitted, Refusal>> {
        match self.observer.halt_by_watch(migration) {
            Some(halt) => Ok(Err(halt)),
            None => self.observer.admission.admit(migration).await,
        }
    }

    async fn withdraw(&self, migration: &PodMigration) -> Result<()> {
        let history = self.observer.admission.history.writer().await;
        history.withdraw(migration).await
    }

    async fn record(
        &self,
        migration: &PodMigration,
        outcome: Outcome,
        effect: Effect,
    ) -> Result<()> {
        let history = self.observer.admission.history.writer().await;
        history.end(migration, outcome, effect).await
    }

    async fn observe(&self, migration: &PodMigration, plan: &Plan) -> Result<Observation<Pod>> {
        self.observer.observe(migration, plan).await
    }

    async fn preflight(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        pod: &Pod,
    ) -> Result<Answer<Option<String>>> {
        if let Answer::Refused(why) = self.check_devices(pod).await? {
            return Ok(Answer::Refused(why));
        }
        let saved_pod = match self.check_strategy(migration, plan, pod).await? {
            Answer::Done(saved_pod) => saved_pod,
            refused => return Ok(refused),
        };
        let ahead = self.pods_ahead(migration, plan).await?;
        let successor = match successor::preflight(&self.observer.client, pod, plan, &ahead).await?
        {
            Answer::Done(successor) => successor,
            Answer::Refused(why) => return Ok(Answer::Refused(why)),
        };
        let admission = &self.observer.admission;
        Ok(
            match admission.objection(migration, plan, Some(&successor)).await {
                Some(refusal) => Answer::Refused(format!(
                    "its replacement could not go to {}: {refusal}",
                    plan.target
                )),
                None => Answer::Done(saved_pod),
            },
        )
    }

    async fn act(&self, migration: &PodMigration, action: Action<'_, Pod>) -> Result<Answer<()>> {
        match action {
            Action::Detach { pod, deployment } => {
                self.actuator
                    .detach(pod, text(&migration.metadata.uid), deployment)
                    .await
            }
            Action::Reattach(pod) => self.give_back(migration, pod).await.map(Answer::Done),
            Action::Evict(pod, old) => self.actuator.evict(pod, old).await,
            Action::Create { saved_pod } => self.create_copy(migration, saved_pod).await,
        }
    }

    async fn send_checkpoint(
        &self,
        migration: &PodMigration,
        plan: &Plan,
    ) -> Result<Answer<Checkpoint>> {
        match &self.checkpoints {
            Some(checkpoints) => checkpoints.send(migration, plan).await,
            None => Ok(Answer::Refused(Refusal::CheckpointOff.to_string())),
        }
    }

    async fn follow_restore(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        copy: &NewPod,
    ) -> Checkpoint {
        match &self.checkpoints {
            Some(checkpoints) => checkpoints.follow(migration, plan, copy).await,
            None => Checkpoint::default().lost(&Refusal::CheckpointOff.to_string()),
        }
    }

    async fn why_not_ready(&self, migration: &PodMigration, plan: &Plan) -> Option<String> {
        not_ready::reason(&self.observer.client, migration, plan).await
    }

    async fn is_namespace_terminating(&self, migration: &PodMigration) -> Result<bool> {
        recreate::is_namespace_terminating(&self.observer.client, migration.namespace_name()).await
    }
}
