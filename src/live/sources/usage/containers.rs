//! The usage of single containers. Only recordings need it.

use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::queries::{container_queries, pod_labels};
use super::{Source, metrics_api};
use crate::cluster::{Name, ObjectName, Timestamp, Usage};
use crate::live::sources::prometheus::{Prometheus, Series, When};

pub struct ContainerUsage {
    pub pod: ObjectName,
    pub container: Name,
    pub usage: Usage,
}

impl Source {
    /// `interval` is the time since the last call.
    pub async fn containers(&self, interval: Duration) -> Result<Vec<ContainerUsage>> {
        match self {
            Self::MetricsApi(client) => metrics_api::containers(client).await,
            Self::Prometheus(prometheus) => {
                let readings = from_prometheus(prometheus, interval, When::Now).await?;
                Ok(readings.into_iter().map(|(_, usage)| usage).collect())
            }
        }
    }
}

/// One container's readings come in a row. One that has memory and no CPU rate yet counts as idle, so that
/// no peak of memory is lost.
pub async fn from_prometheus(
    prometheus: &Prometheus,
    interval: Duration,
    when: When,
) -> Result<Vec<(Timestamp, ContainerUsage)>> {
    fn key(series: &Series) -> Option<((&str, &str), &str)> {
        pod_labels(series).zip(series.label("container"))
    }
    let query = async |query: &str| {
        let series = prometheus.query(query, when).await;
        series.context("cannot get the containers' usage from Prometheus")
    };
    let queries = container_queries(interval, when);
    let (cpu, memory) = (query(&queries.cpu).await?, query(&queries.memory).await?);
    let cpu: FxHashMap<_, _> = cpu.iter().map(|series| (key(series), series)).collect();

    let mut readings = Vec::new();
    for series in &memory {
        let Some(((namespace, pod), container)) = key(series) else {
            continue;
        };
        let (pod, container) = (ObjectName::new(namespace, pod), Name::from(container));
        let rates = cpu.get(&key(series)).into_iter().flat_map(|it| it.points());
        let rates: Vec<_> = rates.collect();
        for (at, bytes) in series.points() {
            // The two instant queries of a live sample have different times, so this takes the latest rate.
            let rate = rates[..rates.partition_point(|&(time, _)| time <= at)].last();
            let usage = Usage {
                cpu: rate.map_or(0.0, |&(_, cores)| cores as f32),
                memory: bytes as f32,
            };
            let (pod, container) = (pod.clone(), container.clone());
            readings.push((
                at,
                ContainerUsage {
                    pod,
                    container,
                    usage,
                },
            ));
        }
    }
    Ok(readings)
}
