//! The node and pod fields that the metrics sources need.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

use super::usage::{Usage, quantity};

pub(super) const CPU_ANNOTATION: &str = "trimtab.dev/sandbox-cpu";
pub(super) const MEMORY_ANNOTATION: &str = "trimtab.dev/sandbox-memory";
pub(super) const SERIES_ANNOTATION: &str = "trimtab.dev/sandbox-series";

pub(super) struct NodeInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub address: String,
    pub capacity: Usage,
}

pub(super) struct PodInfo {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub labels: BTreeMap<String, String>,
    pub containers: Vec<ContainerInfo>,
    pub requests: Usage,
    /// The parts of the pod's usage that are set by annotations.
    pub cores: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub series: Option<String>,
}

pub(super) struct ContainerInfo {
    pub name: String,
    pub image: String,
}

impl NodeInfo {
    pub fn of(node: &Node) -> Self {
        let status = node.status.as_ref();
        let address = status
            .and_then(|status| status.addresses.as_ref())
            .and_then(|addresses| addresses.iter().find(|entry| entry.type_ == "InternalIP"));
        Self {
            name: node.name_any(),
            labels: node.labels().clone(),
            address: address.map_or_else(|| node.name_any(), |entry| entry.address.clone()),
            capacity: Usage::of(status.and_then(|status| status.capacity.as_ref())),
        }
    }
}

impl PodInfo {
    pub fn of(pod: &Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let annotation = |key| pod.annotations().get(key).map(String::as_str);
        let mut requests = Usage::default();
        let mut containers = Vec::new();
        for container in &spec.containers {
            let resources = container.resources.as_ref();
            requests += Usage::of(resources.and_then(|resources| resources.requests.as_ref()));
            containers.push(ContainerInfo {
                name: container.name.clone(),
                image: container.image.clone().unwrap_or_default(),
            });
        }
        Some(Self {
            uid: pod.uid()?,
            namespace: pod.namespace()?,
            name: pod.name_any(),
            node: spec.node_name.clone()?,
            labels: pod.labels().clone(),
            containers,
            requests,
            cores: annotation(CPU_ANNOTATION).and_then(quantity),
            memory_bytes: annotation(MEMORY_ANNOTATION)
                .and_then(quantity)
                .map(|bytes| bytes as u64),
            series: annotation(SERIES_ANNOTATION).map(String::from),
        })
    }

    /// Containers share their pod's use evenly.
    pub fn container_share(&self, usage: Usage) -> Usage {
        let count = self.containers.len().max(1);
        Usage::new(
            usage.cores / count as f64,
            usage.memory_bytes / count as u64,
        )
    }
}
