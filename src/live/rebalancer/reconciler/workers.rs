//! One task for each unfinished PodMigration, woken by the watches and by its own timer.
//!
//! kube's `Controller` does not fit: it would keep a second copy of every watched pod, and would stop
//! with its watch, where moves in flight have to be finished.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use kube::Resource;
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, sleep_until, timeout};

use super::live::LiveEnvironment;
use super::step::{Reconciler, Requeue};
use crate::cluster::{ObjectName, Uid};
use crate::decide::rebalance::migration::Timing;
use crate::decide::rebalance::refusal::Refusal;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::Index;
use crate::live::index::changes::Changed;
use crate::live::index::steering::MIGRATIONS;
use crate::live::rebalancer::in_flight::InFlightMoves;
use crate::live::rebalancer::migrations::{self, Migrations};
use crate::live::rebalancer::settings::{Mode, Settings};
use crate::live::runtime::error::is_deleted;
use crate::live::runtime::object::uid;
use crate::live::runtime::retry::{ErrorSlot, Errors};
use crate::live::runtime::within_deadline;

/// A watch can stall unnoticed, so a move that waits takes a step this often all the same.
const RESYNC_EVERY: Duration = Duration::from_secs(15);
/// One change comes as several events, which this pause gathers into one step.
const MIN_STEP_GAP: Duration = Duration::from_millis(250);
/// A step that waits costs up to seven requests. After a burst that is enough for a whole move, a workload whose
/// pods keep changing gets steps only this far apart.
const SUSTAINED_STEP_GAP: Duration = Duration::from_secs(6);
const BURST_STEPS: u32 = 20;
/// Further requests of a namespace wait for a later list, so that a flood of them slows no other.
const MAX_WORKERS_PER_NAMESPACE: usize = 32;

pub struct Workers {
    env: LiveEnvironment,
    index: Index,
    migrations: Migrations,
    in_flight: InFlightMoves,
    errors: Errors,
    timing: Timing,
    interval: Duration,
    resync_every: Duration,
    /// By the PodMigration's UID, which is also what its task returns.
    handles: BTreeMap<Uid, Arc<Handle>>,
    tasks: JoinSet<Uid>,
}

/// How a worker is reached.
struct Handle {
    name: ObjectName,
    wake: Notify,
    migration_changed: AtomicBool,
}

impl Handle {
    fn read_again(&self) {
        self.migration_changed.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }
}

