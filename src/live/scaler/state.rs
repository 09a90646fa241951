//! What the leader keeps in memory for a ServiceScaler from round to round.

use super::status::ConditionError;
use crate::cluster::Timestamp;
use crate::decide::scale::Agent;
use crate::live::api::service_scaler::ServiceScaler;
use crate::live::runtime::log::RateLimitedLog;

/// After something else has set the replicas, they are not lowered for this many rounds.
const OTHER_WRITER_ROUNDS: u32 = 20;

#[derive(Default)]
pub struct ScalerState {
    /// Identifies the target and the queries that the agent has learned from.
    fingerprint: String,
    pub agent: Agent,
    pub recommended: Option<u32>,
    /// What the replicas will be unless something else sets them.
    pub expected: Option<u32>,
    /// Each ServiceScaler has its own log, so that one's errors hide no other's.
    pub log: RateLimitedLog,
    other_writer: Option<OtherWriter>,
    last_seen: Option<SeenReplicas>,
}

struct OtherWriter {
    error: ConditionError,
    rounds_left: u32,
}

#[derive(Clone, Copy)]
struct SeenReplicas {
    replicas: u32,
    since: Timestamp,
}

impl ScalerState {
    /// Starts afresh if the target or the queries have changed, since the agent's history no longer applies.
    pub fn for_scaler(previous: Option<Self>, scaler: &ServiceScaler) -> Self {
        let fingerprint = format!("{:?}", (&scaler.spec.target, &scaler.spec.queries));
        match previous {
            Some(state) if state.fingerprint == fingerprint => state,
            _ => Self {
                fingerprint,
                ..Self::default()
            },
        }
    }

    pub fn unchanged_since(&mut self, replicas: u32, now: Timestamp) -> Timestamp {
        let since = match self.last_seen {
            Some(seen) if seen.replicas == replicas => seen.since,
            _ => now,
        };
        self.last_seen = Some(SeenReplicas { replicas, since });
        since
    }

    pub fn other_writer(&self) -> Option<ConditionError> {
        self.other_writer.as_ref().map(|other| other.error.clone())
    }

    /// Call this once a round, with the replicas that the target has.
    pub fn detect_other_writer(&mut self, writes: bool, replicas: u32) {
        if !writes {
            self.other_writer = None;
            self.expected = None;
            return;
        }
        match &mut self.other_writer {
            Some(other) if other.rounds_left > 0 => other.rounds_left -= 1,
            expired => *expired = None,
        }
        if let Some(expected) = self.expected.replace(replicas)
            && expected != replicas
        {
            let message = format!(
                "something else changed the replicas from {expected} to {replicas}; a GitOps tool must leave that field alone"
            );
            self.other_writer = Some(OtherWriter {
                error: ConditionError::new("OtherWriter", message),
                rounds_left: OTHER_WRITER_ROUNDS,
            });
        }
    }
}
