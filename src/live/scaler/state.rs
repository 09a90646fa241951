//! What the leader keeps in memory for a ServiceScaler from round to round.

use k8s_openapi::ByteString;

use super::comparison::Scorekeeper;
use super::queries::QueryState;
use super::status::ConditionError;
use crate::cluster::Timestamp;
use crate::decide::scale::Agent;
use crate::live::api::service_scaler::{Learned, ServiceScaler};
use crate::live::runtime::log::RateLimitedLog;
use crate::store::models::Digest;

/// What changes in every round is put in the status once in this many.
const ROUNDS_BETWEEN_SAVES: u32 = 20;
/// No node has more, so a status that says so was not written by trimtab.
const MAX_REPLICA_MILLICORES: i64 = 4_096_000;
/// After something else has set the replicas, they are not lowered for this many rounds.
const OTHER_WRITER_ROUNDS: u32 = 20;

#[derive(Default)]
pub struct ScalerState {
    /// What the agent has learned from. Its `state` is not kept up to date.
    subject: Learned,
    pub agent: Agent,
    pub queries: QueryState,
    pub scorekeeper: Option<Scorekeeper>,
    rounds: u32,
    writes: bool,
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
    /// A new leader goes on from the status. Another target starts afresh, and other queries lose what the old ones taught.
    pub fn for_scaler(previous: Option<Self>, scaler: &ServiceScaler) -> Self {
        let mut state = previous
            .or_else(|| Self::restore(scaler))
            .unwrap_or_default();
        let target = format!("{}/{}", scaler.spec.target.kind, scaler.spec.target.name);
        if state.subject.target != target {
            state = Self::default();
            state.subject.target = target;
        }
        let queries = serde_json::to_vec(&scaler.spec.queries).unwrap_or_default();
        let queries = Digest::of(&queries).to_string();
        if state.subject.queries != queries {
            state.agent.forget_signals();
            state.queries = QueryState::default();
            state.subject.queries = queries;
        }
        state
    }

    fn restore(scaler: &ServiceScaler) -> Option<Self> {
        let mut subject = scaler.status.as_ref()?.learned.clone()?;
        let agent = Agent::restore(&std::mem::take(&mut subject.state).0)?;
        (subject.replica_millicores <= MAX_REPLICA_MILLICORES).then(|| Self {
            subject,
            agent,
            ..Self::default()
        })
    }

    /// Load is counted in replicas, so what was learned must follow a change of their request.
    pub fn note_request(&mut self, millicores: i64) {
        let before = std::mem::replace(&mut self.subject.replica_millicores, millicores);
        if before > 0 && before != millicores {
            self.agent.rescale(before as f32 / millicores as f32);
        }
    }

    /// Call this once a round. It gives what to put in the status, when that is due.
    pub fn learned(&mut self) -> Option<Learned> {
        self.rounds = self.rounds.wrapping_add(1);
        (self.rounds % ROUNDS_BETWEEN_SAVES == 1).then(|| Learned {
            state: ByteString(self.agent.snapshot()),
            ..self.subject.clone()
        })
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
    pub fn note_control(&mut self, writes: bool, replicas: u32) {
        if std::mem::replace(&mut self.writes, writes) != writes {
            self.agent.forget_replicas();
        }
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
