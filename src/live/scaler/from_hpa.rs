//! Turns HorizontalPodAutoscalers into ServiceScalers that only recommend.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscaler, MetricSpec,
};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::is_object_name;
use crate::live::api::scaling_behavior::Behavior;
use crate::store::input::abridged;

const KIND: &str = "HorizontalPodAutoscaler";
/// autoscaling/v1 keeps what it has no field for in annotations with this prefix.
const HIDDEN_FIELDS: &str = "autoscaling.alpha.kubernetes.io/";
/// The CRD's limit.
const MAX_REPLICAS: u32 = 100_000;
/// No agent plans for more of a replica's request.
const MAX_CPU_PERCENT: i32 = 90;

pub struct Converted {
    /// The name of both objects.
    pub name: String,
    pub service_scaler: Value,
    /// What does not carry over.
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Spec {
    scale_target_ref: CrossVersionObjectReference,
    min_replicas: Option<u32>,
    max_replicas: u32,
    metrics: Option<Vec<MetricSpec>>,
    #[serde(rename = "targetCPUUtilizationPercentage")]
    cpu_target: Option<i32>,
    behavior: Option<Behavior>,
}

/// The HPA of this name in the client's namespace, or else all of them.
pub async fn fetch(client: Client, name: Option<&str>) -> Result<Vec<Value>> {
    let resource = ApiResource::erase::<HorizontalPodAutoscaler>(&());
    let api = Api::<DynamicObject>::default_namespaced_with(client, &resource);
    let found = match name {
        Some(name) if !is_object_name(name) => bail!("{name:?} is not the name of an object"),
        Some(name) => vec![api.get(name).await?],
        None => api.list(&ListParams::default()).await?.items,
    };
    let with_kind = |hpa: DynamicObject| {
        let mut hpa = json!(hpa);
        hpa["kind"] = KIND.into();
        hpa
    };
    Ok(found.into_iter().map(with_kind).collect())
}

/// Looks into lists, and skips objects of other kinds, so that it can read what `helm template` prints.
pub fn convert_all(objects: &[Value], name: Option<&str>) -> Result<Vec<Converted>> {
    let items = objects.iter().flat_map(|object| match &object["items"] {
        Value::Array(items) => &items[..],
        _ => std::slice::from_ref(object),
    });
    let is_wanted = |it: &&Value| name.is_none_or(|name| it["metadata"]["name"] == name);
    let hpas = items.filter(|it| it["kind"] == KIND).filter(is_wanted);
    let converted = hpas.map(|hpa| {
        convert(hpa).with_context(|| format!("{KIND} {}", abridged(&hpa["metadata"]["name"])))
    });
    let converted: Vec<_> = converted.collect::<Result<_>>()?;
    let named = name.map(|name| format!(" {name}")).unwrap_or_default();
    ensure!(!converted.is_empty(), "there is no {KIND}{named}");
    Ok(converted)
}

fn convert(hpa: &Value) -> Result<Converted> {
    let name = hpa["metadata"]["name"].as_str();
    let name = name.filter(|it| is_object_name(it));
    let name = name.context("metadata.name is not the name of an object")?;
    let old: Spec = serde_path_to_error::deserialize(&hpa["spec"])
        .map_err(|cause| anyhow::anyhow!("spec: {}", abridged(cause)))?;
    let (min, target) = (old.min_replicas.unwrap_or(1), &old.scale_target_ref);
    ensure!(
        min.max(1) <= old.max_replicas,
        "minReplicas is above maxReplicas"
    );
    let mut spec = json!({
        "target": {"kind": target.kind, "name": target.name},
        "mode": "Recommend",
        "minReplicas": min.clamp(1, MAX_REPLICAS),
        "maxReplicas": old.max_replicas.min(MAX_REPLICAS),
    });
    if let Some(api_version) = &target.api_version {
        spec["target"]["apiVersion"] = json!(api_version);
    }
    if let Some(behavior) = &old.behavior {
        spec["behavior"] = json!(behavior);
        if let Some(key) = dropped_key(&hpa["spec"]["behavior"], &spec["behavior"]) {
            bail!("spec: behavior has the unknown field {:?}", abridged(key));
        }
    }

    let mut notes = Vec::new();
    if min == 0 {
        notes.push("minReplicas is 1, since trimtab does not scale to zero".into());
    }
    if old.max_replicas > MAX_REPLICAS {
        notes.push(format!(
            "maxReplicas is {MAX_REPLICAS}, which is trimtab's limit"
        ));
    }
    notes.extend(note_on_cpu(&old));
    for metric in old.metrics.iter().flatten() {
        let resource = metric.resource.as_ref();
        match resource.map(|it| (&*it.name, it.target.average_utilization)) {
            Some(("cpu", _)) => {}
            Some(("memory", Some(percent))) => spec["memoryTargetPercent"] = percent.into(),
            _ => notes.push(format!(
                "its {:?} metric is left out; trimtab scales by the whole pod's CPU, and by spec.queries",
                abridged(&metric.type_)
            )),
        }
    }
    let annotations = hpa["metadata"]["annotations"].as_object();
    let is_hidden = |key: &&String| {
        matches!(
            key.strip_prefix(HIDDEN_FIELDS),
            Some("metrics" | "behavior")
        )
    };
    for key in annotations
        .into_iter()
        .flat_map(|it| it.keys())
        .filter(is_hidden)
    {
        notes.push(format!("{key} is left out; convert it as autoscaling/v2"));
    }
    if let Some(owner) = hpa["metadata"]["ownerReferences"][0]["kind"].as_str() {
        let owner = abridged(owner);
        notes.push(format!(
            "a {owner:?} owns the HPA, and is what to delete before mode: Active"
        ));
    }

    let mut metadata = json!({"name": name});
    if let Some(namespace) = hpa["metadata"]["namespace"].as_str() {
        metadata["namespace"] = namespace.into();
    }
    Ok(Converted {
        name: name.into(),
        service_scaler: json!({"apiVersion": "trimtab.dev/v1alpha1", "kind": "ServiceScaler", "metadata": metadata, "spec": spec}),
        notes,
    })
}

fn note_on_cpu(old: &Spec) -> Option<String> {
    let metrics = old.metrics.as_deref().unwrap_or_default();
    let mut resources = metrics.iter().filter_map(|it| it.resource.as_ref());
    let target = resources.find(|it| it.name == "cpu").map(|it| &it.target);
    let why = match target.map_or(old.cpu_target, |it| it.average_utilization) {
        Some(..=MAX_CPU_PERCENT) => return None,
        Some(_) => "its CPU target does not carry over",
        None if metrics.is_empty() => return None,
        None if target.is_some() => "its averageValue for CPU does not carry over",
        None => "it has no CPU target",
    };
    Some(format!(
        "{why}; trimtab always scales by CPU, and uses at most {MAX_CPU_PERCENT}% of the request"
    ))
}

/// The first key that was `given` a value and was not `kept`.
fn dropped_key<'a>(given: &'a Value, kept: &Value) -> Option<&'a str> {
    given
        .as_object()?
        .iter()
        .find_map(|(key, value)| match kept.get(key) {
            Some(kept) => dropped_key(value, kept),
            None => (!value.is_null() && *value != json!([])).then_some(&**key),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(spec: &str) -> Result<Converted> {
        let text = format!(
            "{{kind: List, items: [{{kind: Service}}, {{kind: {KIND}, metadata: {{name: web}}, \
             spec: {{scaleTargetRef: {{kind: Deployment, name: app}}, {spec}}}}}]}}"
        );
        Ok(convert_all(&[serde_saphyr::from_str(&text)?], None)?.remove(0))
    }

    #[test]
    fn bounds_behavior_and_a_memory_target_carry_over_and_the_rest_is_named() {
        let Converted {
            service_scaler,
            notes,
            ..
        } = converted(
            "minReplicas: 0, maxReplicas: 9, behavior: {scaleDown: {tolerance: 0.05, selectPolicy: Min}}, metrics: [
             {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 60}}},
             {type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 70}}},
             {type: External, external: {metric: {name: lag}, target: {type: Value, value: '5'}}}]",
        )
        .unwrap();
        let expected = json!({
            "target": {"kind": "Deployment", "name": "app"}, "mode": "Recommend", "minReplicas": 1, "maxReplicas": 9,
            "behavior": {"scaleDown": {"tolerance": "0.05", "selectPolicy": "Min"}}, "memoryTargetPercent": 70,
        });
        assert_eq!(service_scaler["spec"], expected);
        assert!(
            notes.len() == 2 && notes[1].contains("External"),
            "{notes:?}"
        );
    }

    #[test]
    fn a_cpu_target_that_means_something_else_is_named_and_the_result_fits_the_schema() {
        let metric = |name, target| {
            format!(
                "maxReplicas: 3, metrics: [{{type: Resource, resource: {{name: {name}, target: {{type: Any, {target}}}}}}}]"
            )
        };
        for (spec, note) in [
            (
                "maxReplicas: 3, targetCPUUtilizationPercentage: 300".into(),
                "its CPU target",
            ),
            (metric("cpu", "averageValue: '2'"), "its averageValue"),
            (
                metric("memory", "averageUtilization: 70"),
                "it has no CPU target",
            ),
        ] {
            assert!(
                converted(&spec).unwrap().notes[0].starts_with(note),
                "{spec}"
            );
        }
        let odd =
            converted("maxReplicas: 500000, behavior: {scaleUp: {tolerance: '5e-2'}}").unwrap();
        let spec = &odd.service_scaler["spec"];
        assert_eq!(
            json!([
                spec["maxReplicas"],
                spec["behavior"]["scaleUp"]["tolerance"]
            ]),
            json!([100_000, "0.05"])
        );
    }

    #[test]
    fn a_wrong_field_is_refused_by_name() {
        assert!(converted("maxReplicas: 3, targetCPUUtilizationPercentage: 80").is_ok());
        for (spec, cause) in [
            ("maxReplicas: many", "maxReplicas"),
            ("maxReplicas: 3, behaviour: {}", "behaviour"),
            ("maxReplicas: 3, behavior: {scaleup: {}}", "scaleup"),
            ("maxReplicas: 3, behavior: {scaleUp: {window: 1}}", "window"),
            ("maxReplicas: 3, minReplicas: 4", "minReplicas is above"),
        ] {
            let refusal = format!("{:#}", converted(spec).err().unwrap());
            assert!(
                refusal.contains(cause) && refusal.contains("web"),
                "{refusal}"
            );
        }
    }
}
