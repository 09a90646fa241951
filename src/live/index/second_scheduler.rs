//! Whether the second scheduler is alive, as told by its Lease.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::live::runtime::object::text;

use super::watch::{Awaited, Watches};
use crate::cluster::{Cluster, Name, Timestamp};
use crate::live::runtime::clock::{now, timestamp};

pub const LEASE: &str = "the second scheduler's Lease";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub name: Name,
    pub lease_namespace: String,
    pub lease_name: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "trimtab".into(),
            lease_namespace: "kube-system".into(),
            lease_name: "trimtab-scheduler".into(),
        }
    }
}

/// When a Lease that has just been seen runs out. A clock that is ahead cannot prolong that.
pub fn expiry(lease: &Lease) -> Option<Timestamp> {
    let (renewed, duration) = renewal(lease)?;
    Some(renewed.min(now()) + duration)
}

fn renewal(lease: &Lease) -> Option<(Timestamp, Duration)> {
    let spec = lease
        .spec
        .as_ref()
        .filter(|spec| !text(&spec.holder_identity).is_empty())?;
    let duration = Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?);
    Some((timestamp(spec.renew_time.as_ref()?.0), duration))
}

#[derive(Clone)]
pub struct SecondScheduler {
    /// `None` if there is no second scheduler.
    settings: Option<Settings>,
    up_until: Arc<Mutex<Option<Timestamp>>>,
}

impl SecondScheduler {
    pub fn new(settings: Option<Settings>) -> Self {
        Self {
            settings,
            up_until: Arc::default(),
        }
    }

    pub fn settings(&self) -> Option<&Settings> {
        self.settings.as_ref()
    }

    pub fn is_up(&self) -> bool {
        self.up_until.lock().is_some_and(|until| now() < until)
    }

    /// Whether pods that name this scheduler are known to stay Pending.
    pub fn is_down(&self, scheduler: &str) -> bool {
        self.settings()
            .is_some_and(|settings| *settings.name == *scheduler)
            && !self.is_up()
    }

    /// How many pods wait for it while it is down.
    pub fn stranded_pods(&self, cluster: &Cluster) -> usize {
        let Some(settings) = self
            .settings()
            .filter(|settings| self.is_down(&settings.name))
        else {
            return 0;
        };
        let pending = cluster.catalog.pending.values();
        pending.filter(|pod| pod.scheduler == settings.name).count()
    }

    pub fn set_up_until(&self, until: Option<Timestamp>) {
        *self.up_until.lock() = until;
    }

    pub(super) fn watch(&self, watches: &mut Watches) {
        let Some(settings) = self.settings() else {
            return;
        };
        let leases = Api::namespaced(watches.client.clone(), &settings.lease_namespace);
        let fields = format!("metadata.name={}", settings.lease_name);
        let scheduler = self.clone();
        let mut last = None;
        watches.follow(LEASE, leases, &fields, Awaited::UntilTried, move |change| {
            let seen = change.object.as_ref().and_then(renewal);
            match (std::mem::replace(&mut last, seen), seen) {
                (before, _) if before == seen => {}
                // A renewal that the watch saw happen is fresh, whatever its holder's clock says.
                (Some(_), Some((_, duration))) => scheduler.set_up_until(Some(now() + duration)),
                _ => scheduler.set_up_until(change.object.as_ref().and_then(expiry)),
            }
            Ok(None)
        });
    }
}
