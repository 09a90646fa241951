//! Kubernetes objects to the compact types of `cluster`.

pub mod catalog;
mod lean;
mod mobility;
mod node;
mod pod;
mod requests;
mod rules;
pub mod selectors;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use lean::LeanPod;
pub use node::node;
pub use pod::{MIGRATION_LABEL, TEMPLATE_HASH, is_object_name, pod, ready_at, workload};
pub use requests::{limit, request};

use crate::cluster::{Labels, ObjectName, Resources, Uid, parse_quantity};

type Quantities = BTreeMap<String, Quantity>;

pub fn uid(meta: &ObjectMeta) -> Uid {
    Uid(text(&meta.uid).into())
}

pub fn object_name(meta: &ObjectMeta) -> ObjectName {
    ObjectName::new(text(&meta.namespace), text(&meta.name))
}

pub fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

pub fn list<T>(field: &Option<Vec<T>>) -> &[T] {
    field.as_deref().unwrap_or_default()
}

fn entry<'a>(map: &'a Option<BTreeMap<String, String>>, key: &str) -> Option<&'a str> {
    map.as_ref()?.get(key).map(String::as_str)
}

pub fn labels(map: &Option<BTreeMap<String, String>>) -> Labels {
    map.iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .collect()
}

fn amount(quantities: Option<&Quantities>, resource: &str) -> Result<Option<f64>> {
    let quantity = quantities.and_then(|quantities| quantities.get(resource));
    quantity
        .map(|quantity| parse_quantity(&quantity.0).context(resource.to_owned()))
        .transpose()
}

fn resources(amount_of: impl Fn(&str) -> Result<f64>) -> Result<Resources> {
    Ok(Resources {
        millicores: (amount_of("cpu")? * 1000.0).round() as u64,
        bytes: amount_of("memory")?.round() as u64,
    })
}
