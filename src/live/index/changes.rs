//! Tells the leader's loops what the watches have just changed, so that they need not poll.

use tokio::sync::broadcast::{Receiver, Sender};

use crate::cluster::{Name, ObjectName, WorkloadKey};

/// A subscriber that falls further behind is told so, and has to assume that everything changed.
const CAPACITY: usize = 1024;

/// Sent once the index shows the change.
#[derive(Clone, Debug)]
pub enum Changed {
    Migration(ObjectName),
    /// One of its pods, or its owner.
    Workload(WorkloadKey),
    Node(Name),
    Pdb {
        namespace: Name,
    },
    /// The pause or the breaker.
    Halt,
}

#[derive(Clone)]
pub struct Changes(Sender<Changed>);

impl Default for Changes {
    fn default() -> Self {
        Self(Sender::new(CAPACITY))
    }
}

impl Changes {
    pub fn send(&self, changed: Changed) {
        // Only the leader subscribes.
        let _ = self.0.send(changed);
    }

    pub fn subscribe(&self) -> Receiver<Changed> {
        self.0.subscribe()
    }
}
