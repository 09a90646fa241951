//! The leader's loop: plan moves, carry them out, and clean up after them.

mod actuator;
mod admission;
mod catalog;
mod driver;
mod events;
mod facts;
mod last_look;
mod planning;
mod recreate;
mod review;
mod settings;
mod status;
mod stopwatch;
mod surge;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tracing::{info, warn};

use self::events::Events;
use self::planning::Planned;
pub use self::settings::{Mode, Policy, Settings};
use self::stopwatch::Stopwatches;
use super::config::Config;
use super::control::{Control, Switchboard};
use super::lease::Election;
use super::migration::{FINISHED, PodMigration};
use super::prometheus::Prometheus;
use super::state::{State, now};
use super::steering::MIGRATIONS;
use super::telemetry::Complaint;
use super::watch::Watches;
use super::{second_scheduler, within_deadline};

use crate::cluster::ObjectName;
use crate::decide::rebalance::gate::{Gate, InFlight};
use crate::decide::rebalance::plan::Planner;
use crate::decide::rebalance::record::Record;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::value::Valuer;

/// How often each move in flight is looked at.
const TICK: Duration = Duration::from_millis(250);
/// For a move that queues, or whose request was refused.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Rebalancer {
    config: Arc<Config>,
    election: Arc<Election>,
    /// Its own, so that planning never holds up the extender.
    valuer: Mutex<Valuer>,
    planner: Mutex<Planner>,
    prometheus: Option<Prometheus>,
    state: Arc<State>,
    client: Client,
    switchboard: Switchboard,
    events: Events,
    last_plan: Mutex<Vec<Planned>>,
}

/// The rebalancer for one term as the leader.
struct Leader {
    app: Arc<Rebalancer>,
    record: Record,
    /// The PodMigrations that still need work, as last read from or written to the API server.
    open: Vec<PodMigration>,
    planning: planning::Memory,
    /// The UIDs of pods for which this leader knows that no eviction can be under way.
    not_evicted: FxHashSet<String>,
    /// Moves that are not worth another try just yet.
    put_off: FxHashMap<ObjectName, Instant>,
    stopwatches: Stopwatches,
}

impl Rebalancer {
    /// Runs in every mode: a move that is under way must be finished even after the mode has changed.
    pub fn start(
        watches: &mut Watches,
        config: Arc<Config>,
        election: Arc<Election>,
        prometheus: Option<Prometheus>,
    ) -> Arc<Self> {
        if config.rebalancer.mode != Mode::Off {
            catalog::watch(watches);
        }
        let client = watches.client.clone();
        let app = Arc::new(Self {
            valuer: Mutex::new(config.model.load().0),
            planner: Mutex::new(config.model.load_planner(config.rebalancer.policy)),
            events: Events::start(watches.tasks, client.clone(), election.clone()),
            config,
            election,
            prometheus,
            state: watches.state.clone(),
            switchboard: Switchboard::new(client.clone()),
            client,
            last_plan: Mutex::default(),
        });
        watches.tasks.spawn(app.clone().campaign());
        app
    }

    async fn campaign(self: Arc<Self>) {
        loop {
            self.election.win().await;
            info!(
                identity = self.election.identity(),
                modes = self.config.modes(),
                "became the leader"
            );
            tokio::select! {
                biased;
                () = self.election.hold() => warn!("lost the lead"),
                () = lead(self.clone()) => {}
            }
            self.last_plan.lock().clear();
            self.planner.lock().forget();
        }
    }

    /// Its pods' replacements would stay Pending.
    fn is_down(&self, scheduler: &str) -> bool {
        self.config.second_scheduler.as_ref().is_some_and(|second| {
            *second.name == *scheduler && !self.state.second_scheduler_is_up()
        })
    }

    pub fn is_leader(&self) -> bool {
        self.election.is_leader()
    }

    pub fn last_plan(&self) -> Vec<Planned> {
        self.last_plan.lock().clone()
    }

    /// The gate as any replica can see it.
    pub async fn current_gate(&self) -> Result<Gate> {
        let record = self.switchboard.record().await?;
        let migrations: Vec<_> = self.state.steering.lock().migrations().cloned().collect();
        Ok(self.gate(record, migrations.iter().map(Arc::as_ref)))
    }

    fn gate<'a>(&self, record: Record, migrations: impl Iterator<Item = &'a PodMigration>) -> Gate {
        let settings = &self.config.rebalancer;
        let control = self.state.control.lock().clone();
        let in_flight = migrations.filter_map(|migration| {
            let plan = migration.plan_in_flight()?;
            Some(InFlight {
                workload: migration.workload(plan),
                source: plan.source.as_str().into(),
                target: plan.target.as_str().into(),
            })
        });
        let outside = (!window::is_open(&settings.windows, jiff::Timestamp::now()))
            .then_some(Refusal::OutsideWindow);
        Gate {
            settings: self.config.rules(),
            record,
            in_flight: in_flight.collect(),
            steerable: settings
                .scheduler_names
                .iter()
                .filter(|name| control.schedulers.contains_key(*name) && !self.is_down(name))
                .cloned()
                .collect(),
            closed: control.halt().or(outside),
            now: now(),
        }
    }
}

