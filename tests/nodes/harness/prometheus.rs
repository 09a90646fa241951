//! A real Prometheus that scrapes each kubelet's cAdvisor.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::network::{HARNESS_IP, node_ip};
use super::node::Node;
use super::process::{spawn, tool};

const METRICS_PATH: &str = "/metrics/cadvisor";

/// `usage.queries` for the last release, whose defaults need node-exporter. That would show the whole machine.
pub fn root_cgroup_queries() -> Value {
    json!({
        "nodeCpu": r#"max by (node) (irate(container_cpu_usage_seconds_total{id="/"}[5m]))"#,
        "nodeMemory": r#"max by (node) (container_memory_working_set_bytes{id="/"})"#,
        "nodeSampleTime": r#"max by (node) (timestamp(container_memory_working_set_bytes{id="/"}))"#,
    })
}

pub(super) fn start(dir: &Path, nodes: &[Node], interval: Duration) -> Result<()> {
    // The job and the labels are those of kube-prometheus-stack.
    let targets = nodes.iter().map(|node| {
        json!({
            "targets": [format!("{}:10250", node_ip(node.number))],
            "labels": {"node": node.name, "metrics_path": METRICS_PATH},
        })
    });
    let config = json!({
        "global": {"scrape_interval": format!("{}ms", interval.as_millis())},
        "scrape_configs": [{
            "job_name": "kubelet",
            "scheme": "https",
            "metrics_path": METRICS_PATH,
            "honor_labels": true,
            "tls_config": {"ca_file": "ca.crt", "cert_file": "admin.pem", "key_file": "admin.pem"},
            "static_configs": targets.collect::<Vec<_>>(),
        }],
    });
    fs::write(dir.join("prometheus.yml"), config.to_string())?;
    let mut command = tool("prometheus")?;
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=prometheus",
    ]);
    command.arg(format!("--web.listen-address={HARNESS_IP}:9090"));
    spawn(command.current_dir(dir), dir, "prometheus").map(drop)
}

impl Cluster {
    /// The sections of trimtab's configuration that make it read this Prometheus.
    pub fn usage_config(&self) -> Value {
        json!({
            "prometheus": {"url": prometheus_url()},
            "usage": {
                "source": "prometheus",
                "interval": format!("{}ms", self.spec().scrape_interval.as_millis()),
            },
        })
    }

    /// The value of an instant query's first series. No series is an error.
    pub async fn query(&self, promql: &str) -> Result<f64> {
        let request = self
            .http()
            .get(format!("{}/api/v1/query", prometheus_url()));
        let reply: Value = request
            .query(&[("query", promql)])
            .send()
            .await?
            .json()
            .await?;
        let value = reply["data"]["result"][0]["value"][1].as_str();
        Ok(value
            .with_context(|| format!("{promql} gives {reply}"))?
            .parse()?)
    }
}

pub fn prometheus_url() -> String {
    format!("http://{HARNESS_IP}:9090")
}
