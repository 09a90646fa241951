//! Sets a target's replicas, if this ServiceScaler alone has the say over it.

use anyhow::Result;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::runtime::events::EventType;
use kube::{Api, Resource, ResourceExt};
use metrics::counter;
use tracing::warn;

use super::Scaler;
use super::case::Case;
use super::departures::Change;
use super::status::{Problem, describe};
use super::target::Target;
use crate::decide::scale::Decision;
use crate::live::api::service_scaler::{Mode, ServiceScaler};
use crate::live::runtime::clock::now;
use crate::live::runtime::within_deadline;

impl Scaler {
    /// Why an Active ServiceScaler may not write. `all` is in order of age.
    pub(super) async fn refusal(
        &self,
        scaler: &ServiceScaler,
        all: &[ServiceScaler],
    ) -> Option<Problem> {
        if self.settings.mode != super::Mode::Active {
            let message = "trimtab's config has scaling.mode: recommend";
            return Some(Problem::new("NotAllowed", message.into()));
        }
        let (namespace, target) = (scaler.namespace_name(), &scaler.spec.target);
        let first = all.iter().find(|other| {
            other.spec.mode == Mode::Active
                && other.aims_at(
                    namespace,
                    Some(&target.api_version),
                    &target.kind,
                    &target.name,
                )
        });
        if let Some(first) = first.filter(|first| first.metadata.uid != scaler.metadata.uid) {
            let message = format!(
                "the older ServiceScaler {} has the same target",
                first.name_any()
            );
            return Some(Problem::new("OwnedByAnotherScaler", message));
        }

        let api = Api::<HorizontalPodAutoscaler>::namespaced(self.client.clone(), namespace);
        let autoscalers = match api.list(&super::cached()).await {
            Ok(listed) => listed.items,
            Err(cause) => {
                return Some(Problem::new(
                    "OwnerUnknown",
                    format!("cannot list HorizontalPodAutoscalers: {cause}"),
                ));
            }
        };
        let owner = autoscalers.iter().find(|autoscaler| {
            autoscaler
                .spec
                .as_ref()
                .map(|spec| &spec.scale_target_ref)
                .is_some_and(|theirs| {
                    scaler.aims_at(
                        namespace,
                        theirs.api_version.as_deref(),
                        &theirs.kind,
                        &theirs.name,
                    )
                })
        })?;
        let message = format!(
            "the HorizontalPodAutoscaler {} owns the target; delete it, or use mode: Recommend",
            owner.name_any()
        );
        Some(Problem::new("OwnedByHpa", message))
    }

    pub(super) async fn act(
        &self,
        case: &mut Case<'_, '_>,
        decision: Decision,
        departures: Vec<Change>,
    ) {
        case.findings.decision = Some(decision);
        case.memory.recommended = Some(decision.replicas);
        if !case.writes || decision.replicas == case.target.replicas {
            return;
        }
        self.note_scaling(&case.workloads, now());
        match self
            .write(case.scaler, &case.target, &decision, departures)
            .await
        {
            Ok(()) => {
                case.memory.expected = Some(decision.replicas);
                case.findings.current_replicas = Some(decision.replicas);
                case.findings.scaled = true;
            }
            Err(cause) => {
                // It may have been applied all the same.
                case.memory.expected = None;
                case.findings.control = Some(Problem::new("WriteFailed", format!("{cause:#}")));
            }
        }
    }

    async fn write(
        &self,
        scaler: &ServiceScaler,
        target: &Target,
        decision: &Decision,
        departures: Vec<Change>,
    ) -> Result<()> {
        let (from, to) = (target.replicas, decision.replicas);
        let mark = async {
            for change in departures {
                self.may_write()?;
                change.apply(target).await?;
            }
            Ok(())
        };
        // It is only a preference, so the scale-in goes ahead.
        if let Err(cause) = within_deadline(mark).await {
            warn!(scaler = %scaler.name(), %cause, "cannot set deletion costs");
        }
        self.may_write()?;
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
        anyhow::ensure!(!self.index.control.is_paused(), "trimtab is paused");
        self.election.still_leading()
    }
}
