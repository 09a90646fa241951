//! A builder of pods and Deployments.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{json, kubelet, object_info};

/// Pods with one container and the label `app=NAME`, in the namespace `default`.
#[derive(Clone, Debug)]
pub struct Workload {
    name: String,
    namespace: String,
    replicas: u32,
    template: Value,
}

impl Workload {
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            template: json!({
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "main", "image": "sandbox.invalid/app:1"}]},
            }),
            name,
            namespace: "default".into(),
            replicas: 1,
        }
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.into();
        self
    }

    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = replicas;
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    /// What the first container requests, as quantities.
    pub fn requests(mut self, cpu: &str, memory: &str) -> Self {
        self.template["spec"]["containers"][0]["resources"]["requests"] =
            json!({"cpu": cpu, "memory": memory});
        self
    }

    /// What each pod really uses, as quantities. The default is its requests.
    pub fn uses(self, cpu: &str, memory: &str) -> Self {
        self.annotation(object_info::CPU_ANNOTATION, cpu)
            .annotation(object_info::MEMORY_ANNOTATION, memory)
    }

    /// Takes each pod's use from [`Load::replay`](super::Load::replay), under this key.
    pub fn series(self, key: &str) -> Self {
        self.annotation(object_info::SERIES_ANNOTATION, key)
    }

    /// How long each pod takes to become Ready: a duration such as `5s`, or `never`.
    pub fn ready_after(self, delay: &str) -> Self {
        self.annotation(kubelet::READY_AFTER_ANNOTATION, delay)
    }

    /// Makes each pod report that it started this long ago, such as `1h`.
    pub fn started_ago(self, age: &str) -> Self {
        self.annotation(kubelet::STARTED_AGO_ANNOTATION, age)
    }

    pub fn scheduler(self, name: &str) -> Self {
        self.spec(json!({"schedulerName": name}))
    }

    /// Bypasses the scheduler.
    pub fn on_node(self, node: &str) -> Self {
        self.spec(json!({"nodeName": node}))
    }

    /// Merges JSON into the pod spec. Lists are replaced whole.
    pub fn spec(mut self, patch: Value) -> Self {
        json::merge(&mut self.template["spec"], patch);
        self
    }

    pub fn pod(&self) -> Result<Pod> {
        let mut pod = self.template.clone();
        json::merge(&mut pod["metadata"], self.metadata());
        serde_json::from_value(pod).with_context(|| format!("building pod {}", self.name))
    }

    pub fn deployment(&self) -> Result<Deployment> {
        serde_json::from_value(json!({
            "metadata": self.metadata(),
            "spec": {
                "replicas": self.replicas,
                "selector": {"matchLabels": {"app": self.template["metadata"]["labels"]["app"]}},
                "template": self.template,
            },
        }))
        .with_context(|| format!("building Deployment {}", self.name))
    }

    fn metadata(&self) -> Value {
        json!({
            "name": self.name,
            "namespace": self.namespace,
            "labels": self.template["metadata"]["labels"],
        })
    }
}
