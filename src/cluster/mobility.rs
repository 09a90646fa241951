//! What a pod's object says about whether it may be moved, and how much a move would hurt.

use std::time::Duration;

use super::{Name, Uid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mobility {
    pub scheduler: Name,
    /// The object that would create its replacement.
    pub controller: Option<Uid>,
    pub tier: Tier,
    pub disruption: DisruptionPolicy,
    /// It belongs to its node or to the system: a DaemonSet's, static or system-critical pod.
    pub system_pod: bool,
    pub local_storage: bool,
    /// It has local storage, and all of it is known to be `emptyDir`.
    pub empty_dir_only: bool,
    /// cluster-autoscaler would evict it in spite of its local storage.
    pub safe_to_evict: bool,
    /// The drivers of its inline CSI volumes.
    pub inline_csi_drivers: Vec<Name>,
    /// One of its own containers has a preStop hook. Recordings do not keep this.
    pub has_pre_stop: bool,
    /// It is a bare pod that asks to be moved by Checkpoint. Recordings do not keep this.
    pub keeps_memory: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Low,
    #[default]
    Normal,
    High,
    Critical,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DisruptionPolicy {
    /// Its owner accepts a kind of move that is otherwise off.
    pub opted_in: bool,
    /// For how long after its start it must be left alone. `Duration::MAX` opts out for good.
    pub protected_for: Duration,
}

impl DisruptionPolicy {
    pub fn is_opted_out(&self) -> bool {
        self.protected_for == Duration::MAX
    }
}