impl Workers {
    pub fn new(env: LiveEnvironment, settings: &Settings, errors: Errors) -> Self {
        Self {
            index: env.observer.index.clone(),
            migrations: env.store.migrations.clone(),
            in_flight: env.observer.admission.in_flight.clone(),
            env,
            errors,
            timing: settings.timing(),
            interval: settings.interval,
            // With the rebalancer off, no watch reports on Deployments.
            resync_every: match settings.mode {
                Mode::Off => RESYNC_EVERY.min(settings.interval),
                Mode::DryRun | Mode::Active => RESYNC_EVERY,
            },
            handles: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Dropping this future stops every worker.
    pub async fn run(mut self, records: Vec<PodMigration>) {
        let mut changes = self.index.changes.subscribe();
        records.iter().for_each(|record| self.start(record));
        self.wake_all();
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let list_error = self.errors.slot("look for new PodMigrations".into());
        let mut listed_at = Instant::now();
        loop {
            tokio::select! {
                changed = changes.recv() => match changed {
                    Ok(changed) => self.dispatch(&changed),
                    Err(RecvError::Lagged(_) | RecvError::Closed) => self.wake_all(),
                },
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok(migration) => _ = self.handles.remove(&migration),
                    Err(cause) if cause.is_panic() => std::panic::resume_unwind(cause.into_panic()),
                    Err(_) => {}
                },
                _ = ticks.tick() => {
                    if self.index.readiness.is_failing(MIGRATIONS) || listed_at.elapsed() >= RESYNC_EVERY {
                        self.list(&list_error).await;
                        listed_at = Instant::now();
                    }
                }
            }
        }
    }

    /// Finds the PodMigrations that the watch has not shown.
    async fn list(&mut self, error: &ErrorSlot) {
        let listed = match within_deadline(self.migrations.list(&migrations::unfinished())).await {
            Ok(listed) => listed,
            Err(cause) => return error.set(&cause),
        };
        error.clear();
        for migration in listed {
            let watched = self.index.steering.migration(&migration.name());
            let is_shown = watched.is_some_and(|watched| {
                watched.metadata.resource_version == migration.metadata.resource_version
            });
            if !is_shown || !self.handles.contains_key(&uid(&migration.metadata)) {
                self.start_or_wake(&migration.summary());
            }
        }
    }

    fn dispatch(&mut self, changed: &Changed) {
        match changed {
            Changed::Migration(name) => {
                // It may have been deleted, or replaced by another of that name.
                let named = self.handles.values().filter(|handle| handle.name == *name);
                named.for_each(|handle| handle.read_again());
                if let Some(migration) = self
                    .index
                    .steering
                    .migration(name)
                    .filter(|it| !it.is_finished())
                {
                    self.start_or_wake(&migration);
                }
            }
            Changed::Halt => self
                .handles
                .values()
                .for_each(|handle| handle.wake.notify_one()),
            Changed::Workload(_) | Changed::Node(_) | Changed::Pdb { .. } => {
                for migration in self
                    .in_flight
                    .all()
                    .iter()
                    .filter(|it| concerns(changed, it))
                {
                    if let Some(handle) = self.handles.get(&uid(&migration.metadata)) {
                        handle.wake.notify_one();
                    }
                }
            }
        }
    }

    /// For when changes may have been missed.
    fn wake_all(&mut self) {
        self.handles.values().for_each(|handle| handle.read_again());
        let mut unfinished = self.index.steering.migrations(|it| !it.is_finished());
        unfinished.sort_by_key(|it| it.metadata.creation_timestamp.clone());
        unfinished
            .iter()
            .for_each(|migration| self.start_or_wake(migration));
    }

    fn start_or_wake(&mut self, migration: &PodMigration) {
        if let Some(handle) = self.handles.get(&uid(&migration.metadata)) {
            return handle.read_again();
        }
        let namespace = migration.namespace_name();
        let neighbours = self
            .handles
            .values()
            .filter(|it| it.name.namespace() == namespace);
        if neighbours.count() < MAX_WORKERS_PER_NAMESPACE {
            self.start(migration);
        }
    }

    fn start(&mut self, migration: &PodMigration) {
        let uid = uid(&migration.metadata);
        let name = migration.name();
        let worker = Worker {
            reconciler: Reconciler::new(self.env.clone(), self.timing, migration.clone()),
            error: self.errors.slot(format!("carry out PodMigration {name}")),
            handle: Arc::new(Handle {
                name,
                wake: Notify::new(),
                migration_changed: AtomicBool::new(false),
            }),
            in_flight: self.in_flight.clone(),
            resync_every: self.resync_every,
        };
        self.handles.insert(uid, worker.handle.clone());
        self.tasks.spawn(worker.run());
    }
}

fn concerns(changed: &Changed, migration: &PodMigration) -> bool {
    let Some(plan) = migration.plan() else {
        return false;
    };
    match changed {
        Changed::Workload(workload) => {
            *workload.kind == plan.workload_kind
                && workload.name.name() == plan.workload_name
                && workload.name.namespace() == migration.namespace_name()
        }
        Changed::Node(node) => **node == plan.source || **node == plan.target,
        Changed::Pdb { namespace } => {
            **namespace == *migration.namespace_name()
                && migration.reason() == Refusal::EvictionRefused.name()
        }
        Changed::Migration(_) | Changed::Halt => false,
    }
}

struct Worker {
    reconciler: Reconciler<LiveEnvironment>,
    handle: Arc<Handle>,
    in_flight: InFlightMoves,
    error: ErrorSlot,
    resync_every: Duration,
}

impl Worker {
    async fn run(mut self) -> Uid {
        let uid = uid(&self.reconciler.migration().metadata);
        let mut limiter = StepLimiter::default();
        loop {
            let delay = match self.step().await {
                Requeue::After(delay) => delay.min(self.resync_every),
                Requeue::OnChange => self.resync_every,
                Requeue::Never => break,
            };
            let migration = self.reconciler.migration();
            // Until its first read, the worker has only what the PodMigration claims.
            if self.reconciler.has_read() {
                self.in_flight.update(migration);
            }
            // A Checkpoint polls its agents for a bounded time, while its pod is paused.
            let not_before = if migration.carries_memory() && delay <= MIN_STEP_GAP {
                Instant::now() + MIN_STEP_GAP / 5
            } else if migration.phase().is_in_flight() {
                limiter.next_step(Instant::now())
            } else {
                Instant::now() + MIN_STEP_GAP
            };
            _ = timeout(delay, self.handle.wake.notified()).await;
            sleep_until(not_before).await;
            // The step that follows covers whatever has changed up to now.
            _ = self.handle.wake.notified().now_or_never();
        }
        self.in_flight.remove(&uid);
        uid
    }

    async fn step(&mut self) -> Requeue {
        if self.handle.migration_changed.swap(false, Ordering::Relaxed) {
            self.reconciler.mark_stale();
        }
        match within_deadline(self.reconciler.step()).await {
            Ok(requeue) => {
                self.error.clear();
                requeue
            }
            Err(cause) => {
                // The next step finds the PodMigration gone, and ends or cancels the move.
                if !is_deleted(&cause, &PodMigration::plural(&()), self.handle.name.name()) {
                    self.error.set(&cause);
                }
                self.reconciler.retry_after_error()
            }
        }
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
struct StepLimiter {
    full_at: Option<Instant>,
}

impl StepLimiter {
    /// Counts a step that has just ended, and says when the next may begin.
    fn next_step(&mut self, now: Instant) -> Instant {
        let full_at = self.full_at.unwrap_or(now).max(now) + SUSTAINED_STEP_GAP;
        self.full_at = Some(full_at);
        let overdrawn = (full_at - now).saturating_sub(SUSTAINED_STEP_GAP * BURST_STEPS);
        now + overdrawn.max(MIN_STEP_GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_that_is_woken_without_end_slows_down_after_a_burst() {
        let mut limiter = StepLimiter::default();
        let mut now = Instant::now();
        let mut gaps = Vec::new();
        for _ in 0..100 {
            let next = limiter.next_step(now);
            gaps.push(next - now);
            now = next;
        }
        assert_eq!(gaps[..20], [MIN_STEP_GAP; 20]);
        assert_eq!(gaps[25..], [SUSTAINED_STEP_GAP; 75]);
    }
}
