//! The moves that a release without records has left in flight. Their statuses are trusted once.

use kube::api::DynamicObject;

use crate::decide::rebalance::history::MoveHistory;
use crate::decide::rebalance::migration::Phase;
use crate::live::api::pod_migration::PodMigration;

/// On whose word a move is taken to be in flight.
#[derive(Clone, Copy)]
pub enum Adoption {
    /// A server starts where trimtab is installed, and the statuses there are its own.
    ByStatus,
    /// `trimtab drain` can be run with an administrator's rights in any namespace.
    ByHistory,
}

impl Adoption {
    pub fn accepts(self, migration: &PodMigration, history: &MoveHistory) -> bool {
        let Some(plan) = migration.plan_in_flight() else {
            return false;
        };
        let needs_copy = plan.strategy.recreates()
            && migration.phase() != Phase::Planned
            && migration.replacement().is_none();
        let is_sound = match migration.saved_pod() {
            Some(saved) => serde_json::from_str::<DynamicObject>(saved)
                .is_ok_and(|pod| pod.metadata.name.as_ref() == Some(&migration.spec.pod_name)),
            None => !needs_copy,
        };
        is_sound && (matches!(self, Self::ByStatus) || history.is_open(&migration.move_id()))
    }
}
