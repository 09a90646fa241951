//! What the leader remembers of a ServiceScaler from round to round.

use super::status::Problem;
use crate::cluster::Timestamp;
use crate::decide::scale::Agent;
use crate::live::api::service_scaler::ServiceScaler;

/// For so many rounds after someone else has set the replicas, they are not lowered.
const ROUNDS_OF_DEFERENCE: u32 = 20;

#[derive(Default)]
pub struct Memory {
    /// The target and the queries that the agent has learned from.
    source: String,
    pub agent: Agent,
    pub recommended: Option<u32>,
    /// What the replicas will be unless someone else sets them.
    pub expected: Option<u32>,
    other_writer: Option<(Problem, u32)>,
    /// The target's replicas, and when they were first seen.
    sighting: Option<(u32, Timestamp)>,
}

impl Memory {
    /// What was learned from another target, or through other queries, is dropped.
    pub fn for_scaler(remembered: Option<Self>, scaler: &ServiceScaler) -> Self {
        let source = format!("{:?}", (&scaler.spec.target, &scaler.spec.queries));
        match remembered {
            Some(memory) if memory.source == source => memory,
            _ => Self {
                source,
                ..Self::default()
            },
        }
    }

    pub fn unchanged_since(&mut self, replicas: u32, now: Timestamp) -> Timestamp {
        let same = self.sighting.filter(|&(seen, _)| seen == replicas);
        self.sighting.insert(same.unwrap_or((replicas, now))).1
    }

    pub fn other_writer(&self) -> Option<Problem> {
        self.other_writer
            .as_ref()
            .map(|(problem, _)| problem.clone())
    }

    pub fn notice_other_writer(&mut self, writes: bool, replicas: u32) {
        self.other_writer = self
            .other_writer
            .take()
            .and_then(|(problem, rounds)| Some((problem, rounds.checked_sub(1)?)))
            .filter(|_| writes);
        let expected = std::mem::replace(&mut self.expected, writes.then_some(replicas));
        if let Some(expected) = expected.filter(|&expected| writes && expected != replicas) {
            let message = format!(
                "something else changed the replicas from {expected} to {replicas}; a GitOps tool must leave that field alone"
            );
            self.other_writer = Some((Problem::new("OtherWriter", message), ROUNDS_OF_DEFERENCE));
        }
    }
}
