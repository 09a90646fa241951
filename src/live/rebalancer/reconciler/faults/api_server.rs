//! The reconciler's `Environment` in a `World`, behind an API server that refuses, loses and delays requests.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::ResourceExt;
use rand::RngExt;
use rand_pcg::Pcg64;

use super::Defect;
use super::world::{Checked, Old, Request, World, Write, require};
use crate::cluster::Timestamp;
use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::migration::{OldPod, Outcome, Phase, STALE_AFTER};
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::{Checkpoint, Plan, PodMigration, Status};
use crate::live::rebalancer::actuator::Answer;
use crate::live::rebalancer::history::Effect;
use crate::live::rebalancer::reconciler::environment::{
    Action, Admitted, Environment, NewPod, Observation,
};

pub struct ApiServer {
    pub world: World,
    pub rng: Pcg64,
    /// How likely each kind of fault is at each step.
    pub hazard: f64,
    pub defect: Option<Defect>,
    /// Requests that will be served at a later second.
    pub late: Vec<(u64, Request)>,
    /// The first invariant that a request broke.
    pub checked: Checked,
}

#[derive(Clone, Copy)]
enum Fate {
    Answered,
    Refused,
    Lost,
    /// It is served, but the answer is lost.
    Unanswered,
    Late,
}

impl ApiServer {
    pub fn send(&mut self, write: Write, version: Option<u32>) -> Result<Answer<()>> {
        self.checked = self.checked.and(self.world.permits(&write));
        let request = Request { write, version };
        let fate = if self.rng.random_bool(self.hazard) {
            [Fate::Refused, Fate::Lost, Fate::Unanswered, Fate::Late][self.rng.random_range(0..4)]
        } else {
            Fate::Answered
        };
        match fate {
            Fate::Answered if self.serve(request.clone()) => return Ok(Answer::Done(())),
            Fate::Refused => return Ok(Answer::Refused("denied".into())),
            Fate::Unanswered => _ = self.serve(request),
            Fate::Late => {
                let delay = self.rng.random_range(1..STALE_AFTER.as_secs());
                self.late.push((self.world.now + delay, request));
            }
            Fate::Answered | Fate::Lost => {}
        }
        Err(anyhow!("a conflict, or no answer"))
    }

    /// Returns whether it took effect.
    pub fn serve(&mut self, request: Request) -> bool {
        let served = self.world.serve(request);
        self.checked = self.checked.and(served.map(drop));
        served == Ok(true)
    }

    pub fn evict(&mut self, version: u32, old: OldPod) -> Result<Answer<()>> {
        let is_conditional = old.is_evicted_only_if_unchanged()
            && self.defect != Some(Defect::EvictsWhateverChanged);
        self.send(Write::Evict, is_conditional.then_some(version))
    }

    fn write_migration(&mut self, migration: &PodMigration, write: Write) -> Result<PodMigration> {
        let version = migration.resource_version().unwrap().parse().unwrap();
        match self.send(write, Some(version))? {
            Answer::Done(()) => Ok(self.world.migration()),
            Answer::Refused(why) => Err(anyhow!(why)),
        }
    }

    /// For a request that changes nothing in the `World`.
    fn may_fail(&mut self) -> Result<()> {
        anyhow::ensure!(!self.rng.random_bool(self.hazard / 8.0), "no answer");
        Ok(())
    }

    fn observe(&self) -> Observation<u32> {
        let world = &self.world;
        let mut old = world.old_pod();
        if let OldPod::Detached(detached) = &mut old {
            detached.superfluous |= self.defect == Some(Defect::AlwaysSuperfluous);
            detached.wanted_back |= self.defect == Some(Defect::AlwaysWantedBack);
        }
        let is_untouched = world.old == Old::Running && world.status.phase != Phase::RollingBack;
        let hears_objections = is_untouched && self.defect != Some(Defect::IgnoresObjections);
        Observation {
            pod: (world.old != Old::Gone).then_some(world.old_version),
            old,
            is_old_watched: world.old != Old::Terminating,
            replacement: world.new.map(|new| NewPod {
                name: "new".into(),
                node: new.node.map(Into::into),
                ready: new.ready,
            }),
            is_restored: world.strategy == Strategy::Recreate && world.new.is_some(),
            is_published: true,
            workload_settled: world.is_settled(),
            halt: world.halt,
            objection: if hears_objections {
                world.objection
            } else {
                None
            },
        }
    }
}

