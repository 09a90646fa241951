//! Moves pods. The leader runs four loops, in each of which an object has its own error and retry time.
//!
//! The `planner` creates PodMigrations, and the `reconciler` carries them out. The `reviewer` looks at
//! a move a while after it, and the `sweeper` removes what moves have left behind.

mod actuator;
mod adoption;
mod drain;
mod gain;
mod gates;
mod health;
mod history;
mod in_flight;
mod migrations;
mod node_pools;
mod planner;
mod pods;
mod reconciler;
mod records;
mod reviewer;
mod serving;
mod settings;
mod spare;
mod successor;
mod surge;
mod sweeper;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use kube::api::ListParams;
use tokio::task::JoinSet;

use self::actuator::Actuator;
use self::adoption::Adoption;
pub use self::drain::drain;
use self::gates::Gates;
pub use self::gates::steerable;
use self::health::HealthCheck;
use self::history::StoredHistory;
use self::in_flight::{InFlightMoves, Proposal};
use self::migrations::Migrations;
pub use self::planner::Demand;
use self::planner::{PlannedMove, Planner, PlannerStatus};
use self::reconciler::{Admission, Checkpoints, LiveEnvironment, MoveStore, Observer, Workers};
use self::records::MoveRecords;
use self::reviewer::Reviewer;
pub use self::settings::{Mode, Settings};
use self::sweeper::Sweeper;
use crate::decide::place;
use crate::decide::rebalance::gate::Gate;
use crate::decide::rebalance::settings::Settings as Rules;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::control::StateConfigMaps;
use crate::live::index::steering::MIGRATIONS;
use crate::live::index::{Index, second_scheduler};
use crate::live::models::{SharedPlanner, SharedScorer};
use crate::live::runtime::events::Events;
use crate::live::runtime::lease::Election;
use crate::live::runtime::readiness::Pending;
use crate::live::runtime::retry::Errors;
use crate::live::runtime::within_deadline;
use crate::live::sources::prometheus::Prometheus;

const RETRY_START_AFTER: Duration = Duration::from_secs(1);

/// The settings and handles from which each term's loops are made.
pub struct Rebalancer {
    pub settings: Settings,
    /// Those of `settings`, narrowed to the pods that the extender can steer.
    pub rules: Rules,
    pub placement: place::Settings,
    pub scorer: SharedScorer,
    pub planner: SharedPlanner,
    pub prometheus: Option<Prometheus>,
    pub election: Arc<Election>,
    pub index: Index,
    pub client: Client,
}

/// What any replica can say of the rebalancer.
#[derive(Clone)]
pub struct RebalancerView {
    gates: Gates,
    config_maps: StateConfigMaps,
    index: Index,
    planner: PlannerStatus,
    errors: Errors,
}

impl Rebalancer {
    /// Runs in every mode: a move that is under way must be finished even after the mode has changed.
    pub fn start(self, tasks: &mut JoinSet<()>) -> RebalancerView {
        self.start_adopting(tasks, Adoption::ByStatus)
    }

    fn start_adopting(self, tasks: &mut JoinSet<()>, adoption: Adoption) -> RebalancerView {
        if self.settings.mode != Mode::Off {
            self.index.watch_catalog(tasks, &self.client);
        }
        let events = Events::start(tasks, self.client.clone(), self.election.clone(), "Migrate");
        let view = RebalancerView {
            gates: Gates::new(self.rules.clone(), &self.settings, self.index.clone()),
            config_maps: StateConfigMaps::new(self.client.clone()),
            index: self.index.clone(),
            planner: PlannerStatus::default(),
            errors: Errors::default(),
        };
        let cluster = &self.index.cluster;
        if self.settings.mode != Mode::Off {
            let (client, interval) = (self.client.clone(), self.settings.interval);
            tasks.spawn(node_pools::follow(
                client,
                cluster.clone(),
                interval,
                &view.errors,
            ));
        }
        if self.placement.packs_anywhere() {
            let (gates, placement) = (view.gates.clone(), self.placement.clone());
            tasks.spawn(spare::choose(
                cluster.clone(),
                gates,
                placement,
                self.settings.mode,
            ));
        }
        tasks.spawn(self.run(view.clone(), events, adoption));
        view
    }

    async fn run(self, view: RebalancerView, events: Events, adoption: Adoption) {
        loop {
            self.election
                .during_next_term(self.lead(&view, &events, adoption))
                .await;
            view.planner.clear();
            self.planner.lock().forget();
        }
    }

