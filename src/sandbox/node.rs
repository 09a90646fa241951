//! Nodes: API objects with no machine behind them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::Sandbox;

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 1, 0, 1);
const CONCURRENT_CREATES: usize = 16;

/// A Ready node with room for 110 pods, all of whose capacity is allocatable.
#[derive(Clone, Debug)]
pub struct NodeSpec {
    name: String,
    capacity: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

impl NodeSpec {
    pub fn new(name: impl Into<String>, cores: u32, memory_bytes: u64) -> Self {
        let name = name.into();
        Self {
            name: name.clone(),
            capacity: BTreeMap::new(),
            labels: BTreeMap::new(),
            taints: Vec::new(),
        }
        .resource("cpu", &cores.to_string())
        .resource("memory", &format!("{}Ki", memory_bytes / 1024))
        .resource("pods", "110")
        .label("kubernetes.io/hostname", &name)
        .label("kubernetes.io/os", "linux")
        .label("kubernetes.io/arch", "amd64")
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn zone(self, zone: &str) -> Self {
        self.label("topology.kubernetes.io/zone", zone)
    }

    pub fn region(self, region: &str) -> Self {
        self.label("topology.kubernetes.io/region", region)
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints.push(Taint {
            key: key.into(),
            value: Some(value.into()),
            effect: effect.into(),
            ..Taint::default()
        });
        self
    }

    /// Sets the capacity of any resource, such as `pods` or `nvidia.com/gpu`.
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        self.capacity.insert(name.into(), quantity.into());
        self
    }

    fn manifest(&self, address: Ipv4Addr) -> Value {
        let now = Timestamp::now().to_string();
        json!({
            "metadata": {"name": self.name, "labels": self.labels},
            "spec": {"taints": self.taints},
            "status": {
                "capacity": self.capacity,
                "allocatable": self.capacity,
                "addresses": [
                    {"type": "InternalIP", "address": address},
                    {"type": "Hostname", "address": self.name},
                ],
                "conditions": [{
                    "type": "Ready",
                    "status": "True",
                    "reason": "KubeletReady",
                    "lastHeartbeatTime": now,
                    "lastTransitionTime": now,
                }],
            },
        })
    }
}

impl Sandbox {
    /// Gives the node's InternalIP, which is unique and on loopback.
    pub async fn add_node(&self, spec: NodeSpec) -> Result<Ipv4Addr> {
        let index = self.nodes_added.fetch_add(1, Ordering::Relaxed);
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + index);
        let node: Node = serde_json::from_value(spec.manifest(address))?;
        let node = Api::all(self.client())
            .create(&PostParams::default(), &node)
            .await
            .with_context(|| format!("creating node {}", spec.name))?;
        // The watch reports it too, but only after the caller has moved on.
        self.load.apply_node(&node);
        Ok(address)
    }

    /// Adds nodes concurrently, and gives their addresses in order.
    pub async fn add_nodes(
        &self,
        specs: impl IntoIterator<Item = NodeSpec>,
    ) -> Result<Vec<Ipv4Addr>> {
        stream::iter(specs)
            .map(|spec| self.add_node(spec))
            .buffered(CONCURRENT_CREATES)
            .try_collect()
            .await
    }
}
