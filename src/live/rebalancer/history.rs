//! The leader's copy of the history of moves, and the breaker that goes by it.
//!
//! A change counts only once it is stored in the ConfigMap, so that it survives a failover.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use parking_lot::Mutex;
use tracing::warn;

use crate::decide::rebalance::history::{MoveHistory, MoveResult};
use crate::decide::rebalance::migration::{Outcome, Phase};
use crate::decide::rebalance::settings::Settings as Rules;
use crate::live::api::pod_migration::{Plan, PodMigration};
use crate::live::index::Index;
use crate::live::index::changes::{Changed, Changes};
use crate::live::index::control::{SharedControl, StateConfigMaps};
use crate::live::runtime::clock::now;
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

impl HistoryWriter<'_> {
    pub async fn begin(&self, migration: &PodMigration, plan: &Plan) -> Result<()> {
        let mut moves = self.history.get();
        moves.begin(
            &migration.name(),
            &migration.workload(plan),
            self.history.cooldown,
            now(),
        );
        self.store(moves, None).await
    }

    pub async fn withdraw(&self, migration: &PodMigration) -> Result<()> {
        let mut moves = self.history.get();
        moves.withdraw(&migration.name());
        self.store(moves, None).await
    }

    /// Trips the breaker on too many misses in a row, or on a scheduler that no longer calls.
    pub async fn end(&self, migration: &PodMigration, outcome: Outcome) -> Result<()> {
        let history = self.history;
        let name = migration.name();
        let mut moves = history.get();
        let disturbed_nothing =
            outcome.result() == MoveResult::Refused && migration.phase() != Phase::Replacing;
        if disturbed_nothing && !migration.is_planned() {
            // Whoever wrote it may want to try again at once.
            return self.withdraw(migration).await;
        }
        let misses = moves.end(&name, outcome.result(), now());
        let breaker = match migration.plan() {
            Some(plan) if outcome == Outcome::Unseen => {
                history.election.still_leading()?;
                history
                    .config_maps
                    .set_calling(&plan.scheduler, false)
                    .await?;
                Some(format!("PodMigration {name}: {outcome}"))
            }
            _ if outcome.result() == MoveResult::Missed
                && misses >= history.max_misses_in_a_row =>
            {
                Some(format!(
                    "{misses} moves in a row missed; the last was PodMigration {name}: {outcome}"
                ))
            }
            _ => None,
        };
        if breaker.is_some() {
            moves.forgive_misses();
        }
        self.store(moves, breaker).await
    }

    pub async fn trip_breaker(&self, reason: String) -> Result<()> {
        self.store(self.history.get(), Some(reason)).await
    }

    async fn store(&self, moves: MoveHistory, breaker: Option<String>) -> Result<()> {
        let history = self.history;
        if breaker.is_none() && moves == *history.stored.lock() {
            return Ok(());
        }
        history.election.still_leading()?;
        history
            .config_maps
            .store(&moves, breaker.as_deref())
            .await?;
        *history.stored.lock() = moves;
        if let Some(reason) = breaker {
            warn!(
                reason,
                "the breaker has tripped; `trimtab resume` resets it"
            );
            // The next admission must not wait for the watch to show this.
            history.control.lock().breaker = Some(reason);
            history.changes.send(Changed::Halt);
        }
        Ok(())
    }
}