    /// One term as the leader. What it knows in memory ends with it.
    async fn lead(&self, view: &RebalancerView, events: &Events, adoption: Adoption) {
        let Self {
            settings,
            index,
            client,
            election,
            ..
        } = self;
        let migrations = Migrations::new(
            client.clone(),
            election.clone(),
            events.clone(),
            settings.mode,
        );
        let store = MoveStore {
            migrations: migrations.clone(),
            records: MoveRecords::new(client.clone(), election.clone()),
        };
        let (history, records) = self.load(&store, adoption, &view.errors).await;
        let records_since = store.records.kept_since().await;
        let in_flight = InFlightMoves::default();
        records.iter().for_each(|record| in_flight.update(record));
        let proposal = Proposal::default();
        let actuator = Actuator::new(client.clone(), election.clone());

        let planner = Planner {
            mode: settings.mode,
            interval: settings.interval,
            placement: self.placement.clone(),
            scorer: self.scorer.clone(),
            model: self.planner.clone(),
            index: index.clone(),
            gates: view.gates.clone(),
            history: history.clone(),
            in_flight: in_flight.clone(),
            proposal: proposal.clone(),
            migrations: migrations.clone(),
            status: view.planner.clone(),
        };
        let admission = Admission {
            placement: self.placement.clone(),
            scorer: self.scorer.clone(),
            cluster: index.cluster.clone(),
            gates: view.gates.clone(),
            history: history.clone(),
            in_flight: in_flight.clone(),
            proposal,
        };
        let environment = LiveEnvironment::new(
            Observer {
                mode: settings.mode,
                client: client.clone(),
                index: index.clone(),
                admission,
            },
            store,
            actuator.clone(),
            (settings.checkpoint.clone())
                .map(|it| Checkpoints::new(it, client.clone(), index.cluster.clone())),
        );
        let workers = Workers::new(environment, settings, view.errors.clone());
        let reviewer = Reviewer {
            settings: settings.clone(),
            health: HealthCheck::new(settings.health.clone(), self.prometheus.clone()),
            index: index.clone(),
            history,
            migrations: migrations.clone(),
            events: events.clone(),
        };
        let sweeper = Sweeper {
            settings: settings.clone(),
            client: client.clone(),
            index: index.clone(),
            in_flight,
            migrations,
            actuator,
            records_since,
        };
        tokio::join!(
            planner.run(events.clone(), view.errors.clone()),
            workers.run(records),
            reviewer.run(view.errors.clone()),
            sweeper.run(view.errors.clone()),
        );
    }

    /// Waits for the watches, and reads what earlier leaders have left.
    async fn load(
        &self,
        store: &MoveStore,
        adoption: Adoption,
        errors: &Errors,
    ) -> (StoredHistory, Vec<PodMigration>) {
        self.index.readiness.until(is_informed).await;
        let error = errors.slot("start the rebalancer".into());
        loop {
            let history = StoredHistory::load(
                self.client.clone(),
                self.election.clone(),
                &self.index,
                &self.rules,
            );
            let load = async {
                let history = history.await?;
                let adopt = async {
                    let mut all = store.migrations.list(&ListParams::default()).await?;
                    let moves = history.get();
                    all.retain(|migration| adoption.accepts(migration, &moves));
                    Ok(all)
                };
                let records = store.records.load(adopt).await?;
                Ok((history, records))
            };
            match within_deadline(load).await {
                Ok(loaded) => return loaded,
                Err(cause) => error.set(&cause),
            }
            tokio::time::sleep(RETRY_START_AFTER).await;
        }
    }
}

/// Dry run works without the CRD, and a second scheduler that cannot be seen counts as down.
fn is_informed(pending: &Pending) -> bool {
    let is_optional = |&what: &&str| what == MIGRATIONS || what == second_scheduler::LEASE;
    pending.waiting_for.is_empty() && pending.unlisted.iter().all(is_optional)
}

impl RebalancerView {
    pub fn last_plan(&self) -> Vec<PlannedMove> {
        self.planner.last_plan()
    }

    pub fn demand(&self) -> Demand {
        self.planner.demand()
    }

    /// The work that this replica is failing at and will retry.
    pub fn errors(&self) -> Vec<String> {
        self.errors.list()
    }

    pub async fn current_gate(&self) -> Result<Gate> {
        let history = self.config_maps.history().await?;
        let in_flight = self
            .index
            .steering
            .migrations(|it| it.phase().is_in_flight());
        Ok(Gate {
            held_back: self.planner.held_back(),
            ..self.gates.gate(history, &in_flight)
        })
    }
}
