//! The answers to the four usage queries, paired up. Those about pods are kept small: there may be 150,000.

use std::collections::BTreeSet;
use std::hash::Hash;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::prometheus::Queries;
use crate::cluster::{Name, NodeId, ObjectName, Timestamp, Usage};
use crate::live::prometheus::{NodeFinder, Prometheus, Series, When};
use crate::live::state::State;

pub struct Page {
    nodes: Vec<Curves<NodeId>>,
    pods: Vec<Curves<(ObjectName, Option<NodeId>)>>,
}

/// What was used at one moment.
#[derive(Default)]
pub struct Moment<'a> {
    pub at: Timestamp,
    pub nodes: FxHashMap<NodeId, Usage>,
    pub pods: Vec<(&'a ObjectName, Option<NodeId>, Usage)>,
}

struct Curves<Subject> {
    subject: Subject,
    cpu: Curve,
    memory: Curve,
}

struct Curve(Box<[(Timestamp, f32)]>);

#[derive(Deserialize)]
#[serde(from = "Series")]
struct PodSeries {
    pod: Option<ObjectName>,
    node: Option<Name>,
    curve: Curve,
}

impl From<Series> for PodSeries {
    fn from(series: Series) -> Self {
        let pod = series.label("namespace").zip(series.label("pod"));
        Self {
            pod: pod.map(|(namespace, name)| ObjectName::new(namespace, name)),
            node: series.label("node").map(Name::from),
            curve: Curve::of(&series),
        }
    }
}

impl Curve {
    fn of(series: &Series) -> Self {
        Self(
            series
                .points()
                .map(|(at, value)| (at, value as f32))
                .collect(),
        )
    }

    fn at(&self, time: Timestamp) -> Option<f32> {
        let point = self.0.iter().find(|(at, _)| *at == time);
        point.map(|&(_, value)| value)
    }
}

impl<Subject: Eq + Hash> Curves<Subject> {
    fn paired(cpu: Vec<(Subject, Curve)>, memory: Vec<(Subject, Curve)>) -> Vec<Self> {
        let mut memory: FxHashMap<_, _> = memory.into_iter().collect();
        let pair = |(subject, cpu)| {
            let memory = memory.remove(&subject)?;
            Some(Self {
                subject,
                cpu,
                memory,
            })
        };
        // Where a subject has several series, the last of each resource counts.
        cpu.into_iter().rev().filter_map(pair).collect()
    }

    fn at(&self, time: Timestamp) -> Option<(&Subject, Usage)> {
        let (cpu, memory) = self.cpu.at(time).zip(self.memory.at(time))?;
        Some((&self.subject, Usage { cpu, memory }))
    }

    fn times(&self) -> impl Iterator<Item = Timestamp> {
        self.cpu.0.iter().map(|&(at, _)| at)
    }
}

impl Page {
    pub async fn query(
        prometheus: &Prometheus,
        queries: &Queries,
        state: &State,
        nodes: &NodeFinder,
        when: When,
    ) -> Result<Self> {
        let of_nodes = async |key: &'static str, query: &str| {
            let all = prometheus.query(query, when).await.context(key)?;
            let curve = |series: &Series| Some((node_of(series, nodes)?, Curve::of(series)));
            anyhow::Ok(all.iter().filter_map(curve).collect())
        };
        let of_pods = async |key: &'static str, query: &str| {
            let all = prometheus.query_as(query, when).await.context(key)?;
            let curve = |PodSeries { pod, node, curve }| {
                Some(((pod?, node.and_then(|node| nodes.find(&node))), curve))
            };
            anyhow::Ok(all.into_iter().filter_map(curve).collect())
        };
        let (cpu, memory) = tokio::try_join!(
            of_nodes("usage.queries.nodeCpu", &queries.node_cpu),
            of_nodes("usage.queries.nodeMemory", &queries.node_memory)
        )?;
        // One after the other, which takes less memory here and in Prometheus.
        let pods = async {
            let cpu = of_pods("usage.queries.podCpu", &queries.pod_cpu).await?;
            let memory = of_pods("usage.queries.podMemory", &queries.pod_memory).await?;
            Ok(Curves::paired(cpu, memory))
        };
        Ok(Self {
            nodes: Curves::paired(cpu, memory),
            // Nodes alone are enough to rank by.
            pods: state.note_poll("pod_usage", pods.await).unwrap_or_default(),
        })
    }

    /// Oldest first. A subject is in those for which it has both a CPU and a memory value.
    pub fn moments(&self) -> impl Iterator<Item = Moment<'_>> {
        let mut times = BTreeSet::new();
        times.extend(self.nodes.iter().flat_map(Curves::times));
        times.extend(self.pods.iter().flat_map(Curves::times));
        times.into_iter().map(|at| {
            let nodes = self.nodes.iter().filter_map(|curves| curves.at(at));
            let pods = self.pods.iter().filter_map(|curves| curves.at(at));
            Moment {
                at,
                nodes: nodes.map(|(&node, usage)| (node, usage)).collect(),
                pods: pods
                    .map(|((name, node), usage)| (name, *node, usage))
                    .collect(),
            }
        })
    }
}

pub fn node_of(series: &Series, nodes: &NodeFinder) -> Option<NodeId> {
    ["node", "instance"]
        .into_iter()
        .find_map(|label| nodes.find(series.label(label)?))
}
