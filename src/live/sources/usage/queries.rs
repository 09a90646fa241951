//! The usage queries, which the live samples, the backfill and `record --since` all run.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::cluster::Usage;
use crate::live::sources::prometheus::promql::{NewCounter, average_rates_over};
use crate::live::sources::prometheus::{Prometheus, Series, When};

/// The labels that may name the node of a node's series, in order of preference.
const NODE_LABELS: [&str; 2] = ["node", "instance"];
/// A node's series with this label counts only where the node has no other.
const FALLBACK_LABEL: &str = "fallback";
/// Prometheus repeats the last sample of a series for this long.
const LOOKBACK: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Queries {
    node_cpu: String,
    node_memory: String,
    node_sample_time: String,
    pod_cpu: String,
    pod_memory: String,
}

impl Default for Queries {
    /// Anything may be scraped twice, so `min` or `max` comes before each `sum`. A range selector
    /// ignores stale markers, so each `irate` is joined with an instant selector, which does not.
    fn default() -> Self {
        let idle = r#"node_cpu_seconds_total{mode=~"idle|iowait"}"#;
        let root_cpu = r#"container_cpu_usage_seconds_total{id="/"}"#;
        let root_memory = r#"container_memory_working_set_bytes{id="/"}"#;
        let or_cadvisor = |node_exporter: &str, cadvisor: &str| {
            format!(
                r#"{node_exporter} or label_replace(max by (node, instance) ({cadvisor}), "{FALLBACK_LABEL}", "true", "", "")"#
            )
        };
        let pods = default_pod_queries(Finished::AlsoByAge);
        Self {
            node_cpu: or_cadvisor(
                &format!(
                    "clamp_min(sum by (node, instance) (1 - min by (node, instance, cpu) (sum without (mode) (irate({idle}[5m]) and {idle}))), 0)"
                ),
                &format!("irate({root_cpu}[5m]) and {root_cpu}"),
            ),
            node_memory: or_cadvisor(
                // Huge pages are never available, and are not part of allocatable memory either.
                "max by (node, instance) (node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes \
                 - (node_memory_Hugetlb_bytes or 0 * node_memory_MemTotal_bytes))",
                root_memory,
            ),
            node_sample_time: or_cadvisor(
                "max by (node, instance) (timestamp(node_memory_MemAvailable_bytes))",
                &format!("timestamp({root_memory})"),
            ),
            pod_cpu: pods.cpu,
            pod_memory: pods.memory,
        }
    }
}

/// How a query tells that a container has finished.
#[derive(Clone, Copy)]
enum Finished {
    ByStaleMarker,
    /// Many servers write no stale markers for cAdvisor, so a container also counts as finished once
    /// its last sample is well behind its pod's newest.
    AlsoByAge,
}

// cAdvisor repeats a pod's usage under an empty container label.
const CONTAINER_CPU: &str = r#"container_cpu_usage_seconds_total{container!="", container!="POD"}"#;
const CONTAINER_MEMORY: &str =
    r#"container_memory_working_set_bytes{container!="", container!="POD"}"#;

/// Each container's CPU, and its highest memory in the `interval` that has just ended.
pub(super) fn container_queries(interval: Duration, when: When) -> CpuAndMemory<String> {
    let by_container = |series: String| format!("max by (namespace, pod, container) ({series})");
    let cpu = by_container(format!("irate({CONTAINER_CPU}[5m]) and {CONTAINER_CPU}"));
    let seconds = interval.as_secs().max(1);
    CpuAndMemory {
        cpu: cpu_query(&cpu, NewCounter::StartsFromZero, when),
        memory: by_container(format!(
            "max_over_time({CONTAINER_MEMORY}[{seconds}s]) or {CONTAINER_MEMORY}"
        )),
    }
}

fn default_pod_queries(finished: Finished) -> CpuAndMemory<String> {
    let (cpu, memory) = (CONTAINER_CPU, CONTAINER_MEMORY);
    let recent = |series: &str| {
        format!(
            "timestamp({series}) > on (namespace, pod) group_left () max by (namespace, pod) (timestamp({series})) - 45"
        )
    };
    let by_pod = |containers: String| {
        format!(
            "sum by (namespace, pod, node) (max by (namespace, pod, node, container) ({containers}))"
        )
    };
    let (cpu, memory) = match finished {
        Finished::ByStaleMarker => (format!("irate({cpu}[5m]) and {cpu}"), memory.to_owned()),
        Finished::AlsoByAge => (
            format!("irate({cpu}[5m]) and {}", recent(cpu)),
            format!("{memory} and {}", recent(memory)),
        ),
    };
    CpuAndMemory {
        cpu: by_pod(cpu),
        memory: by_pod(memory),
    }
}