async fn lead(app: Arc<Rebalancer>) {
    let mut complaint = Complaint::default();
    let record = loop {
        // Dry run works without the CRD.
        let informed = app.state.waiting_for().is_empty()
            && app
                .state
                .unlisted
                .lock()
                .iter()
                .all(|&what| what == MIGRATIONS || what == second_scheduler::LEASE);
        if informed {
            match within_deadline(app.switchboard.record()).await {
                Ok(record) => break record,
                Err(cause) => complaint.warn(format!("cannot start the rebalancer: {cause:#}")),
            }
        }
        tokio::time::sleep(TICK).await;
    };
    let mut leader = Leader {
        app,
        record,
        open: Vec::new(),
        planning: planning::Memory::default(),
        not_evicted: FxHashSet::default(),
        put_off: FxHashMap::default(),
        stopwatches: Stopwatches::default(),
    };
    let mut next_round = Instant::now();
    loop {
        let round_is_due = Instant::now() >= next_round;
        if round_is_due {
            next_round = Instant::now() + leader.app.config.rebalancer.interval;
        }
        if let Err(cause) = leader.tick(round_is_due).await {
            complaint.warn(format!("the rebalancer will try again: {cause:#}"));
        }
        tokio::time::sleep(TICK).await;
    }
}

impl Leader {
    /// One step's failure does not keep the others from running; the first is returned.
    async fn tick(&mut self, round_is_due: bool) -> Result<()> {
        let unfinished = |migration: &Arc<PodMigration>| !migration.labels().contains_key(FINISHED);
        let busy =
            !self.open.is_empty() || self.app.state.steering.lock().migrations().any(unfinished);
        if busy || round_is_due {
            within_deadline(self.list_open()).await?;
        }
        self.put_off.retain(|_, until| Instant::now() < *until);
        self.stopwatches.keep_only(&self.open);
        self.not_evicted.retain(|uid| {
            self.open.iter().any(|open| {
                open.plan_in_flight()
                    .is_some_and(|plan| plan.pod_uid == *uid)
            })
        });
        let mut outcome = Ok(());
        for index in 0..self.open.len() {
            let name = self.open[index].name();
            if self.put_off.contains_key(&name) {
                continue;
            }
            let stepped = within_deadline(self.advance(index)).await;
            outcome =
                outcome.and(stepped.map_err(|cause| cause.context(format!("PodMigration {name}"))));
        }
        if round_is_due {
            outcome = outcome.and(within_deadline(self.sweep()).await);
            outcome = outcome.and(self.review().await);
            outcome = outcome.and(self.plan().await);
        }
        outcome
    }

    fn put_off(&mut self, index: usize) {
        self.put_off
            .insert(self.open[index].name(), Instant::now() + RETRY_AFTER);
    }

    /// Reads them afresh: acting on a phase that the watch has not caught up with could evict late.
    async fn list_open(&mut self) -> Result<()> {
        let unfinished = ListParams::default().labels(&format!("!{FINISHED}"));
        self.open = match Api::<PodMigration>::all(self.app.client.clone())
            .list(&unfinished)
            .await
        {
            Err(kube::Error::Api(status))
                if self.app.config.rebalancer.mode != Mode::Active
                    && (status.is_not_found() || status.is_forbidden()) =>
            {
                Vec::new()
            }
            listed => {
                listed
                    .map_err(|cause| {
                        anyhow::anyhow!(
                            "cannot list PodMigrations; is manifests/crds applied? {cause}"
                        )
                    })?
                    .items
            }
        };
        self.open
            .sort_by_key(|migration| migration.metadata.creation_timestamp.clone());
        Ok(())
    }

    /// The gate as it stands for a new move, or for `own` to be checked again without counting itself.
    fn gate(&self, own: Option<&PodMigration>) -> Gate {
        let mut record = self.record.clone();
        if let Some(own) = own {
            record.withdraw(&own.name());
        }
        self.app.gate(
            record,
            self.open
                .iter()
                .filter(|other| own.is_none_or(|own| own.metadata.uid != other.metadata.uid)),
        )
    }

    /// Why a move has to stop wherever it is.
    fn halt(&self, migration: &PodMigration, control: &Control) -> Option<Refusal> {
        let deleted = migration
            .metadata
            .deletion_timestamp
            .as_ref()
            .map(|_| Refusal::Cancelled);
        let inactive =
            (self.app.config.rebalancer.mode != Mode::Active).then_some(Refusal::NotActive);
        deleted.or(control.halt()).or(inactive)
    }

    /// Keeps a changed record only once it is stored, and trips the breaker with it if there is a reason.
    async fn store(&mut self, record: Record, breaker: Option<String>) -> Result<()> {
        if record == self.record && breaker.is_none() {
            return Ok(());
        }
        self.app.election.still_leading()?;
        self.app
            .switchboard
            .store(&record, breaker.as_deref())
            .await?;
        self.record = record;
        if let Some(reason) = breaker {
            warn!(
                reason,
                "the breaker has tripped; `trimtab resume` resets it"
            );
            self.app.state.control.lock().breaker = Some(reason);
        }
        Ok(())
    }
}
