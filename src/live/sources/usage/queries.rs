//! The four usage queries, which the live samples, the backfill and `record --since` all run.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cluster::Usage;
use crate::live::sources::prometheus::{Prometheus, Series, When};

/// The labels that may name the node of a node's series, in order of preference.
const NODE_LABELS: [&str; 2] = ["node", "instance"];

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Queries {
    node_cpu: String,
    node_memory: String,
    pub(super) node_sample_time: String,
    pod_cpu: String,
    pod_memory: String,
}

impl Default for Queries {
    fn default() -> Self {
        Self {
            node_cpu: r#"clamp_min(count by (instance) (node_cpu_seconds_total{mode="idle"}) - sum by (instance) (irate(node_cpu_seconds_total{mode=~"idle|iowait"}[5m])), 0)"#.into(),
            node_memory: "max by (instance) (node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes)".into(),
            node_sample_time: "max by (instance) (timestamp(node_memory_MemAvailable_bytes))".into(),
            // cAdvisor repeats a pod's usage under an empty container label, and a kubelet may be scraped twice.
            pod_cpu: r#"sum by (namespace, pod, node) (max by (namespace, pod, node, container) (irate(container_cpu_usage_seconds_total{container!="", container!="POD"}[5m])))"#.into(),
            pod_memory: r#"sum by (namespace, pod, node) (max by (namespace, pod, node, container) (container_memory_working_set_bytes{container!="", container!="POD"}))"#.into(),
        }
    }
}

/// The CPU and the memory side of a measurement, which Prometheus returns separately.
#[derive(Clone, Copy, Default)]
pub struct CpuAndMemory<C, M = C> {
    pub cpu: C,
    pub memory: M,
}

/// The usage at one time, of which either side may be missing.
pub type PartialUsage = CpuAndMemory<Option<f32>>;

impl PartialUsage {
    pub fn complete(self) -> Option<Usage> {
        Some(Usage {
            cpu: self.cpu?,
            memory: self.memory?,
        })
    }
}

/// Whether the CPU query and the memory query are in flight together.
#[derive(Clone, Copy)]
pub enum Concurrency {
    Parallel,
    Serial,
}

pub struct QueryRunner<'a> {
    pub prometheus: &'a Prometheus,
    pub queries: &'a Queries,
    pub concurrency: Concurrency,
}

impl QueryRunner<'_> {
    pub async fn nodes(&self, when: When) -> Result<CpuAndMemory<Vec<Series>>> {
        let cpu = self.query("nodeCpu", &self.queries.node_cpu, when);
        let memory = self.query("nodeMemory", &self.queries.node_memory, when);
        self.join(cpu, memory).await
    }

    /// Each series is converted to a `C` or an `M` as it is parsed, since there may be 150,000.
    pub async fn pods<C, M>(&self, when: When) -> Result<CpuAndMemory<Vec<C>, Vec<M>>>
    where
        C: DeserializeOwned + Send + 'static,
        M: DeserializeOwned + Send + 'static,
    {
        let cpu = self.query("podCpu", &self.queries.pod_cpu, when);
        let memory = self.query("podMemory", &self.queries.pod_memory, when);
        self.join(cpu, memory).await
    }

    async fn query<T>(&self, key: &str, query: &str, when: When) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let series = self.prometheus.query_as(query, when).await;
        series.with_context(|| format!("cannot get usage.queries.{key} from Prometheus"))
    }

    async fn join<C, M>(
        &self,
        cpu: impl Future<Output = Result<C>>,
        memory: impl Future<Output = Result<M>>,
    ) -> Result<CpuAndMemory<C, M>> {
        let (cpu, memory) = match self.concurrency {
            Concurrency::Parallel => tokio::try_join!(cpu, memory)?,
            Concurrency::Serial => (cpu.await?, memory.await?),
        };
        Ok(CpuAndMemory { cpu, memory })
    }
}

/// The label values that may name the node of a node's series, in order of preference.
pub fn node_labels(series: &Series) -> impl Iterator<Item = &str> {
    NODE_LABELS
        .into_iter()
        .filter_map(|label| series.label(label))
}

/// The namespace and the name of the pod that a series is about.
pub fn pod_labels(series: &Series) -> Option<(&str, &str)> {
    series.label("namespace").zip(series.label("pod"))
}
