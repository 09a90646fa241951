//! Every write of the scaler: a target's replicas, its pods' deletion costs, statuses and Events.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource, ResourceExt};
use metrics::counter;
use serde_json::json;
use tracing::warn;

use super::deletion_cost::{self, CostPatch};
use super::service::ScaledService;
use super::status::{StatusUpdate, describe};
use super::target::Target;
use crate::cluster::{Timestamp, WorkloadKey};
use crate::decide::scale::Decision;
use crate::live::api::service_scaler::ServiceScaler;
use crate::live::index::Index;
use crate::live::runtime::clock::now;
use crate::live::runtime::error;
use crate::live::runtime::events::Events;
use crate::live::runtime::lease::Election;
use crate::live::runtime::within_deadline;

pub struct Writer {
    pub client: Client,
    pub election: Arc<Election>,
    pub index: Index,
    pub events: Events,
}

impl Writer {
    /// Scales the target, and puts the outcome in the service's status.
    pub async fn apply(
        &self,
        service: &mut ScaledService<'_, '_>,
        decision: Decision,
        costs: Vec<CostPatch>,
    ) {
        self.record_scale_time(&service.workloads, now());
        let scaled = self.scale(service.scaler, &service.target, &decision, costs);
        match scaled.await {
            Ok(()) => {
                service.state.expected = Some(decision.replicas);
                service.status.current_replicas = Some(decision.replicas);
                service.status.scaled = true;
            }
            Err(cause) => service.note_failed_write(error::describe(&*cause)),
        }
    }

    /// The rebalancer leaves a workload alone for a while after it has been scaled.
    pub fn record_scale_time(&self, workloads: &BTreeSet<WorkloadKey>, at: Timestamp) {
        let scalings = &mut self.index.cluster.lock().catalog.scalings;
        for workload in workloads {
            let latest = scalings.entry(workload.clone()).or_insert(at);
            *latest = at.max(*latest);
        }
    }

    /// Patches the status if it has changed, and publishes an Event for a new error.
    pub async fn update_status(&self, scaler: &ServiceScaler, update: &StatusUpdate) -> Result<()> {
        let status = update.status(scaler);
        if scaler.status.as_ref() == Some(&status) {
            return Ok(());
        }
        self.election.still_leading()?;
        let mut previous = scaler.status.iter().flat_map(|status| &status.conditions);
        if let Some(error) = update.first_error()
            && !previous.any(|condition| condition.reason == error.reason)
        {
            let about = scaler.object_ref(&());
            self.events
                .publish(about, EventType::Warning, error.reason, &error.message);
        }
        let api = Api::<ServiceScaler>::namespaced(self.client.clone(), scaler.namespace_name());
        let name = scaler.name_any();
        let patch = Patch::Merge(json!({"status": status}));
        let write = async {
            match api
                .patch_status(&name, &PatchParams::default(), &patch)
                .await
            {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                written => Ok(written.map(drop)?),
            }
        };
        within_deadline(write).await
    }

    async fn scale(
        &self,
        scaler: &ServiceScaler,
        target: &Target,
        decision: &Decision,
        costs: Vec<CostPatch>,
    ) -> Result<()> {
        // A deletion cost is only a preference, so the scale-in goes ahead without it.
        let patched = deletion_cost::apply(&target.pods_api, costs, || self.may_write());
        if let Err(cause) = within_deadline(patched).await {
            warn!(scaler = %scaler.name(), cause = error::describe(&*cause), "cannot set deletion costs");
        }
        self.may_write()?;
        let (from, to) = (target.replicas, decision.replicas);
        within_deadline(target.scale(to)).await?;

        let (direction, reason) = if to > from {
            ("out", "ScaledOut")
        } else {
            ("in", "ScaledIn")
        };
        let why = format!("{:?}", decision.reason);
        counter!("trimtab_scalings_total", "direction" => direction, "reason" => why).increment(1);
        let note = format!("From {from} to {to} replicas: {}", describe(decision));
        self.events
            .publish(scaler.object_ref(&()), EventType::Normal, reason, &note);
        Ok(())
    }

    fn may_write(&self) -> Result<()> {
        ensure!(!self.index.control.is_paused(), "trimtab is paused");
        self.election.still_leading()
    }
}
