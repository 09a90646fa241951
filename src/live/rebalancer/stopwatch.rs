//! How long this leader has seen each move as it is, by a clock that nobody can set.

use std::time::{Duration, Instant};

use kube::ResourceExt;
use rustc_hash::FxHashMap;

use crate::decide::rebalance::migration::Phase;
use crate::live::migration::PodMigration;

/// By the PodMigration's UID.
#[derive(Default)]
pub struct Stopwatches {
    phases: FxHashMap<Option<String>, (Phase, Instant)>,
    replacements: FxHashMap<Option<String>, (String, Instant)>,
}

impl Stopwatches {
    pub fn in_phase(&mut self, migration: &PodMigration) -> Duration {
        unchanged_for(&mut self.phases, migration, migration.phase())
    }

    pub fn since_bound(&mut self, migration: &PodMigration, replacement: &str) -> Duration {
        unchanged_for(&mut self.replacements, migration, replacement.to_owned())
    }

    pub fn keep_only(&mut self, open: &[PodMigration]) {
        let is_open = |uid: &Option<String>| open.iter().any(|each| each.metadata.uid == *uid);
        self.phases.retain(|uid, _| is_open(uid));
        self.replacements.retain(|uid, _| is_open(uid));
    }
}

fn unchanged_for<T: PartialEq>(
    all: &mut FxHashMap<Option<String>, (T, Instant)>,
    migration: &PodMigration,
    value: T,
) -> Duration {
    match all.get(&migration.metadata.uid) {
        Some((seen, since)) if *seen == value => since.elapsed(),
        _ => {
            all.insert(migration.uid(), (value, Instant::now()));
            Duration::ZERO
        }
    }
}
