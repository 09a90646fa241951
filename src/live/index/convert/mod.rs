//! Kubernetes objects to the compact types of `cluster`.

pub mod catalog;
mod lean;
mod mobility;
mod node;
mod pod;
mod requests;
mod rules;
pub mod selectors;
mod start;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

pub use lean::LeanPod;
pub use node::node;
pub use pod::{controller, cron_job, kind_of, pod, ready_at, template, workload};
pub use requests::{limit, request};
pub use start::{rejection, start_status};

use crate::cluster::{Labels, Resources, parse_quantity};

type Quantities = BTreeMap<String, Quantity>;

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
