//! The leader's loop: plan moves, carry them out, and clean up after them.

mod actuator;
mod admission;
mod catalog;
mod driver;
mod events;
mod facts;
mod planning;
mod recreate;
mod review;
mod settings;
mod status;
mod surge;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tracing::{info, warn};

use self::events::Events;
pub use self::settings::{Mode, Policy, Settings};
use super::control::{Control, Switchboard};
use super::lease::Election;
use super::migration::{FINISHED, PodMigration};
use super::prometheus::Prometheus;
use super::state::{State, now};
use super::steering::MIGRATIONS;
use super::telemetry::Complaint;
use super::watch::Watches;
use super::within_deadline;
use crate::decide::place;
use crate::decide::rebalance::gate::{Gate, InFlight};
use crate::decide::rebalance::plan::Planner;
use crate::decide::rebalance::record::Record;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::value::Valuer;

/// How often each move in flight is looked at.
const TICK: Duration = Duration::from_millis(250);

/// What the rebalancer is given.
pub struct Parts {
    pub settings: Settings,
    pub placement: place::Settings,
    pub election: Arc<Election>,
    /// Its own, so that planning never holds up the extender.
    pub valuer: Valuer,
    pub planner: Planner,
    pub prometheus: Option<Prometheus>,
}

struct Rebalancer {
    settings: Settings,
    placement: place::Settings,
    election: Arc<Election>,
    valuer: Mutex<Valuer>,
    planner: Mutex<Planner>,
    prometheus: Option<Prometheus>,
    state: Arc<State>,
    client: Client,
    switchboard: Switchboard,
    events: Events,
}

/// The rebalancer for one term as the leader.
struct Leader {
    app: Arc<Rebalancer>,
    record: Record,
    /// The PodMigrations that still need work, as last read from or written to the API server.
    open: Vec<PodMigration>,
    planning: planning::Memory,
}

/// Runs in every mode: a move that is under way must be finished even after the mode has changed.
pub fn start(watches: &mut Watches, parts: Parts) {
    let Parts {
        settings,
        placement,
        election,
        valuer,
        planner,
        prometheus,
    } = parts;
    if settings.mode != Mode::Off {
        catalog::watch(watches);
    }
    let client = watches.client.clone();
    let app = Arc::new(Rebalancer {
        settings,
        placement,
        election,
        valuer: Mutex::new(valuer),
        planner: Mutex::new(planner),
        prometheus,
        state: watches.state.clone(),
        switchboard: Switchboard::new(client.clone(), client.default_namespace()),
        events: Events::start(watches.tasks, client.clone()),
        client,
    });
    watches.tasks.spawn(async move {
        loop {
            app.election.win().await;
            info!(identity = app.election.identity(), mode = ?app.settings.mode, "became the leader");
            tokio::select! {
                biased;
                () = app.election.hold() => warn!("lost the lead"),
                () = lead(app.clone()) => {}
            }
        }
    });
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
                .all(|&what| what == MIGRATIONS);
        if informed {
            match within_deadline(app.switchboard.record()).await {
                Ok(record) => break record,
                Err(cause) => complaint.warn(format!("cannot start the rebalancer: {cause:#}")),
            }
        }
        tokio::time::sleep(TICK).await;
    };
    app.planner.lock().forget();
    let mut leader = Leader {
        app,
        record,
        open: Vec::new(),
        planning: planning::Memory::default(),
    };
    let mut next_round = Instant::now();
    loop {
        let round_is_due = Instant::now() >= next_round;
        if round_is_due {
            next_round = Instant::now() + leader.app.settings.interval;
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
        let mut outcome = Ok(());
        for index in 0..self.open.len() {
            let name = self.open[index].name();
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

    /// Reads them afresh: acting on a phase that the watch has not caught up with could evict late.
    async fn list_open(&mut self) -> Result<()> {
        let unfinished = ListParams::default().labels(&format!("!{FINISHED}"));
        self.open = match Api::<PodMigration>::all(self.app.client.clone())
            .list(&unfinished)
            .await
        {
            Err(kube::Error::Api(status))
                if self.app.settings.mode != Mode::Active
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
        let settings = &self.app.settings;
        let control = self.app.state.control.lock().clone();
        let mut record = self.record.clone();
        if let Some(own) = own {
            record.withdraw(&own.name());
        }
        let others = self
            .open
            .iter()
            .filter(|other| own.is_none_or(|own| own.metadata.uid != other.metadata.uid));
        let in_flight = others.filter_map(|other| {
            let plan = other.plan_in_flight()?;
            Some(InFlight {
                workload: other.workload(plan),
                source: plan.source.as_str().into(),
                target: plan.target.as_str().into(),
            })
        });
        let outside = (!window::is_open(&settings.windows, jiff::Timestamp::now()))
            .then_some(Refusal::OutsideWindow);
        Gate {
            settings: settings.rules(),
            record,
            in_flight: in_flight.collect(),
            steerable: settings
                .scheduler_names
                .iter()
                .filter(|name| control.schedulers.contains(*name))
                .cloned()
                .collect(),
            closed: control.halt().or(outside),
            now: now(),
        }
    }

    /// Why a move has to stop wherever it is.
    fn halt(&self, migration: &PodMigration, control: &Control) -> Option<Refusal> {
        let deleted = migration
            .metadata
            .deletion_timestamp
            .as_ref()
            .map(|_| Refusal::Cancelled);
        let inactive = (self.app.settings.mode != Mode::Active).then_some(Refusal::NotActive);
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
