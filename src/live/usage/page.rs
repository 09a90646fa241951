//! The answers to the four usage queries, paired up. Those about pods are kept small: there may be 150,000.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::prometheus::Queries;
use crate::cluster::{Name, NodeId, ObjectName, Timestamp, Usage};
use crate::live::prometheus::{NodeFinder, Prometheus, Series, When};
use crate::live::state::State;

pub struct Page {
    nodes: Vec<Curves<NodeId>>,
    pods: Vec<Curves<PodOnNode>>,
}

/// The node is `None` if the series names none that is known.
type PodOnNode = (ObjectName, Option<NodeId>);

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

/// A hash of the labels that name a pod and its node. It pairs two series without keeping both names.
#[derive(PartialEq, Eq, Hash)]
struct PodKey(u64);

#[derive(Deserialize)]
#[serde(from = "Series")]
struct Keyed(PodKey, Curve);

#[derive(Deserialize)]
#[serde(from = "Series")]
struct Named {
    pod: Option<ObjectName>,
    node: Option<Name>,
    series: Keyed,
}

impl From<Series> for Keyed {
    fn from(series: Series) -> Self {
        let labels = ["namespace", "pod", "node"].map(|name| series.label(name));
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(labels);
        Self(PodKey(key), Curve::of(&series))
    }
}

impl From<Series> for Named {
    fn from(series: Series) -> Self {
        let pod = series.label("namespace").zip(series.label("pod"));
        Self {
            pod: pod.map(|(namespace, name)| ObjectName::new(namespace, name)),
            node: series.label("node").map(Name::from),
            series: series.into(),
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

impl<Subject> Curves<Subject> {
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
        let source = Source {
            prometheus,
            queries,
            nodes,
            when,
        };
        Ok(Self {
            nodes: source.of_nodes().await?,
            // Nodes alone are enough to rank by.
            pods: state
                .note_poll("pod_usage", source.of_pods().await)
                .unwrap_or_default(),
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

struct Source<'a> {
    prometheus: &'a Prometheus,
    queries: &'a Queries,
    nodes: &'a NodeFinder,
    when: When,
}

impl Source<'_> {
    async fn query<T: DeserializeOwned + Send + 'static>(
        &self,
        key: &str,
        query: &str,
    ) -> Result<Vec<T>> {
        let answer = self.prometheus.query_as(query, self.when).await;
        answer.with_context(|| format!("usage.queries.{key}"))
    }

    async fn of_nodes(&self) -> Result<Vec<Curves<NodeId>>> {
        let (cpu, memory) = tokio::try_join!(
            self.query("nodeCpu", &self.queries.node_cpu),
            self.query("nodeMemory", &self.queries.node_memory)
        )?;
        let by_node = |all: Vec<Series>| -> FxHashMap<_, _> {
            let curve = |series| Some((node_of(series, self.nodes)?, Curve::of(series)));
            all.iter().filter_map(curve).collect()
        };
        let mut memory = by_node(memory);
        let pair = |(subject, cpu)| {
            let memory = memory.remove(&subject)?;
            Some(Curves {
                subject,
                cpu,
                memory,
            })
        };
        Ok(by_node(cpu).into_iter().filter_map(pair).collect())
    }

    /// One query after the other, which takes less memory here and in Prometheus.
    async fn of_pods(&self) -> Result<Vec<Curves<PodOnNode>>> {
        let memory = self.query("podMemory", &self.queries.pod_memory).await?;
        let mut memory: FxHashMap<_, _> = memory
            .into_iter()
            .map(|Keyed(key, curve)| (key, curve))
            .collect();
        let pair = |Named {
                        pod,
                        node,
                        series: Keyed(key, cpu),
                    }| {
            Some(Curves {
                subject: (pod?, node.and_then(|node| self.nodes.find(&node))),
                cpu,
                memory: memory.remove(&key)?,
            })
        };
        let cpu = self.query("podCpu", &self.queries.pod_cpu).await?;
        Ok(cpu.into_iter().filter_map(pair).collect())
    }
}

pub fn node_of(series: &Series, nodes: &NodeFinder) -> Option<NodeId> {
    ["node", "instance"]
        .into_iter()
        .find_map(|label| nodes.find(series.label(label)?))
}
