//! What every replica knows of the moves, and what it reports back about the scheduler's calls.
//!
//! The watch writes the moves; the extender asks whether a pod is the replacement in one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::control::Switchboard;
use super::migration::{Plan, PodMigration, STEERED};
use super::state::{State, now};
use super::telemetry::Complaint;
use super::watch::{Awaited, Watches};
use crate::cluster::{Name, ObjectName, PodSpec, Uid};

pub const MIGRATIONS: &str = "podmigrations";
/// How often a scheduler that keeps calling is noted again.
pub const REPORT_EVERY: Duration = Duration::from_secs(300);

/// A replacement that still has no node by then is being turned down by something else, and goes free.
const STEERED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Steering {
    migrations: BTreeMap<ObjectName, Arc<PodMigration>>,
    /// The moves in flight, each with the pod that was taken for its replacement.
    claims: BTreeMap<ObjectName, Option<Uid>>,
    /// When this replica was first asked about each move's replacement.
    first_asked: BTreeMap<ObjectName, Instant>,
    /// The scheduler names that count.
    schedulers: Vec<Name>,
    /// Schedulers that have called, and that the other replicas have not been told of.
    new_callers: BTreeSet<Name>,
}

impl Steering {
    pub fn migrations(&self) -> impl Iterator<Item = &Arc<PodMigration>> {
        self.migrations.values()
    }

    /// Those that are `wanted`, the last to change its phase first.
    pub fn latest(&self, wanted: impl Fn(&PodMigration) -> bool) -> Vec<Arc<PodMigration>> {
        let mut found: Vec<_> = self.migrations().filter(|it| wanted(it)).cloned().collect();
        found.sort_by_key(|migration| std::cmp::Reverse(migration.phase_since()));
        found
    }

    fn apply(&mut self, name: ObjectName, migration: Option<PodMigration>) {
        let claim = self.claims.remove(&name).flatten();
        let first_asked = self.first_asked.remove(&name);
        self.migrations.remove(&name);
        let Some(migration) = migration else { return };
        if migration.phase().is_in_flight() {
            let reported = migration
                .annotations()
                .get(STEERED)
                .map(|uid| Uid(uid.as_str().into()));
            self.claims.insert(name.clone(), claim.or(reported));
            self.first_asked
                .extend(first_asked.map(|at| (name.clone(), at)));
        }
        self.migrations.insert(name, Arc::new(migration));
    }

    /// The move that an unbound pod is the replacement in: the first one to ask, and it again.
    fn claim(&mut self, pod: &PodSpec) -> Option<Arc<PodMigration>> {
        self.claims.iter_mut().find_map(|(name, claim)| {
            let migration = self.migrations.get(name)?;
            let succeeds =
                |plan: &Plan| match (&plan.controller_uid, &pod.template.mobility.controller) {
                    (Some(planned), Some(controller)) => **planned == *controller.0,
                    (None, None) => {
                        pod.name.name() == migration.spec.pod_name
                            && pod.name.namespace() == name.namespace()
                    }
                    _ => false,
                };
            (succeeds(migration.plan()?)
                && *claim.get_or_insert_with(|| pod.uid.clone()) == pod.uid)
                .then(|| migration.clone())
        })
    }

    fn unreported_claims(&self) -> Vec<(Arc<PodMigration>, Uid)> {
        let claims = self
            .claims
            .iter()
            .filter_map(|(name, claim)| Some((self.migrations.get(name)?.clone(), claim.clone()?)));
        claims
            .filter(|(migration, _)| !migration.annotations().contains_key(STEERED))
            .collect()
    }
}

impl State {
    /// Notes that the scheduler asked about a pod, and returns the move that it completes, if any.
    pub fn asked_about(&self, pod: &PodSpec) -> Option<Arc<PodMigration>> {
        let scheduler = &pod.template.mobility.scheduler;
        let known = self
            .control
            .lock()
            .schedulers
            .get(scheduler)
            .is_some_and(|&at| now().since(at) < REPORT_EVERY);
        let mut steering = self.steering.lock();
        let new_caller = !known
            && steering.schedulers.contains(scheduler)
            && steering.new_callers.insert(scheduler.clone());
        let migration = steering.claim(pod);
        if new_caller || migration.is_some() {
            self.news.notify_one();
        }
        migration.filter(|migration| {
            steering
                .first_asked
                .entry(migration.name())
                .or_insert_with(Instant::now)
                .elapsed()
                < STEERED_FOR
        })
    }
}

pub fn start(watches: &mut Watches, schedulers: Vec<Name>) {
    watches.state.steering.lock().schedulers = schedulers;
    watches.follow(
        MIGRATIONS,
        Api::all(watches.client.clone()),
        "",
        Awaited::UntilTried,
        |state, change| {
            state.steering.lock().apply(change.name, change.object);
            Ok(())
        },
    );
    let (client, state) = (watches.client.clone(), watches.state.clone());
    watches.tasks.spawn(async move {
        let mut complaint = Complaint::default();
        loop {
            state.news.notified().await;
            while let Err(cause) = super::within_deadline(report(&client, &state)).await {
                complaint.warn(format!("cannot report the scheduler's calls: {cause:#}"));
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    });
}

/// Tells the other replicas what the scheduler has asked this one.
pub async fn report(client: &Client, state: &State) -> Result<()> {
    let (claims, callers) = {
        let steering = state.steering.lock();
        (steering.unreported_claims(), steering.new_callers.clone())
    };
    for (migration, uid) in claims {
        let patch = Patch::Merge(
            json!({"metadata": {"uid": migration.uid(), "annotations": {STEERED: &*uid.0}}}),
        );
        let api = Api::<PodMigration>::namespaced(client.clone(), migration.namespace_name());
        api.patch(&migration.name_any(), &PatchParams::default(), &patch)
            .await?;
    }
    for caller in callers {
        Switchboard::new(client.clone())
            .set_calling(&caller, true)
            .await?;
        state.steering.lock().new_callers.remove(&caller);
    }
    Ok(())
}
