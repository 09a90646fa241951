//! Past moves, as far as the gate needs them. The leader stores this, so it survives a failover.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::{Name, ObjectName, PodSpec, Timestamp, WorkloadKey};

const HOUR: Duration = Duration::from_secs(3600);
/// Even with no cooldown, a workload that missed waits twice this, then four times, and so on.
const MIN_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_secs(24 * 3600);
/// For this many cooldowns, a workload is not sent back to the node that it was last moved from.
const NO_RETURN_COOLDOWNS: u32 = 2;
/// This bounds each list that the hourly cap does not, since all must fit in a ConfigMap.
const MAX_KEPT: usize = 500;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveHistory {
    moves: Vec<Entry>,
    /// This counts only the planner's moves.
    misses_in_a_row: u32,
    /// The namespaces of those misses.
    missed_in: BTreeSet<Name>,
    /// The misses in a row of each namespace, whoever asked for the moves.
    namespace_misses: BTreeMap<Name, u32>,
    /// The workloads whose last replacement did not start, each with the creation time of its youngest
    /// pod before that.
    failed_to_start: Vec<(WorkloadKey, Timestamp)>,
}

/// A PodMigration. Its name can be used again while its move is still under way.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct MoveId {
    pub migration: ObjectName,
    /// Entries of older releases have none.
    pub uid: Option<Name>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct AdmittedMove {
    #[serde(flatten)]
    pub id: MoveId,
    pub workload: WorkloadKey,
    #[serde(default)]
    pub source: Name,
    #[serde(default)]
    pub planned: bool,
}

