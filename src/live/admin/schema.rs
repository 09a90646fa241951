//! Whether an installed CRD knows all that this program writes.
//!
//! Helm never upgrades CRDs, and the API server silently drops the fields that one does not list.
//! The schema comes from its OpenAPI document, which any account may read.

use anyhow::{Context, Result};
use axum::http::Request;
use kube::{Client, CustomResourceExt};
use serde_json::{Value, json};

/// The fields and values that the installed CRD lacks, as paths such as `status.plan.replicas`.
pub async fn missing<K: CustomResourceExt>(client: &Client) -> Result<Vec<String>> {
    let kind = K::api_resource();
    let request = Request::get(format!("/openapi/v3/apis/{}", kind.api_version)).body(Vec::new())?;
    let document: Value = client.request(request).await?;
    let served = document["components"]["schemas"]
        .as_object()
        .into_iter()
        .flat_map(|schemas| schemas.values())
        .find(|schema| schema["x-kubernetes-group-version-kind"][0]["kind"] == kind.kind)
        .context("the API server has not published it")?;
    let wanted = &json!(K::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    Ok(lacking(wanted, served, ""))
}

fn lacking(wanted: &Value, served: &Value, path: &str) -> Vec<String> {
    let mut found = Vec::new();
    if let (Some(values), Some(allowed)) = (wanted["enum"].as_array(), served["enum"].as_array()) {
        let refused = values.iter().filter(|value| !allowed.contains(value));
        found.extend(refused.filter_map(|value| Some(format!("{path}={}", value.as_str()?))));
    }
    for (name, field) in wanted["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}").trim_start_matches('.').to_owned();
        match served["properties"].get(name) {
            Some(served) => found.extend(lacking(field, served, &path)),
            None => found.push(path),
        }
    }
    if let Some(items) = wanted.get("items") {
        found.extend(lacking(items, &served["items"], path));
    }
    found
}