impl Queries {
    /// In long steps the defaults skip their test of age, which is most of their cost. A container
    /// without a stale marker then shows only in the step in which it finished.
    fn for_pods(&self, when: When) -> CpuAndMemory<String> {
        let has_long_steps = matches!(when, When::Range { step, .. } if step >= LOOKBACK);
        let defaults = default_pod_queries(Finished::AlsoByAge);
        let cheaper = default_pod_queries(Finished::ByStaleMarker);
        let choose = |own: &str, default: String, cheaper: String| {
            if has_long_steps && own == default {
                cheaper
            } else {
                own.to_owned()
            }
        };
        CpuAndMemory {
            cpu: choose(&self.pod_cpu, defaults.cpu, cheaper.cpu),
            memory: choose(&self.pod_memory, defaults.memory, cheaper.memory),
        }
    }
}

/// The CPU and the memory side of a measurement, which Prometheus returns separately.
#[derive(Clone, Copy, Default)]
pub struct CpuAndMemory<T> {
    pub cpu: T,
    pub memory: T,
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

impl<'a> QueryRunner<'a> {
    pub fn parallel(prometheus: &'a Prometheus, queries: &'a Queries) -> Self {
        Self {
            prometheus,
            queries,
            concurrency: Concurrency::Parallel,
        }
    }

    /// Of a node's series, the first that has a value at a time counts.
    pub async fn nodes(&self, when: When) -> Result<CpuAndMemory<Vec<Series>>> {
        let cpu = cpu_query(&self.queries.node_cpu, NewCounter::KeepsItsRate, when);
        let cpu = self.query("nodeCpu", &cpu, when);
        let memory = self.query("nodeMemory", &self.queries.node_memory, when);
        let mut replies: CpuAndMemory<Vec<Series>> = self.join(cpu, memory).await?;
        replies.cpu.sort_by_key(is_fallback);
        replies.memory.sort_by_key(is_fallback);
        Ok(replies)
    }

    /// Of a node's series, the first counts. There are none if the query is turned off.
    pub async fn node_sample_times(&self, when: When) -> Result<Vec<Series>> {
        let query = &self.queries.node_sample_time;
        if query.is_empty() {
            return Ok(Vec::new());
        }
        let mut series = self.query("nodeSampleTime", query, when).await?;
        series.sort_by_key(is_fallback);
        Ok(series)
    }

    /// Each series is converted to a `T` as it is parsed, since there may be 150,000.
    pub async fn pods<T>(&self, when: When) -> Result<CpuAndMemory<Vec<T>>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let queries = self.queries.for_pods(when);
        let cpu = cpu_query(&queries.cpu, NewCounter::StartsFromZero, when);
        let cpu = self.query("podCpu", &cpu, when);
        let memory = self.query("podMemory", &queries.memory, when);
        self.join(cpu, memory).await
    }

    async fn query<T>(&self, key: &str, query: &str, when: When) -> Result<Vec<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let series = self.prometheus.query_as(query, when).await;
        series.with_context(|| format!("cannot get usage.queries.{key} from Prometheus"))
    }

    async fn join<T>(
        &self,
        cpu: impl Future<Output = Result<T>>,
        memory: impl Future<Output = Result<T>>,
    ) -> Result<CpuAndMemory<T>> {
        let (cpu, memory) = match self.concurrency {
            Concurrency::Parallel => tokio::try_join!(cpu, memory)?,
            Concurrency::Serial => (cpu.await?, memory.await?),
        };
        Ok(CpuAndMemory { cpu, memory })
    }
}

fn cpu_query(query: &str, new_counter: NewCounter, when: When) -> String {
    match when {
        When::Range { step, .. } => average_rates_over(step, new_counter, query),
        When::Now | When::At(_) => query.to_owned(),
    }
}

fn is_fallback(series: &Series) -> bool {
    series.label(FALLBACK_LABEL).is_some()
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

#[test]
fn only_default_queries_in_long_steps_skip_the_test_of_age() {
    let queries = Queries {
        pod_memory: "own".into(),
        ..Queries::default()
    };
    let in_steps_of = |seconds| {
        let (start, end) = Default::default();
        let step = Duration::from_secs(seconds);
        queries.for_pods(When::Range { start, end, step })
    };
    assert_eq!(in_steps_of(60).cpu, queries.pod_cpu);
    assert!(!in_steps_of(300).cpu.contains("timestamp"));
    assert_eq!(in_steps_of(300).memory, "own");
}
