//! Whether the ResourceQuota admission plugin would let one more pod in.

use anyhow::Result;
use k8s_openapi::api::core::v1::{
    Container, Pod, PodSpec, ResourceQuota, ResourceQuotaSpec, ResourceQuotaStatus,
};
use kube::ResourceExt;

use crate::cluster::parse_quantity;
use crate::live::index::convert;
use crate::live::runtime::lean::Lean;
use crate::live::runtime::object::{list, text};

/// Thousandths are not exact in binary.
pub const ROUNDING: f64 = 1e-6;

pub type Quota = Lean<ResourceQuota, ResourceQuotaSpec, ResourceQuotaStatus>;

/// Each of the pods `ahead` is about to count twice.
pub fn violation(quotas: &[Quota], pod: &Pod, ahead: &[Pod]) -> Result<Option<String>> {
    let Some(spec) = &pod.spec else {
        return Ok(None);
    };
    for quota in quotas.iter().filter(|quota| covers(quota, spec)) {
        let ahead = ahead.iter().flat_map(|other| &other.spec);
        let ahead: Vec<_> = ahead.filter(|other| covers(quota, other)).collect();
        if let Some(cause) = shortfall(quota, spec, &ahead)? {
            return Ok(Some(format!("ResourceQuota {} {cause}", quota.name_any())));
        }
    }
    Ok(None)
}

fn shortfall(quota: &Quota, spec: &PodSpec, ahead: &[&PodSpec]) -> Result<Option<String>> {
    let status = quota.status.clone().unwrap_or_default();
    // The spec is ahead of the status for a moment after a change.
    let wanted = quota
        .spec
        .iter()
        .flat_map(|spec| spec.hard.iter().flatten());
    for (name, hard) in status.hard.iter().flatten().chain(wanted) {
        let limited = name.strip_prefix("limits.");
        let resource = limited.unwrap_or(name.trim_start_matches("requests."));
        let charge = |spec| match (name.as_str(), limited) {
            ("pods" | "count/pods", _) => Ok(1.0),
            (_, Some(_)) => convert::limit(spec, resource),
            (_, None) => convert::request(spec, None, resource),
        };
        let needed = charge(spec)?;
        let promised: f64 = ahead.iter().flat_map(|other| charge(other)).sum();
        let states_it = |container: &Container| {
            let resources = container.resources.clone().unwrap_or_default();
            let side = if limited.is_some() {
                resources.limits
            } else {
                resources.requests
            };
            side.is_some_and(|amounts| amounts.contains_key(resource))
        };
        if matches!(resource, "cpu" | "memory")
            && spec.resources.is_none()
            && !containers(spec).all(states_it)
        {
            return Ok(Some(format!("needs {name} on every container")));
        }
        let used = status.used.as_ref().and_then(|used| used.get(name));
        let used = promised + used.map_or(0.0, |used| parse_quantity(&used.0).unwrap_or(f64::MAX));
        if needed > 0.0 && parse_quantity(&hard.0).is_ok_and(|hard| used + needed > hard + ROUNDING)
        {
            return Ok(Some(format!("has no {name} left for a second pod")));
        }
    }
    Ok(None)
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    list(&spec.init_containers).iter().chain(&spec.containers)
}

/// Whether the pod is within all of the quota's scopes.
fn covers(quota: &Quota, pod: &PodSpec) -> bool {
    let Some(spec) = &quota.spec else {
        return true;
    };
    let selected = spec
        .scope_selector
        .iter()
        .flat_map(|selector| list(&selector.match_expressions));
    let selected = selected.map(|it| {
        (
            it.scope_name.as_str(),
            it.operator.as_str(),
            list(&it.values),
        )
    });
    let listed = list(&spec.scopes)
        .iter()
        .map(|scope| (scope.as_str(), "Exists", &[][..]));
    let class = text(&pod.priority_class_name);
    selected
        .chain(listed)
        .all(|(scope, operator, values)| match scope {
            "Terminating" => pod.active_deadline_seconds.is_some(),
            "NotTerminating" => pod.active_deadline_seconds.is_none(),
            "BestEffort" => is_best_effort(pod),
            "NotBestEffort" => !is_best_effort(pod),
            "PriorityClass" => match operator {
                "In" => values.iter().any(|value| value == class),
                "NotIn" => values.iter().all(|value| value != class),
                "DoesNotExist" => class.is_empty(),
                _ => !class.is_empty(),
            },
            "CrossNamespacePodAffinity" => {
                let affinity = serde_json::to_string(&pod.affinity).unwrap_or_default();
                affinity.contains(r#""namespaces":"#)
                    || affinity.contains(r#""namespaceSelector":"#)
            }
            // The API server matches no pod by any other scope.
            _ => false,
        })
}

fn is_best_effort(pod: &PodSpec) -> bool {
    let is_zero = |amount: Result<f64>| amount.is_ok_and(|amount| amount == 0.0);
    ["cpu", "memory"].into_iter().all(|resource| {
        is_zero(convert::request(pod, None, resource)) && is_zero(convert::limit(pod, resource))
    })
}
