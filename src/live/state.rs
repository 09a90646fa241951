//! What the watches and metric sources write, and the extender reads.

use std::collections::{BTreeMap, BTreeSet};

use arc_swap::ArcSwapOption;
use metrics::counter;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::control::Control;
use super::steering::Steering;
use crate::cluster::{Cluster, Sample, Timestamp};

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
    /// Why each metric source's last poll failed, if it did.
    faults: Mutex<BTreeMap<&'static str, String>>,
    /// As the source gave it, for the recorder.
    pub latest_sample: ArcSwapOption<Sample>,
    pub second_scheduler_until: Mutex<Option<Timestamp>>,
    pub control: Mutex<Control>,
    pub steering: Mutex<Steering>,
    /// Held to plan, and to fold in a sample. A sample writes to every pod, so beside the planner's
    /// snapshot it would copy them all.
    pub long_work: tokio::sync::Mutex<()>,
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

    /// For work that takes long, or changes things only to suppose them. Taking it costs next to nothing.
    pub fn snapshot(&self) -> Cluster {
        self.cluster().clone()
    }

    /// Counts a request to a metric source, and logs and keeps why it failed.
    pub fn note_poll<T>(&self, subject: &'static str, result: anyhow::Result<T>) -> Option<T> {
        let outcome = if result.is_ok() { "ok" } else { "failed" };
        counter!("trimtab_polls_total", "subject" => subject, "outcome" => outcome).increment(1);
        match &result {
            Ok(_) => self.faults.lock().remove(subject),
            Err(cause) => {
                let cause = format!("{cause:#}");
                tracing::warn!(subject, cause, "a poll failed");
                self.faults.lock().insert(subject, cause)
            }
        };
        result.ok()
    }

    pub fn fault(&self, subject: &str) -> Option<String> {
        self.faults.lock().get(subject).cloned()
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
