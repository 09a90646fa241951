//! What the watches and metric sources write, and the extender reads.

use std::collections::BTreeSet;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::control::Control;
use super::steering::Steering;
use crate::cluster::{Cluster, Timestamp};

pub fn now() -> Timestamp {
    timestamp(jiff::Timestamp::now())
}

pub fn timestamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_millis(time.as_millisecond())
}

#[derive(Default)]
pub struct State {
    cluster: Mutex<Cluster>,
    /// What keeps the server from being ready.
    waiting_for: Mutex<BTreeSet<&'static str>>,
    /// The watches that have never had a full list.
    pub unlisted: Mutex<BTreeSet<&'static str>>,
    pub control: Mutex<Control>,
    pub steering: Mutex<Steering>,
    /// Wakes the task that reports the scheduler's calls to the other replicas.
    pub news: Notify,
}

impl State {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster: Mutex::new(cluster),
            ..Self::default()
        }
    }

    /// Every scheduling request waits for this lock: parse before taking it, and never await under it.
    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock()
    }

    pub fn wait_for(&self, what: &'static str) {
        self.waiting_for.lock().insert(what);
    }

    pub fn arrived(&self, what: &'static str) {
        self.waiting_for.lock().remove(what);
    }

    pub fn waiting_for(&self) -> Vec<&'static str> {
        self.waiting_for.lock().iter().copied().collect()
    }
}