impl AdmittedMove {
    /// A move that has no PodMigration, as in a plan or a simulation.
    pub fn of(pod: &PodSpec, source: Name) -> Self {
        Self {
            id: MoveId {
                migration: pod.name.clone(),
                uid: None,
            },
            workload: pod.template.workload.clone(),
            source,
            planned: true,
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Entry {
    #[serde(flatten)]
    admitted: AdmittedMove,
    at: Timestamp,
    verdict: Option<MoveResult>,
    /// It ended before it had any effect, so it only makes its workload back off.
    #[serde(default)]
    harmless: bool,
}

impl Entry {
    fn is_of(&self, id: &MoveId) -> bool {
        let own = &self.admitted.id;
        own.migration == id.migration && (own.uid.is_none() || own.uid == id.uid)
    }

    fn has_failed(&self) -> bool {
        matches!(self.verdict, Some(MoveResult::Refused | MoveResult::Missed))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum MoveResult {
    Worked,
    /// Something other than its replacement stopped it.
    Refused,
    Missed,
}

impl MoveHistory {
    /// Notes a move, once, and drops what no rule looks back to.
    pub fn begin(&mut self, admitted: AdmittedMove, cooldown: Duration, now: Timestamp) {
        let no_return = cooldown.saturating_mul(NO_RETURN_COOLDOWNS);
        self.moves.retain(|entry| {
            let at_least = if entry.has_failed() {
                MAX_BACKOFF
            } else {
                HOUR
            };
            now.since(entry.at) < no_return.max(at_least)
        });
        if self.open_entry(&admitted.id).is_none() {
            self.moves.push(Entry {
                admitted,
                at: now,
                verdict: None,
                harmless: false,
            });
        }
    }

    /// Notes a move that works at once, as in a simulation.
    pub fn add_finished(&mut self, admitted: AdmittedMove, cooldown: Duration, now: Timestamp) {
        let id = admitted.id.clone();
        self.begin(admitted, cooldown, now);
        self.end(&id, MoveResult::Worked, now);
    }

    /// The cooldown runs from here.
    pub fn end(&mut self, id: &MoveId, verdict: MoveResult, now: Timestamp) {
        let Some(index) = self.open_entry(id) else {
            return;
        };
        let entry = &mut self.moves[index];
        entry.verdict = Some(verdict);
        entry.at = now;
        let is_planned = entry.admitted.planned;
        let namespace = Name::from(id.migration.namespace());
        match verdict {
            MoveResult::Worked => {
                let workload = &entry.admitted.workload;
                self.failed_to_start.retain(|(other, _)| other != workload);
                self.forgive_namespace(&namespace);
                if is_planned {
                    self.forgive_cluster();
                }
            }
            MoveResult::Missed => {
                let misses = self.namespace_misses.entry(namespace.clone()).or_default();
                *misses = misses.saturating_add(1);
                if is_planned {
                    self.misses_in_a_row = self.misses_in_a_row.saturating_add(1);
                    self.missed_in.insert(namespace);
                }
            }
            MoveResult::Refused => {}
        }
    }

    /// Ends a move that had no effect. It gives back its place under the hourly cap.
    pub fn end_harmless(&mut self, id: &MoveId, now: Timestamp) {
        if let Some(index) = self.open_entry(id) {
            self.moves[index].harmless = true;
        }
        self.end(id, MoveResult::Refused, now);
        if self.moves.iter().filter(|entry| entry.harmless).count() > MAX_KEPT
            && let Some(oldest) = self.moves.iter().position(|entry| entry.harmless)
        {
            self.moves.remove(oldest);
        }
    }

    /// Forgets a move that is under way, as if it had never begun.
    pub fn withdraw(&mut self, id: &MoveId) {
        if let Some(index) = self.open_entry(id) {
            self.moves.remove(index);
        }
    }

    pub fn is_open(&self, id: &MoveId) -> bool {
        self.open_entry(id).is_some()
    }

    /// Whether the planner asked for this move of this workload. A label on a PodMigration proves nothing.
    pub fn was_planned(&self, id: &MoveId, workload: &WorkloadKey) -> bool {
        let entry = self.moves.iter().rfind(|entry| entry.is_of(id));
        entry.is_some_and(|it| it.admitted.planned && it.admitted.workload == *workload)
    }

    /// The move no longer counts as planned, so that a review that is repeated cannot halt the cluster again.
    pub fn disown(&mut self, id: &MoveId) {
        if let Some(entry) = self.moves.iter_mut().rfind(|entry| entry.is_of(id)) {
            entry.admitted.planned = false;
        }
    }

    pub fn namespace_misses(&self, namespace: &str) -> u32 {
        self.namespace_misses.get(namespace).copied().unwrap_or(0)
    }

    /// Misses that are all in one namespace are that namespace's trouble, and count as none here.
    pub fn cluster_misses(&self) -> u32 {
        if self.missed_in.len() > 1 {
            self.misses_in_a_row
        } else {
            0
        }
    }

    pub fn forgive_namespace(&mut self, namespace: &str) {
        self.namespace_misses.remove(namespace);
    }

    pub fn forgive_cluster(&mut self) {
        self.misses_in_a_row = 0;
        self.missed_in.clear();
    }

    /// Stops a workload's moves until it has a Ready pod that was created after `youngest_pod`.
    pub fn note_failed_start(&mut self, workload: WorkloadKey, youngest_pod: Timestamp) {
        self.failed_to_start.retain(|(other, _)| *other != workload);
        self.failed_to_start.push((workload, youngest_pod));
        if self.failed_to_start.len() > MAX_KEPT {
            self.failed_to_start.remove(0);
        }
    }

    pub fn failed_start(&self, workload: &WorkloadKey) -> Option<Timestamp> {
        let found = self
            .failed_to_start
            .iter()
            .find(|(other, _)| other == workload);
        found.map(|&(_, youngest_pod)| youngest_pod)
    }

    /// The workload of each move that counts against the hourly cap.
    pub fn in_last_hour(&self, now: Timestamp) -> impl Iterator<Item = &WorkloadKey> {
        let counts = move |entry: &&Entry| !entry.harmless && now.since(entry.at) < HOUR;
        self.moves
            .iter()
            .filter(counts)
            .map(|entry| &entry.admitted.workload)
    }

    /// The nodes that workloads have lately left, with the latest last.
    pub fn departures(
        &self,
        cooldown: Duration,
        now: Timestamp,
    ) -> impl Iterator<Item = (&WorkloadKey, &Name)> {
        let no_return = cooldown.saturating_mul(NO_RETURN_COOLDOWNS);
        let is_recent = move |entry: &&Entry| !entry.harmless && now.since(entry.at) < no_return;
        let recent = self.moves.iter().filter(is_recent);
        recent.map(|entry| (&entry.admitted.workload, &entry.admitted.source))
    }

    /// Whether a move off the node is under way, or has ended within this time.
    pub fn has_left(&self, node: &Name, within: Duration, now: Timestamp) -> bool {
        self.moves.iter().any(|entry| {
            (entry.verdict.is_none() || now.since(entry.at) <= within)
                && !entry.harmless
                && entry.admitted.source == *node
        })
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
                .filter(|entry| entry.admitted.workload == *workload)
        };
        let Some(latest) = latest_first().next() else {
            return false;
        };
        let failures = latest_first()
            .take_while(|entry| entry.has_failed())
            .count();
        let backoff = cooldown
            .max(MIN_BACKOFF)
            .saturating_mul(1 << failures.min(16))
            .min(MAX_BACKOFF);
        let wait = if failures == 0 {
            cooldown
        } else {
            cooldown.max(backoff)
        };
        now.since(latest.at) < wait
    }

    fn open_entry(&self, id: &MoveId) -> Option<usize> {
        self.moves
            .iter()
            .rposition(|entry| entry.is_of(id) && entry.verdict.is_none())
    }
}
