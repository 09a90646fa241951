//! A pod's effective request, as kube-scheduler computes it.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};

use super::{Quantities, amount};
use crate::live::runtime::object::{list, text};

pub fn request(spec: &PodSpec, status: Option<&PodStatus>, resource: &str) -> Result<f64> {
    Ok(totals(spec, status, resource, |it| it.requests.as_ref())?.reserved)
}

/// Leaves out init containers that have finished, and the overhead, as the HPA does. It is zero if a
/// container that keeps running has no request, since that one's use would be set against the others'.
pub fn running_request(spec: &PodSpec, status: Option<&PodStatus>, resource: &str) -> Result<f64> {
    Ok(totals(spec, status, resource, |it| it.requests.as_ref())?.running)
}

/// What a pod made from this template will request.
pub fn template_request(template: &PodSpec, resource: &str) -> Result<f64> {
    request(&with_default_requests(template), None, resource)
}

/// A pod's requests default to its limits, and a template's do not.
pub fn with_default_requests(template: &PodSpec) -> PodSpec {
    let mut spec = template.clone();
    let containers = spec
        .init_containers
        .iter_mut()
        .flatten()
        .chain(&mut spec.containers);
    for resources in containers.filter_map(|container| container.resources.as_mut()) {
        for (resource, limit) in resources.limits.iter().flatten() {
            let requests = resources.requests.get_or_insert_default();
            requests.entry(resource.clone()).or_insert(limit.clone());
        }
    }
    spec
}

/// Limits add up as requests do.
pub fn limit(spec: &PodSpec, resource: &str) -> Result<f64> {
    Ok(totals(spec, None, resource, |it| it.limits.as_ref())?.reserved)
}

/// Kubernetes 1.33 moved this from `status.resize` to a condition.
fn is_resize_infeasible(status: &PodStatus) -> bool {
    let mut conditions = list(&status.conditions).iter();
    text(&status.resize) == "Infeasible"
        || conditions.any(|it| it.type_ == "PodResizePending" && text(&it.reason) == "Infeasible")
}

struct Totals {
    reserved: f64,
    running: f64,
}

fn totals(
    spec: &PodSpec,
    status: Option<&PodStatus>,
    resource: &str,
    side: fn(&ResourceRequirements) -> Option<&Quantities>,
) -> Result<Totals> {
    let requested =
        |resources: Option<&ResourceRequirements>| amount(resources.and_then(side), resource);
    let is_infeasible = status.is_some_and(is_resize_infeasible);
    // While a container is resized in place, the node holds the largest of the amounts that are asked
    // for, allocated and in effect. A resize that the node can never grant holds nothing.
    let of_container = |container: &Container| {
        let mut statuses = status.iter().flat_map(|status| {
            list(&status.container_statuses)
                .iter()
                .chain(list(&status.init_container_statuses))
        });
        let mut larger = || {
            let asked = requested(container.resources.as_ref())?.unwrap_or(0.0);
            let Some(own) = statuses
                .find(|status| status.name == container.name)
                .filter(|status| status.resources.is_some())
            else {
                return anyhow::Ok(asked);
            };
            let in_effect = requested(own.resources.as_ref())?.unwrap_or(0.0);
            let allocated = amount(own.allocated_resources.as_ref(), resource)?.unwrap_or(0.0);
            let granted = in_effect.max(allocated);
            Ok(if is_infeasible {
                granted
            } else {
                granted.max(asked)
            })
        };
        larger().with_context(|| format!("request of container {:?}", container.name))
    };

    let (mut sidecars, mut is_complete) = (0.0, true);
    let mut while_starting = 0.0_f64;
    for container in list(&spec.init_containers) {
        let own = of_container(container)?;
        while_starting = while_starting.max(sidecars + own);
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars += own;
            is_complete &= own > 0.0;
        }
    }
    let mut while_running = sidecars;
    for container in &spec.containers {
        let own = of_container(container)?;
        while_running += own;
        is_complete &= own > 0.0;
    }
    let pod_level = requested(spec.resources.as_ref()).context("pod-level request")?;
    let overhead = amount(spec.overhead.as_ref(), resource).context("overhead")?;
    Ok(Totals {
        reserved: pod_level.unwrap_or(while_running.max(while_starting)) + overhead.unwrap_or(0.0),
        running: pod_level.unwrap_or(if is_complete { while_running } else { 0.0 }),
    })
}
