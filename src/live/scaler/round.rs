//! One round of the leader: look at every service, let the agents decide, act and report.

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::{Api, Resource, ResourceExt};
use rustc_hash::FxHashMap;
use serde_json::json;

use super::memory::Memory;
use super::status::{Findings, Problem};
use super::{Scaler, list, team};
use crate::cluster::Uid;
use crate::decide::scale::Policy;
use crate::live::api::service_scaler::ServiceScaler;

use crate::live::runtime::object;
use crate::live::runtime::within_deadline;

const AT_ONCE: usize = 32;

pub type Memories = FxHashMap<Uid, Memory>;

impl Scaler {
    /// Only the first fault in writing a status is returned, and it stops no other service.
    pub(super) async fn round(&self, memories: &mut Memories, policy: &mut Policy) -> Result<()> {
        let read = async { tokio::try_join!(list(&self.client), self.config_maps.read()) };
        let (all, control) = within_deadline(read)
            .await
            .inspect_err(|_| self.gauges.lock().clear())?;
        let uid = |scaler: &ServiceScaler| object::uid(&scaler.metadata);
        let recall = |scaler| Memory::for_scaler(memories.remove(&uid(scaler)), scaler);
        let mut recalled: Vec<_> = all.iter().map(recall).collect();

        let looks = all.iter().map(|scaler| self.look(scaler, &all));
        let looks = together(looks.collect()).await;

        let cluster = self.index.cluster.snapshot();
        let (mut cases, mut reports) = (Vec::new(), Vec::new());
        for ((scaler, memory), look) in all.iter().zip(&mut recalled).zip(looks) {
            match look {
                Ok(look) => cases.push(self.case(scaler, look, &cluster, memory, control.paused)),
                Err(problem) => {
                    memory.expected = None;
                    reports.push((scaler, Findings::without_target(problem)));
                }
            }
        }
        let decisions = team::decide(&mut cases, policy);
        let mut acts = Vec::new();
        for (case, decision) in cases.iter_mut().zip(decisions) {
            let changes = case.departures(&cluster, decision);
            acts.push(self.act(case, decision, changes));
        }
        // While it lives, every write to the cluster copies a page.
        drop(cluster);

        together(acts).await;
        reports.extend(cases.into_iter().map(|case| (case.scaler, case.findings)));
        *memories = all.iter().map(uid).zip(recalled).collect();

        self.publish(&reports);
        let writes = reports
            .iter()
            .map(|(scaler, findings)| self.report(scaler, findings));
        together(writes.collect()).await.into_iter().collect()
    }

    async fn report(&self, scaler: &ServiceScaler, findings: &Findings) -> Result<()> {
        let status = findings.status(scaler);
        if scaler.status.as_ref() == Some(&status) {
            return Ok(());
        }
        self.election.still_leading()?;
        let known = |problem: &&Problem| {
            let mut before = scaler.status.iter().flat_map(|status| &status.conditions);
            before.any(|condition| condition.reason == problem.reason)
        };
        if let Some(problem) = findings.first_problem().filter(|problem| !known(problem)) {
            self.events.publish(
                scaler.object_ref(&()),
                EventType::Warning,
                problem.reason,
                &problem.message,
            );
        }
        let api = Api::<ServiceScaler>::namespaced(self.client.clone(), scaler.namespace_name());
        let (name, patch) = (scaler.name_any(), Patch::Merge(json!({"status": status})));
        let write = async {
            match api
                .patch_status(&name, &PatchParams::default(), &patch)
                .await
            {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                written => Ok(written.map(drop)?),
            }
        };
        within_deadline(write)
            .await
            .with_context(|| format!("ServiceScaler {}", scaler.name()))
    }
}

/// A slow one takes up one place, and holds back none that come after it. Results keep their order.
async fn together<T>(work: Vec<impl Future<Output = T>>) -> Vec<T> {
    let mut numbered = Vec::new();
    for (index, one) in work.into_iter().enumerate() {
        numbered.push(async move { (index, one.await) });
    }
    let mut done: Vec<_> = stream::iter(numbered)
        .buffer_unordered(AT_ONCE)
        .collect()
        .await;
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}
