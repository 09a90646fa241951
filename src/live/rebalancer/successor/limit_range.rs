//! What the LimitRanger admission plugin would do to a pod.

use anyhow::Result;
use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, LimitRangeSpec, Pod, PodSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::quota::ROUNDING;
use crate::cluster::parse_quantity;
use crate::live::index::convert;
use crate::live::runtime::lean::Lean;
use crate::live::runtime::object::list;

type Range = Lean<LimitRange, LimitRangeSpec>;

fn limits_of<'a>(range: &'a Range, type_: &'a str) -> impl Iterator<Item = &'a LimitRangeItem> {
    let all = range.spec.iter().flat_map(|spec| &spec.limits);
    all.filter(move |item| item.type_ == type_)
}

/// Fills in a template container's resources as they would be in a pod.
pub fn set_defaults(resources: &mut Value, ranges: &[Range]) {
    let limits = resources["limits"].as_object().cloned().unwrap_or_default();
    let mut fill = |side: &str, resource: &str, amount: Value| {
        if resources[side][resource].is_null() {
            resources[side][resource] = amount;
        }
    };
    // The API server does this to a pod before admission, and never to a template.
    for (resource, limit) in limits {
        fill("requests", &resource, limit);
    }
    for item in ranges
        .iter()
        .flat_map(|range| limits_of(range, "Container"))
    {
        for (side, defaults) in [
            ("limits", &item.default),
            ("requests", &item.default_request),
        ] {
            for (resource, amount) in defaults.iter().flatten() {
                fill(side, resource, json!(amount));
            }
        }
    }
}

pub fn violation(ranges: &[Range], pod: &Pod) -> Result<Option<String>> {
    let Some(spec) = &pod.spec else {
        return Ok(None);
    };
    let containers = list(&spec.init_containers).iter().chain(&spec.containers);
    let alone = containers.map(|container| {
        let spec = PodSpec {
            containers: vec![container.clone()],
            ..PodSpec::default()
        };
        ("Container", spec)
    });
    for (type_, spec) in alone.chain([("Pod", spec.clone())]) {
        for range in ranges {
            for item in limits_of(range, type_) {
                if let Some(bound) = broken_bound(item, &spec)? {
                    let name = range.name_any();
                    return Ok(Some(format!(
                        "its replacement would break the {bound} per {type_} of LimitRange {name}"
                    )));
                }
            }
        }
    }
    Ok(None)
}

fn broken_bound(item: &LimitRangeItem, spec: &PodSpec) -> Result<Option<String>> {
    /// Takes the request, the limit and the bound. An amount that is not set is 0.
    type Holds = fn(f64, f64, f64) -> bool;
    let bounds: [(_, _, Holds); 4] = [
        ("minimum", &item.min, |request, _, min| {
            request + ROUNDING >= min
        }),
        ("maximum", &item.max, |request, limit, max| {
            limit > 0.0 && request.max(limit) <= max + ROUNDING
        }),
        (
            "limit to request ratio of",
            &item.max_limit_request_ratio,
            |request, limit, ratio| limit > 0.0 && limit <= request * ratio + ROUNDING,
        ),
        ("default limit of", &item.default, |request, limit, _| {
            limit == 0.0 || request <= limit + ROUNDING
        }),
    ];
    for (kind, amounts, holds) in bounds {
        for (resource, bound) in amounts.iter().flatten() {
            let request = convert::request(spec, None, resource)?;
            let limit = convert::limit(spec, resource)?;
            if parse_quantity(&bound.0).is_ok_and(|bound| !holds(request, limit, bound)) {
                return Ok(Some(format!("{kind} {resource}")));
            }
        }
    }
    Ok(None)
}
