//! Past moves, as far as the gate needs them. The leader stores this, so it survives a failover.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::{ObjectName, Timestamp, WorkloadKey};

const HOUR: Duration = Duration::from_secs(3600);
/// Even with no cooldown, a workload that missed waits twice this, then four times, and so on.
const MIN_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveHistory {
    moves: Vec<Entry>,
    /// This counts the misses of all workloads.
    misses_in_a_row: u32,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Entry {
    migration: ObjectName,
    workload: WorkloadKey,
    at: Timestamp,
    verdict: Option<MoveResult>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum MoveResult {
    Worked,
    /// Stopped before it disturbed anything.
    Refused,
    Missed,
}

impl MoveHistory {
    /// Notes a move, once, and drops what no rule looks back to.
    pub fn begin(
        &mut self,
        migration: &ObjectName,
        workload: &WorkloadKey,
        cooldown: Duration,
        now: Timestamp,
    ) {
        self.moves.retain(|entry| match entry.verdict {
            None | Some(MoveResult::Worked) => now.since(entry.at) < cooldown.max(HOUR),
            Some(MoveResult::Refused | MoveResult::Missed) => {
                now.since(entry.at) < cooldown.max(MAX_BACKOFF)
            }
        });
        if self.open_entry(migration).is_none() {
            self.moves.push(Entry {
                migration: migration.clone(),
                workload: workload.clone(),
                at: now,
                verdict: None,
            });
        }
    }

    /// Returns the misses in a row, this one included. The cooldown runs from here.
    pub fn end(&mut self, migration: &ObjectName, verdict: MoveResult, now: Timestamp) -> u32 {
        if let Some(index) = self.open_entry(migration) {
            self.moves[index].verdict = Some(verdict);
            self.moves[index].at = now;
            match verdict {
                MoveResult::Worked => self.misses_in_a_row = 0,
                MoveResult::Missed => self.misses_in_a_row = self.misses_in_a_row.saturating_add(1),
                MoveResult::Refused => {}
            }
        }
        self.misses_in_a_row
    }

    /// Forgets a move that is under way, as if it had never begun.
    pub fn withdraw(&mut self, migration: &ObjectName) {
        if let Some(index) = self.open_entry(migration) {
            self.moves.remove(index);
        }
    }

    pub fn forgive_misses(&mut self) {
        self.misses_in_a_row = 0;
    }

    pub fn in_last_hour(&self, now: Timestamp) -> usize {
        self.moves
            .iter()
            .filter(|entry| now.since(entry.at) < HOUR)
            .count()
    }

    /// Each move in a row that did not work doubles the wait.
    pub fn is_cooling_down(
        &self,
        workload: &WorkloadKey,
        cooldown: Duration,
        now: Timestamp,
    ) -> bool {
        let latest_first = || {
            self.moves
                .iter()
                .rev()
                .filter(|entry| entry.workload == *workload)
        };
        let Some(latest) = latest_first().next() else {
            return false;
        };
        let failures = latest_first()
            .take_while(|entry| {
                matches!(
                    entry.verdict,
                    Some(MoveResult::Refused | MoveResult::Missed)
                )
            })
            .count();
        let backoff = cooldown
            .max(MIN_BACKOFF)
            .saturating_mul(1 << failures.min(16))
            .min(MAX_BACKOFF);
        now.since(latest.at)
            < if failures == 0 {
                cooldown
            } else {
                cooldown.max(backoff)
            }
    }

    fn open_entry(&self, migration: &ObjectName) -> Option<usize> {
        self.moves
            .iter()
            .rposition(|entry| entry.migration == *migration && entry.verdict.is_none())
    }
}
