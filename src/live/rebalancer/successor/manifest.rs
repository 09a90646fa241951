//! The successor's manifest, from its controller's template and the pod that it replaces.

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeSpec, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{items, limit_range};
use crate::live::api::names::DECISION;
use crate::live::runtime::lean::Lean;

/// The LimitRanger plugin leaves this on a pod whose resources it has set.
const LIMIT_RANGER: &str = "kubernetes.io/limit-ranger";

/// A running pod's spec as it could be created again.
pub fn unbound(mut spec: Value) -> Value {
    if let Some(fields) = spec.as_object_mut() {
        // The first would bypass the scheduler, and the second cannot be set on create.
        fields.remove("nodeName");
        fields.remove("ephemeralContainers");
    }
    spec
}

/// The pod as its controller would send it, under another name.
pub fn as_submitted(live: &Lean<Pod, Value>, template: Option<&Value>) -> Value {
    let live_spec = unbound(live.spec.clone().unwrap_or_default());
    let Some(template) = template else {
        let mut annotations = live.annotations().clone();
        annotations.remove(DECISION);
        return pod(live, json!(annotations), live_spec);
    };
    let mut spec = template["spec"].clone();
    // A StatefulSet adds a volume for each of its claim templates.
    let claims = items(&live_spec["volumes"]).iter().filter(|volume| {
        volume["persistentVolumeClaim"].is_object() && named(&spec["volumes"], volume).is_none()
    });
    spec["volumes"] = items(&spec["volumes"])
        .iter()
        .chain(claims)
        .cloned()
        .collect();
    pod(live, template["metadata"]["annotations"].clone(), spec)
}

/// The pod as admission is likely to leave it: the running pod, with what webhooks have added to it, and
/// the template's word on all else.
pub fn estimate(
    live: &Lean<Pod, Value>,
    template: Option<&Value>,
    limit_ranges: &[Lean<LimitRange, LimitRangeSpec>],
) -> Value {
    let mut spec = unbound(live.spec.clone().unwrap_or_default());
    if let Some(template) = template {
        let mut wanted = template["spec"].clone();
        let has_old_defaults = live.annotations().contains_key(LIMIT_RANGER);
        for kind in ["initContainers", "containers"] {
            for container in wanted
                .get_mut(kind)
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                limit_range::set_defaults(&mut container["resources"], limit_ranges);
                let running = spec
                    .get_mut(kind)
                    .and_then(|list| named_mut(list, container));
                if let Some(running) = running.filter(|_| has_old_defaults) {
                    running["resources"] = json!({});
                }
            }
        }
        // This default is what a webhook replaces.
        if wanted["schedulerName"] == "default-scheduler" {
            wanted["schedulerName"] = Value::Null;
        }
        let tolerations = items(&spec["tolerations"])
            .iter()
            .chain(items(&wanted["tolerations"]));
        wanted["tolerations"] = tolerations.cloned().collect();
        overlay(&mut spec, &wanted);
    }
    pod(live, json!(live.annotations()), spec)
}

fn pod(live: &Lean<Pod, Value>, annotations: Value, spec: Value) -> Value {
    let mut owners = live.owner_references().to_vec();
    // Setting this needs rights on the owner in some clusters.
    owners
        .iter_mut()
        .for_each(|owner| owner.block_owner_deletion = None);
    let metadata = json!({
        "generateName": live.metadata.generate_name.as_deref().unwrap_or("trimtab-trial-"),
        "namespace": live.metadata.namespace,
        "labels": live.metadata.labels,
        "annotations": annotations,
        "ownerReferences": owners,
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// Objects are merged by key and lists of named objects by name. Anything else is replaced.
fn overlay(base: &mut Value, over: &Value) {
    match over {
        Value::Null => {}
        Value::Object(fields) if base.is_object() => {
            for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                overlay(&mut base[key], value);
            }
        }
        Value::Array(list) if base.is_array() && list.iter().all(|it| it["name"].is_string()) => {
            for item in list {
                match named_mut(base, item) {
                    Some(namesake) => overlay(namesake, item),
                    None => base
                        .as_array_mut()
                        .into_iter()
                        .for_each(|list| list.push(item.clone())),
                }
            }
        }
        _ => *base = over.clone(),
    }
}

fn named<'a>(list: &'a Value, like: &Value) -> Option<&'a Value> {
    items(list).iter().find(|it| it["name"] == like["name"])
}

fn named_mut<'a>(list: &'a mut Value, like: &Value) -> Option<&'a mut Value> {
    list.as_array_mut()?
        .iter_mut()
        .find(|it| it["name"] == like["name"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_has_the_templates_requests_and_the_injected_sidecar() {
        let container = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
        let spec = json!({"nodeName": "a", "schedulerName": "trimtab", "containers": [container("proxy", "100m"), container("main", "1")]});
        let live = serde_json::from_value(json!({"spec": spec})).unwrap();
        let template = json!({"spec": {"schedulerName": "default-scheduler", "nodeSelector": {"pool": "b"}, "containers": [container("main", "6")]}});
        assert_eq!(
            estimate(&live, Some(&template), &[])["spec"],
            json!({
                "schedulerName": "trimtab",
                "nodeSelector": {"pool": "b"},
                "tolerations": [],
                "containers": [container("proxy", "100m"), container("main", "6")],
            })
        );
    }
}
