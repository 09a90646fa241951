//! How many moves an hour the cluster needs, as far as the last hour shows.

use std::collections::BTreeMap;
use std::time::Duration;

use super::round::Round;
use crate::cluster::{Name, Timestamp};
use crate::decide::rebalance::selection::RESERVED_FOR_RELIEF;

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub struct Demand {
    /// The moves of the last hour, and those of the last plan.
    made: usize,
    /// The nodes that the cap has kept waiting and that have had no move since, and when it last did.
    waiting: BTreeMap<Name, Timestamp>,
}

impl Demand {
    pub fn note(&mut self, round: &Round, made_before: usize, now: Timestamp) {
        self.made = made_before + round.moves.len();
        self.waiting.retain(|node, at| {
            now.since(*at) < HOUR && round.moves.iter().all(|each| each.source != *node)
        });
        (self.waiting).extend(round.held_by_cap.iter().map(|node| (node.clone(), now)));
    }

    pub fn waiting_nodes(&self) -> usize {
        self.waiting.len()
    }

    /// The cap that would have left no node waiting, with its reserve to spare.
    pub fn needed_per_hour(&self) -> usize {
        ((self.made + self.waiting.len()) as f32 / (1.0 - RESERVED_FOR_RELIEF)).ceil() as usize
    }
}
