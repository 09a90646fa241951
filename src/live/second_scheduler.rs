//! Whether the second scheduler is alive, as told by its Lease.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde::{Deserialize, Serialize};

use super::convert::text;
use super::state::{State, now, timestamp};
use super::watch::{Awaited, Watches};
use crate::cluster::{Name, Timestamp};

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

pub fn watch(watches: &mut Watches, settings: &Settings) {
    let leases = Api::<Lease>::namespaced(watches.client.clone(), &settings.lease_namespace);
    let mut last = None;
    watches.follow(
        LEASE,
        leases,
        &format!("metadata.name={}", settings.lease_name),
        Awaited::UntilTried,
        move |state, change| {
            let seen = change.object.as_ref().and_then(renewal);
            let until = &mut *state.second_scheduler_until.lock();
            match (std::mem::replace(&mut last, seen), seen) {
                (before, _) if before == seen => {}
                // It was renewed before our eyes, whatever its holder's clock says.
                (Some(_), Some((_, duration))) => *until = Some(now() + duration),
                _ => *until = change.object.as_ref().and_then(expiry),
            }
            Ok(())
        },
    );
}

impl State {
    pub fn second_scheduler_is_up(&self) -> bool {
        self.second_scheduler_until
            .lock()
            .is_some_and(|until| now() < until)
    }

    /// Pods that wait for a second scheduler that is down.
    pub fn stranded_pods(&self, settings: &Settings) -> usize {
        if self.second_scheduler_is_up() {
            return 0;
        }
        let cluster = self.snapshot();
        let waiting = cluster.catalog.unbound.values();
        waiting.filter(|pod| pod.scheduler == settings.name).count()
    }
}
