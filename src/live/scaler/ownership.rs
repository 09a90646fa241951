//! Decides whether an Active ServiceScaler is the only autoscaler of its target.

use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec};
use kube::{Api, Client, ResourceExt};

use super::status::ConditionError;
use crate::live::api::service_scaler::{Mode, ServiceScaler};
use crate::live::runtime::error::describe;
use crate::live::runtime::lean::Lean;

type Hpa = Lean<HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec>;

/// Fails if an older ServiceScaler or an HPA has the same target. `all` is sorted oldest first.
pub fn check(
    scaler: &ServiceScaler,
    all: &[ServiceScaler],
    hpa: &Result<Option<String>, ConditionError>,
) -> Result<(), ConditionError> {
    let namespace = scaler.namespace_name();
    let target = &scaler.spec.target;
    let api_version = Some(&*target.api_version);
    let oldest = all.iter().find(|other| {
        other.spec.mode == Mode::Active
            && other.aims_at(namespace, api_version, &target.kind, &target.name)
    });
    if let Some(oldest) = oldest
        && oldest.metadata.uid != scaler.metadata.uid
    {
        let message = format!(
            "the older ServiceScaler {} has the same target",
            oldest.name_any()
        );
        return Err(ConditionError::new("OwnedByAnotherScaler", message));
    }
    if let Some(hpa) = hpa.clone()? {
        let message = format!(
            "the HorizontalPodAutoscaler {hpa} owns the target; delete it, or use mode: Recommend"
        );
        return Err(ConditionError::new("OwnedByHpa", message));
    }
    Ok(())
}

/// The name of an HPA that has the same target.
pub async fn find_hpa(
    client: &Client,
    scaler: &ServiceScaler,
) -> Result<Option<String>, ConditionError> {
    let namespace = scaler.namespace_name();
    let api = Api::<Hpa>::namespaced(client.clone(), namespace);
    let hpas = api.list(&super::cached()).await.map_err(|cause| {
        let message = format!("cannot list HorizontalPodAutoscalers: {}", describe(&cause));
        ConditionError::new("OwnerUnknown", message)
    })?;
    let has_same_target = |hpa: &&Hpa| {
        hpa.spec.as_ref().is_some_and(|spec| {
            let theirs = &spec.scale_target_ref;
            let api_version = theirs.api_version.as_deref();
            scaler.aims_at(namespace, api_version, &theirs.kind, &theirs.name)
        })
    };
    Ok(hpas.iter().find(has_same_target).map(Hpa::name_any))
}
