use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use tracing::warn;

use super::{amount, entry, labels, list, resources, rules, text};
use crate::cluster::NodeSpec;

const SPEED: &str = "trimtab.dev/speed";

pub fn node(node: &Node) -> Result<NodeSpec> {
    let name = text(&node.metadata.name);
    let allocatable = node
        .status
        .as_ref()
        .and_then(|status| status.allocatable.as_ref());
    let speed = entry(&node.metadata.labels, SPEED).and_then(|value| {
        let speed = value
            .parse()
            .ok()
            .filter(|speed| (0.01..=100.0).contains(speed));
        speed.or_else(|| {
            warn!(
                node = name,
                value, "ignoring {SPEED}: not a number from 0.01 to 100"
            );
            None
        })
    });
    Ok(NodeSpec {
        name: name.into(),
        allocatable: resources(|resource| Ok(amount(allocatable, resource)?.unwrap_or(0.0)))
            .context("allocatable")?,
        speed: speed.unwrap_or(1.0),
        labels: labels(&node.metadata.labels),
        taints: node
            .spec
            .iter()
            .flat_map(|spec| list(&spec.taints))
            .filter_map(rules::taint)
            .collect(),
        addresses: node
            .status
            .iter()
            .flat_map(|status| list(&status.addresses))
            .map(|each| each.address.as_str().into())
            .collect(),
    })
}
