//! What the server still waits for. Watches and polls write it; `/readyz` and the leader's loops read it.

use std::collections::BTreeSet;

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Readiness(watch::Sender<Pending>);

#[derive(Default)]
pub struct Pending {
    /// What keeps the server from being ready.
    pub waiting_for: BTreeSet<&'static str>,
    /// The watches that have never had a full list.
    pub unlisted: BTreeSet<&'static str>,
    /// The watches whose last event was an error.
    pub failing: BTreeSet<&'static str>,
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
        self.0.borrow().waiting_for.is_empty()
    }

    pub fn waiting_for(&self) -> Vec<&'static str> {
        self.0.borrow().waiting_for.iter().copied().collect()
    }

    pub fn unlisted(&self) -> BTreeSet<&'static str> {
        self.0.borrow().unlisted.clone()
    }

    pub fn is_failing(&self, watch: &str) -> bool {
        self.0.borrow().failing.contains(watch)
    }

    pub async fn until(&self, holds: impl Fn(&Pending) -> bool) {
        // It fails only without a sender, and `self` is one.
        let _ = self.0.subscribe().wait_for(holds).await;
    }

    pub async fn until_ready(&self) {
        self.until(|pending| pending.waiting_for.is_empty()).await;
    }
}
