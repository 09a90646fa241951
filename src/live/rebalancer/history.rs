//! The leader's copy of the history of moves, and the breakers that go by it.
//!
//! A change counts only once it is stored in the ConfigMap, so that it survives a failover.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use parking_lot::Mutex;
use tracing::warn;

use crate::decide::rebalance::gate::Strategy;
use crate::decide::rebalance::history::{AdmittedMove, MoveHistory, MoveResult};
use crate::decide::rebalance::migration::Outcome;
use crate::decide::rebalance::settings::Settings as Rules;
use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::index::Index;
use crate::live::index::changes::{Changed, Changes};
use crate::live::index::control::{SharedControl, StateConfigMaps, Trip};
use crate::live::runtime::clock::{now, timestamp};
use crate::live::runtime::lease::Election;

#[derive(Clone)]
pub struct StoredHistory {
    stored: Arc<Mutex<MoveHistory>>,
    writing: Arc<tokio::sync::Mutex<()>>,
    cooldown: Duration,
    max_misses_in_a_row: u32,
    config_maps: StateConfigMaps,
    control: SharedControl,
    changes: Changes,
    election: Arc<Election>,
}

/// The sole right to change the history, until it is dropped.
pub struct HistoryWriter<'a> {
    history: &'a StoredHistory,
    _guard: tokio::sync::MutexGuard<'a, ()>,
}

impl StoredHistory {
    pub async fn load(
        client: Client,
        election: Arc<Election>,
        index: &Index,
        rules: &Rules,
    ) -> Result<Self> {
        let config_maps = StateConfigMaps::new(client);
        Ok(Self {
            stored: Arc::new(Mutex::new(config_maps.history().await?)),
            writing: Arc::default(),
            cooldown: rules.cooldown,
            max_misses_in_a_row: rules.limits.misses_in_a_row,
            config_maps,
            control: index.control.clone(),
            changes: index.changes.clone(),
            election,
        })
    }

    pub fn get(&self) -> MoveHistory {
        self.stored.lock().clone()
    }

    pub async fn writer(&self) -> HistoryWriter<'_> {
        HistoryWriter {
            history: self,
            _guard: self.writing.lock().await,
        }
    }
}

/// Whether a move that ends may have touched its pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    None,
    Possible,
}

impl HistoryWriter<'_> {
    pub async fn begin(&self, migration: &PodMigration, plan: &Plan, planned: bool) -> Result<()> {
        let admitted = AdmittedMove {
            id: migration.move_id(),
            workload: migration.workload(plan),
            source: plan.source.as_str().into(),
            planned,
        };
        let mut moves = self.history.get();
        moves.begin(admitted, self.history.cooldown, now());
        self.store(moves, Vec::new()).await
    }

    pub async fn withdraw(&self, migration: &PodMigration) -> Result<()> {
        let mut moves = self.history.get();
        moves.withdraw(&migration.move_id());
        self.store(moves, Vec::new()).await
    }

    /// Trips a breaker on too many misses in a row, or on a scheduler that no longer calls.
    pub async fn end(
        &self,
        migration: &PodMigration,
        outcome: Outcome,
        effect: Effect,
    ) -> Result<()> {
        let id = migration.move_id();
        let mut moves = self.history.get();
        let plan = match migration.plan() {
            Some(plan) if effect == Effect::Possible => plan,
            _ if migration.is_planned() => {
                moves.end_harmless(&id, now());
                return self.store(moves, Vec::new()).await;
            }
            // Whoever wrote it may want to try again at once.
            _ => return self.withdraw(migration).await,
        };
        moves.end(&id, outcome.result(), now());
        let is_rolled_back = outcome == Outcome::RolledBack && plan.strategy == Strategy::Surge;
        if is_rolled_back || outcome == Outcome::TimedOut {
            moves.note_failed_start(migration.workload(plan), timestamp(plan.youngest_created.0));
        }
        let cause = format!("PodMigration {}: {outcome}", id.migration);
        let trips = match outcome {
            Outcome::Unseen => {
                self.history.election.still_leading()?;
                self.history
                    .config_maps
                    .set_calling(&plan.scheduler, false)
                    .await?;
                // A tenant can bring this about, and nothing moves anyway until the scheduler calls again.
                let is_widespread =
                    moves.cluster_misses() > 0 && was_planned(&moves, migration, plan);
                vec![trip(migration, is_widespread, cause)]
            }
            _ if outcome.result() == MoveResult::Missed => {
                self.trips_by_misses(&moves, migration.namespace_name(), &cause)
            }
            _ => Vec::new(),
        };
        self.store(moves, trips).await
    }

    pub async fn trip_breaker(
        &self,
        migration: &PodMigration,
        plan: &Plan,
        reason: String,
    ) -> Result<()> {
        let mut moves = self.history.get();
        let trip = trip(migration, was_planned(&moves, migration, plan), reason);
        moves.disown(&migration.move_id());
        self.store(moves, vec![trip]).await
    }

    fn trips_by_misses(&self, moves: &MoveHistory, namespace: &str, last: &str) -> Vec<Trip> {
        let scopes = [
            (Some(namespace.into()), moves.namespace_misses(namespace)),
            (None, moves.cluster_misses()),
        ];
        let limit = self.history.max_misses_in_a_row.max(1);
        let trip = |(namespace, misses)| Trip {
            namespace,
            reason: format!("{misses} moves in a row missed; the last was {last}"),
        };
        scopes
            .into_iter()
            .filter(|&(_, misses)| misses >= limit)
            .map(trip)
            .collect()
    }

    async fn store(&self, mut moves: MoveHistory, trips: Vec<Trip>) -> Result<()> {
        let history = self.history;
        if trips.is_empty() && moves == *history.stored.lock() {
            return Ok(());
        }
        for trip in &trips {
            match &trip.namespace {
                Some(namespace) => moves.forgive_namespace(namespace),
                None => moves.forgive_cluster(),
            }
        }
        history.election.still_leading()?;
        history.config_maps.store(&moves, &trips).await?;
        *history.stored.lock() = moves;
        for trip in trips {
            warn!(reason = %trip, "the breaker has tripped; `trimtab resume` resets it");
            // The next admission must not wait for the watch to show this.
            history.control.lock().add(trip);
            history.changes.send(Changed::Halt);
        }
        Ok(())
    }
}

/// Only the planner's own moves can halt the whole cluster.
fn was_planned(moves: &MoveHistory, migration: &PodMigration, plan: &Plan) -> bool {
    moves.was_planned(&migration.move_id(), &migration.workload(plan))
}

fn trip(migration: &PodMigration, halts_cluster: bool, reason: String) -> Trip {
    let namespace = (!halts_cluster).then(|| migration.namespace_name().into());
    Trip { namespace, reason }
}
