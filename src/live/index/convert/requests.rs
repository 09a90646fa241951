//! A pod's effective request, as kube-scheduler computes it.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};

use super::{Quantities, amount};
use crate::live::runtime::object::list;

pub fn request(spec: &PodSpec, status: Option<&PodStatus>, resource: &str) -> Result<f64> {
    total(spec, status, resource, |resources| {
        resources.requests.as_ref()
    })
}

/// What a pod made from this template will request. Only a pod's requests default to its limits.
pub fn template_request(template: &PodSpec, resource: &str) -> Result<f64> {
    let mut spec = template.clone();
    let containers = spec
        .init_containers
        .iter_mut()
        .flatten()
        .chain(&mut spec.containers);
    for resources in containers.filter_map(|container| container.resources.as_mut()) {
        if let Some(limit) = resources.limits.as_ref().and_then(|it| it.get(resource)) {
            let requests = resources.requests.get_or_insert_default();
            requests.entry(resource.into()).or_insert(limit.clone());
        }
    }
    request(&spec, None, resource)
}

/// Limits add up as requests do.
pub fn limit(spec: &PodSpec, resource: &str) -> Result<f64> {
    total(spec, None, resource, |resources| resources.limits.as_ref())
}

fn total(
    spec: &PodSpec,
    status: Option<&PodStatus>,
    resource: &str,
    side: fn(&ResourceRequirements) -> Option<&Quantities>,
) -> Result<f64> {
    let requested =
        |resources: Option<&ResourceRequirements>| amount(resources.and_then(side), resource);
    // While a container is resized in place, the node holds the larger of the old and new amounts.
    let of_container = |container: &Container| {
        let mut statuses = status.iter().flat_map(|status| {
            list(&status.container_statuses)
                .iter()
                .chain(list(&status.init_container_statuses))
        });
        let granted = statuses
            .find(|status| status.name == container.name)
            .and_then(|status| status.resources.as_ref());
        let larger = || {
            anyhow::Ok(
                requested(container.resources.as_ref())?
                    .unwrap_or(0.0)
                    .max(requested(granted)?.unwrap_or(0.0)),
            )
        };
        larger().with_context(|| format!("request of container {:?}", container.name))
    };

    let mut sidecars = 0.0;
    let mut while_starting = 0.0_f64;
    for container in list(&spec.init_containers) {
        let own = of_container(container)?;
        while_starting = while_starting.max(sidecars + own);
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars += own;
        }
    }
    let while_running = sidecars
        + spec
            .containers
            .iter()
            .map(of_container)
            .sum::<Result<f64>>()?;
    let pod_level = requested(spec.resources.as_ref()).context("pod-level request")?;
    let overhead = amount(spec.overhead.as_ref(), resource).context("overhead")?;
    Ok(pod_level.unwrap_or(while_running.max(while_starting)) + overhead.unwrap_or(0.0))
}
