//! Moves pods. Every replica has a `Rebalancer`, which stands for election; the winner runs a `Leader`.

mod actuator;
mod admission;
pub mod catalog;
mod driver;
mod facts;
mod last_look;
mod leader;
mod planning;
mod recreate;
mod review;
mod round;
mod settings;
mod status;
mod stopwatch;
mod surge;
mod sweep;
mod window;

use std::sync::Arc;

use anyhow::Result;
use kube::Client;
use parking_lot::Mutex;
use tracing::{info, warn};

use self::leader::{Leader, lead};
use self::round::Planned;
pub use self::settings::{Mode, Policy, Settings};
use super::config::Config;
use super::control::Switchboard;
use super::events::Events;
use super::lease::Election;
use super::migration::PodMigration;
use super::prometheus::Prometheus;
use super::state::{State, now};
use super::watch::Watches;
use crate::decide::rebalance::gate::{Gate, InFlight};
use crate::decide::rebalance::plan::Planner;
use crate::decide::rebalance::record::Record;
use crate::decide::rebalance::refusal::Refusal;
use crate::decide::valuer::Valuer;

pub struct Rebalancer {
    config: Arc<Config>,
    election: Arc<Election>,
    /// Its own, so that planning never holds up the extender.
    pub valuer: Mutex<Valuer>,
    pub planner: Mutex<Planner>,
    prometheus: Option<Prometheus>,
    state: Arc<State>,
    client: Client,
    switchboard: Switchboard,
    events: Events,
    last_plan: Mutex<Vec<Planned>>,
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
            events: Events::start(watches.tasks, client.clone(), election.clone(), "Migrate"),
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