impl Environment for &RefCell<ApiServer> {
    /// Its version.
    type Pod = u32;

    fn wall_clock(&self) -> Timestamp {
        let server = self.borrow();
        match server.defect {
            Some(Defect::StoppedClock) => Timestamp::default(),
            _ => server.world.clock(),
        }
    }

    fn uptime(&self) -> Duration {
        let server = self.borrow();
        Duration::from_secs(server.world.now) * Defect::clock_rate(server.defect)
    }

    async fn read_again(&self, _: &PodMigration) -> Result<Option<PodMigration>> {
        let mut server = self.borrow_mut();
        server.may_fail()?;
        Ok((!server.world.closed).then(|| server.world.migration()))
    }

    async fn write_status(&self, migration: &PodMigration, status: Status) -> Result<PodMigration> {
        let mut server = self.borrow_mut();
        let is_fence = || status.phase == Phase::Evicting && migration.phase() == Phase::Evicting;
        if server.defect == Some(Defect::SkipsTheStatusFence) && is_fence() {
            return Ok(migration.clone());
        }
        server.write_migration(migration, Write::Status(status.into()))
    }

    async fn add_finalizer(&self, migration: &PodMigration) -> Result<PodMigration> {
        self.borrow_mut()
            .write_migration(migration, Write::AddFinalizer)
    }

    async fn remove_finalizer(&self, _: &PodMigration) -> Result<()> {
        let mut server = self.borrow_mut();
        let is_safe = server.world.status.saved_pod.is_none() && server.world.old != Old::Detached;
        server.checked = server
            .checked
            .and(require(is_safe, "let go of a pod that was not safe"));
        server.may_fail()
    }

    async fn close(&self, migration: &PodMigration) -> Result<()> {
        self.borrow_mut()
            .write_migration(migration, Write::Close)
            .map(drop)
    }

    async fn admit(&self, _: &PodMigration) -> Result<Result<Admitted, Refusal>> {
        let mut server = self.borrow_mut();
        server.may_fail()?;
        let world = &server.world;
        Ok(match world.halt.or(world.objection) {
            Some(refusal) => Err(refusal),
            None => Ok(Admitted {
                plan: world.plan(),
                predicted_gain: 1.0,
            }),
        })
    }

    async fn withdraw(&self, _: &PodMigration) -> Result<()> {
        self.borrow_mut().may_fail()
    }

    async fn record(&self, _: &PodMigration, _: Outcome, effect: Effect) -> Result<()> {
        let mut server = self.borrow_mut();
        let is_counted = effect == Effect::Possible || !server.world.was_touched;
        server.checked = server.checked.and(require(
            is_counted,
            "did not count a move that touched a pod",
        ));
        server.may_fail()
    }

    async fn observe(&self, _: &PodMigration, _: &Plan) -> Result<Observation<u32>> {
        let mut server = self.borrow_mut();
        server.may_fail()?;
        Ok(ApiServer::observe(&server))
    }

    async fn preflight(
        &self,
        _: &PodMigration,
        plan: &Plan,
        _: &u32,
    ) -> Result<Answer<Option<String>>> {
        self.borrow_mut().may_fail()?;
        Ok(Answer::Done(
            (plan.strategy == Strategy::Recreate).then(|| "{}".into()),
        ))
    }

    async fn act(&self, _: &PodMigration, action: Action<'_, u32>) -> Result<Answer<()>> {
        let mut server = self.borrow_mut();
        match action {
            Action::Detach { pod, .. } => server.send(Write::Detach, Some(*pod)),
            Action::Reattach(pod) => server.send(Write::Reattach, Some(*pod)),
            Action::Evict(pod, old) => server.evict(*pod, old),
            Action::Create { .. } => server.send(Write::Create, None),
        }
    }

    async fn send_checkpoint(&self, _: &PodMigration, _: &Plan) -> Result<Answer<Checkpoint>> {
        unreachable!("these schedules have no agents")
    }

    async fn follow_restore(&self, _: &PodMigration, _: &Plan, _: &NewPod) -> Checkpoint {
        unreachable!("these schedules have no agents")
    }

    async fn why_not_ready(&self, _: &PodMigration, _: &Plan) -> Option<String> {
        None
    }

    async fn is_namespace_terminating(&self, _: &PodMigration) -> Result<bool> {
        self.borrow_mut().may_fail().map(|()| false)
    }
}
