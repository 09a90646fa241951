//! What the server still waits for. Watches and polls write it; `/readyz` and the leader's loops read it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::cluster::ObjectName;

/// A watch that fails for less than this, as while an API server restarts, leaves the cache good enough.
const TOLERATED_OUTAGE: Duration = Duration::from_secs(15);
/// A watch that resumes says nothing until an object changes. One that still fails does so again
/// within the client's connect timeout of 30 s.
const RECOVERED_AFTER: Duration = Duration::from_secs(35);

#[derive(Clone, Default)]
pub struct Readiness(watch::Sender<Pending>);

#[derive(Default)]
pub struct Pending {
    /// What keeps the server from being ready.
    pub waiting_for: BTreeSet<&'static str>,
    /// The watches that have never had a full list.
    pub unlisted: BTreeSet<&'static str>,
    /// The watches whose last event was an error.
    pub failing: BTreeMap<&'static str, Outage>,
    /// Why each skipped object cannot be read, by its watch and its name.
    pub unreadable: BTreeMap<(&'static str, ObjectName), String>,
}

/// A run of errors of one watch.
#[derive(Clone, Copy)]
pub struct Outage {
    first: Instant,
    last: Instant,
    /// Whether placement depends on the watch.
    is_essential: bool,
}

impl Outage {
    fn is_over(&self, now: Instant) -> bool {
        now - self.last >= RECOVERED_AFTER
    }

    fn is_lasting(&self, now: Instant) -> bool {
        self.last - self.first >= TOLERATED_OUTAGE && !self.is_over(now)
    }
}

impl Pending {
    pub fn watch_failed(&mut self, what: &'static str, is_essential: bool, now: Instant) {
        let ongoing = self.failing.get(what).filter(|it| !it.is_over(now));
        let outage = Outage {
            first: ongoing.map_or(now, |outage| outage.first),
            last: now,
            is_essential,
        };
        self.failing.insert(what, outage);
    }

    fn stale(&self, now: Instant) -> impl Iterator<Item = &'static str> {
        let failing = self.failing.iter();
        let stale =
            failing.filter(move |(_, outage)| outage.is_essential && outage.is_lasting(now));
        stale.map(|(what, _)| *what)
    }

    fn unready(&self, now: Instant) -> BTreeSet<&'static str> {
        self.stale(now)
            .chain(self.waiting_for.iter().copied())
            .collect()
    }
}

impl Readiness {
    pub fn update(&self, change: impl FnOnce(&mut Pending)) {
        self.0.send_modify(change);
    }

    pub fn wait_for(&self, what: &'static str) {
        self.update(|pending| _ = pending.waiting_for.insert(what));
    }

    pub fn arrived(&self, what: &'static str) {
        self.update(|pending| _ = pending.waiting_for.remove(what));
    }

    pub fn is_ready(&self) -> bool {
        self.waiting_for().is_empty()
    }

    /// This includes the watches of nodes and pods if they have been failing for a while.
    pub fn waiting_for(&self) -> Vec<&'static str> {
        self.0
            .borrow()
            .unready(Instant::now())
            .into_iter()
            .collect()
    }

    /// Whether the cache of nodes or pods has been out of date for a while.
    pub fn is_stale(&self) -> bool {
        self.0.borrow().stale(Instant::now()).next().is_some()
    }

    pub fn unlisted(&self) -> BTreeSet<&'static str> {
        self.0.borrow().unlisted.clone()
    }

    pub fn is_failing(&self, watch: &str) -> bool {
        self.0.borrow().failing.contains_key(watch)
    }

    /// The watches that have been failing for a while.
    pub fn stale_watches(&self) -> Vec<&'static str> {
        let (pending, now) = (self.0.borrow(), Instant::now());
        let stale = pending.failing.iter().filter(|(_, it)| it.is_lasting(now));
        stale.map(|(what, _)| *what).collect()
    }

    /// Describes each object that a watch skips.
    pub fn unreadable(&self) -> Vec<String> {
        let pending = self.0.borrow();
        let describe = |((what, _), cause): (&(&str, _), _)| format!("{what}: {cause}");
        pending.unreadable.iter().map(describe).collect()
    }

    pub async fn until(&self, holds: impl Fn(&Pending) -> bool) {
        // It fails only without a sender, and `self` is one.
        let _ = self.0.subscribe().wait_for(holds).await;
    }

    pub async fn until_ready(&self) {
        self.until(|pending| pending.waiting_for.is_empty()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_outage_of_an_essential_watch_makes_the_server_unready() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut pending = Pending::default();
        let mut unready_after_errors_at = |seconds| {
            pending.watch_failed("pods", true, at(seconds));
            pending.watch_failed("volumes", false, at(seconds));
            [0, 35].map(|later| pending.unready(at(seconds + later)).len())
        };
        assert_eq!(
            [0, 14, 15, 60].map(&mut unready_after_errors_at),
            [[0, 0], [0, 0], [1, 0], [0, 0]]
        );
    }
}
