//! What a PodMigration's status says of a move that waits or is undone.

use crate::decide::rebalance::migration::{Facts, OldPod};

/// The cause of a rollback follows this.
pub const UNDOING: &str = "undoing the move: ";
pub const UNCONFIRMED: &str = "no agent has confirmed a restore";
const LATE: &str = "it did not finish in time";

/// The cause of a rollback after the timeout.
pub fn late(facts: &Facts, why_not_ready: Option<String>) -> String {
    let is_needed = matches!(facts.old, OldPod::Detached(old) if !old.superfluous);
    if is_needed && facts.replacement.is_some_and(|new| new.ready) {
        return format!(
            "{LATE}: the replacement is Ready, but the Deployment lacks an available pod"
        );
    }
    why_not_ready.map_or(LATE.into(), |reason| format!("{LATE}: {reason}"))
}

/// What a move that is `Replacing` waits for.
pub fn awaited(facts: &Facts) -> &'static str {
    match (facts.replacement, facts.old) {
        (Some(new), OldPod::Terminating) if new.ready => {
            "the replacement is Ready; waiting for the old pod to stop"
        }
        (Some(new), _) if new.ready => "the replacement is Ready",
        (Some(_), _) => "waiting for the replacement to become Ready",
        (None, OldPod::Terminating) if facts.strategy.recreates() => {
            "waiting for the old pod to stop"
        }
        (None, _) => "waiting for a replacement to get a node",
    }
}
