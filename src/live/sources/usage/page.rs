//! The answers to the four usage queries, paired up. Those about pods are kept small: there may be 150,000.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::prometheus::Queries;
use crate::cluster::{Name, NodeId, ObjectName, Timestamp, Usage};
use crate::live::index::Index;
use crate::live::sources::prometheus::{NodeFinder, Prometheus, Series, When};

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

/// A hash of a pod's name. It pairs two series without keeping the name twice.
#[derive(PartialEq, Eq, Hash)]
struct PodKey(u64);

#[derive(Deserialize)]
#[serde(from = "Series")]
struct Keyed {
    pod: PodKey,
    node: Option<Name>,
    curve: Curve,
}

#[derive(Deserialize)]
#[serde(from = "Series")]
struct Named(Option<ObjectName>, Keyed);

fn pod_of(series: &Series) -> Option<(&str, &str)> {
    series.label("namespace").zip(series.label("pod"))
}

impl From<Series> for Keyed {
    fn from(series: Series) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Self {
            pod: PodKey(hasher.hash_one(pod_of(&series))),
            node: series.label("node").map(Name::from),
            curve: Curve::of(&series),
        }
    }
}

impl From<Series> for Named {
    fn from(series: Series) -> Self {
        let name = pod_of(&series).map(|(namespace, name)| ObjectName::new(namespace, name));
        Self(name, series.into())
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
        index: &Index,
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
            pods: index
                .polls
                .note("pod_usage", source.of_pods().await)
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

    async fn of_pods(&self) -> Result<Vec<Curves<PodOnNode>>> {
        let (cpu, memory) = tokio::try_join!(
            self.query("podCpu", &self.queries.pod_cpu),
            self.query("podMemory", &self.queries.pod_memory)
        )?;
        Ok(pair_pods(cpu, memory, self.nodes))
    }
}

/// Of several series for one pod on one node, the first counts.
fn pair_pods(cpu: Vec<Named>, memory: Vec<Keyed>, nodes: &NodeFinder) -> Vec<Curves<PodOnNode>> {
    let resolved =
        |Keyed { pod, node, curve }| ((pod, node.and_then(|node| nodes.find(&node))), curve);
    let mut memory: FxHashMap<_, _> = memory.into_iter().rev().map(resolved).collect();
    let pair = |Named(name, series)| {
        let (key, cpu) = resolved(series);
        Some(Curves {
            subject: (name?, key.1),
            cpu,
            memory: memory.remove(&key)?,
        })
    };
    cpu.into_iter().filter_map(pair).collect()
}

pub fn node_of(series: &Series, nodes: &NodeFinder) -> Option<NodeId> {
    ["node", "instance"]
        .into_iter()
        .find_map(|label| nodes.find(series.label(label)?))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cluster::NodeSpec;
    use crate::cluster::fixture::{Fixture, node};

    #[test]
    fn series_pair_by_pod_and_node_however_the_node_is_named() {
        let mut f = Fixture::measured(&[("a", 1.0), ("b", 1.0)]);
        f.cluster.apply_node(NodeSpec {
            addresses: vec!["192.0.2.1".into()],
            ..node("a")
        });
        let series = |pod: &str, node: &str, values: Value| json!({"metric": {"namespace": "ns", "pod": pod, "node": node}, "values": values});
        let cpu = json!([
            series("db", "a", json!([[1, "1"], [2, "2"]])),
            series("db", "b", json!([[3, "3"]])),
            series("no-memory", "a", json!([[2, "9"]])),
        ]);
        let memory = json!([
            series("db", "b", json!([[3, "30"]])),
            series("db", "192.0.2.1:10250", json!([[2, "20"]])),
        ]);
        let nodes = NodeFinder::new(&f.cluster);
        let page = Page {
            nodes: Vec::new(),
            pods: pair_pods(
                from_value(cpu).unwrap(),
                from_value(memory).unwrap(),
                &nodes,
            ),
        };
        let db = ObjectName::new("ns", "db");
        let on = |node, cpu, memory| vec![(&db, Some(f.id(node)), Usage { cpu, memory })];
        let pods: Vec<_> = page.moments().map(|moment| moment.pods).collect();
        assert_eq!(pods, [vec![], on("a", 2.0, 20.0), on("b", 3.0, 30.0)]);
    }
}
