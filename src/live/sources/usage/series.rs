//! Pairs the CPU and memory series of the cluster's nodes and pods. Those of pods are kept compact,
//! since there may be 150,000.

use std::collections::BTreeSet;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::queries::{CpuAndMemory, PartialUsage, QueryRunner, node_labels, pod_labels};
use crate::cluster::{Cluster, NodeId, ObjectName, PodId, Timestamp, Usage};
use crate::live::runtime::polls::Polls;
use crate::live::sources::prometheus::{NameHash, NodeFinder, NodeLabel, Series, When};

pub struct UsageSeries {
    nodes: Vec<Paired<NodeId>>,
    pods: Vec<Paired<PodOnNode>>,
}

/// The node is `None` if the series names no known node.
type PodOnNode = (PodHash, Option<NodeId>);

/// The usage of all nodes and pods at one timestamp.
#[derive(Default)]
pub struct UsageAt {
    pub at: Timestamp,
    pub nodes: FxHashMap<NodeId, Usage>,
    pub pods: Vec<(PodHash, Option<NodeId>, Usage)>,
}

/// The CPU and the memory series of one node or pod.
struct Paired<Object> {
    object: Object,
    cpu: Points,
    memory: Points,
}

/// If a time repeats, its first value counts.
struct Points(Box<[(UnixSeconds, f32)]>);

type UnixSeconds = u32;

/// A pod's namespace and name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PodHash(NameHash);

#[derive(Deserialize)]
#[serde(from = "Series")]
struct PodSeries {
    pod: PodHash,
    node: NodeLabel,
    points: Points,
}

impl From<Series> for PodSeries {
    fn from(series: Series) -> Self {
        // A missing label becomes empty, which matches nothing.
        let labels = pod_labels(&series);
        Self {
            pod: PodHash(NameHash::of(labels.unwrap_or_default())),
            node: series.label("node").unwrap_or_default().into(),
            points: labels.map_or(Points(Box::default()), |_| Points::of(&series)),
        }
    }
}

impl PodHash {
    pub fn of(pod: &ObjectName) -> Self {
        Self(NameHash::of((pod.namespace(), pod.name())))
    }
}

pub fn pods_by_hash(cluster: &Cluster) -> FxHashMap<PodHash, PodId> {
    let pods = cluster.pods_by_name();
    let mut ids = FxHashMap::default();
    ids.reserve(cluster.pods().len());
    ids.extend(pods.map(|(name, id)| (PodHash::of(name), id)));
    ids
}

impl Points {
    fn of(series: &Series) -> Self {
        // The cluster refuses and counts a reading that is not a number.
        let compact = |(at, value): (Timestamp, f64)| {
            let seconds = UnixSeconds::try_from(at.millis() / 1000);
            seconds.map_or((0, f32::NAN), |seconds| (seconds, value as f32))
        };
        Self(series.points().map(compact).collect())
    }

    fn at(&self, time: UnixSeconds) -> Option<f32> {
        let point = self.0.iter().find(|(at, _)| *at == time);
        point.map(|&(_, value)| value)
    }
}

impl<Object: Copy> Paired<Object> {
    fn at(&self, time: UnixSeconds) -> Option<(Object, Usage)> {
        let usage = PartialUsage {
            cpu: self.cpu.at(time),
            memory: self.memory.at(time),
        };
        Some((self.object, usage.complete()?))
    }

    fn times(&self) -> impl Iterator<Item = UnixSeconds> {
        self.cpu.0.iter().map(|&(at, _)| at)
    }
}

impl UsageSeries {
    /// The nodes' usage is enough to rank by, so a failure of the pods' queries is only noted.
    pub async fn poll(
        runner: &QueryRunner<'_>,
        polls: &Polls,
        finder: &NodeFinder,
        when: When,
    ) -> Result<Self> {
        let mut series = Self::of_nodes(runner, finder, when).await?;
        polls.note("pod_usage", series.add_pods(runner, finder, when).await);
        Ok(series)
    }

    pub async fn of_nodes(
        runner: &QueryRunner<'_>,
        finder: &NodeFinder,
        when: When,
    ) -> Result<Self> {
        Ok(Self {
            nodes: pair_nodes(runner.nodes(when).await?, finder),
            pods: Vec::new(),
        })
    }

    pub async fn add_pods(
        &mut self,
        runner: &QueryRunner<'_>,
        finder: &NodeFinder,
        when: When,
    ) -> Result<()> {
        self.pods = pair_pods(runner.pods(when).await?, finder);
        Ok(())
    }

    /// Yields the oldest first. A node or pod appears where it has both a CPU and a memory value.
    pub fn by_time(&self) -> impl Iterator<Item = UsageAt> {
        let mut times = BTreeSet::new();
        times.extend(self.nodes.iter().flat_map(Paired::times));
        times.extend(self.pods.iter().flat_map(Paired::times));
        times.into_iter().map(|at| {
            let nodes = self.nodes.iter().filter_map(|paired| paired.at(at));
            let pods = self.pods.iter().filter_map(|paired| paired.at(at));
            UsageAt {
                at: Timestamp::from_millis(1000 * i64::from(at)),
                nodes: nodes.collect(),
                pods: pods
                    .map(|((name, node), usage)| (name, node, usage))
                    .collect(),
            }
        })
    }
}

fn pair_nodes(replies: CpuAndMemory<Vec<Series>>, finder: &NodeFinder) -> Vec<Paired<NodeId>> {
    let by_node = |all: Vec<Series>| {
        let mut nodes = FxHashMap::<_, Vec<_>>::default();
        for series in &all {
            if let Some(node) = node_of(series, finder) {
                nodes.entry(node).or_default().extend(Points::of(series).0);
            }
        }
        nodes
    };
    let mut memory = by_node(replies.memory);
    let pair = |(node, cpu): (_, Vec<_>)| {
        Some(Paired {
            object: node,
            cpu: Points(cpu.into()),
            memory: Points(memory.remove(&node)?.into()),
        })
    };
    by_node(replies.cpu).into_iter().filter_map(pair).collect()
}

/// If a pod has several series on one node, the first counts.
fn pair_pods(replies: CpuAndMemory<Vec<PodSeries>>, finder: &NodeFinder) -> Vec<Paired<PodOnNode>> {
    let keyed = |series: PodSeries| ((series.pod, finder.find(series.node)), series.points);
    let mut memory: FxHashMap<_, _> = replies.memory.into_iter().rev().map(keyed).collect();
    let pair = |series| {
        let (object, cpu) = keyed(series);
        Some(Paired {
            object,
            cpu,
            memory: memory.remove(&object)?,
        })
    };
    replies.cpu.into_iter().filter_map(pair).collect()
}

pub fn node_of(series: &Series, finder: &NodeFinder) -> Option<NodeId> {
    node_labels(series).find_map(|value| finder.find(value))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::cluster::NodeSpec;
    use crate::cluster::fixture::{Fixture, node};

    #[test]
    fn a_nodes_later_series_only_fill_the_gaps_in_its_first() {
        let f = Fixture::measured(&[("a", 1.0)]);
        let reply = || {
            from_value(json!([
                {"metric": {"instance": "a:9100"}, "values": [[1, "1"]]},
                {"metric": {"node": "a"}, "values": [[1, "9"], [2, "2"]]},
            ]))
            .unwrap()
        };
        let replies = CpuAndMemory {
            cpu: reply(),
            memory: reply(),
        };
        let paired = UsageSeries {
            nodes: pair_nodes(replies, &NodeFinder::new(&f.cluster)),
            pods: Vec::new(),
        };
        let cores: Vec<_> = paired
            .by_time()
            .map(|it| it.nodes[&f.id("a")].cpu)
            .collect();
        assert_eq!(cores, [1.0, 2.0]);
    }

    #[test]
    fn series_pair_by_pod_and_node_however_the_node_is_named() {
        let mut f = Fixture::measured(&[("a", 1.0), ("b", 1.0)]);
        f.cluster.apply_node(NodeSpec {
            addresses: vec!["192.0.2.1".into(), "".into()],
            ..node("a")
        });
        let series = |pod: &str, node: &str, values: Value| json!({"metric": {"namespace": "ns", "pod": pod, "node": node}, "values": values});
        let cpu = json!([
            series("db", "a", json!([[1, "1"], [2, "2"]])),
            series("db", "b", json!([[3, "3"]])),
            series("no-memory", "a", json!([[2, "9"]])),
            {"metric": {"node": "a"}, "values": [[2, "9"]]},
        ]);
        let memory = json!([
            series("db", "b", json!([[3, "30"]])),
            series("db", "192.0.2.1:10250", json!([[2, "20"]])),
            {"metric": {"node": "a"}, "values": [[2, "90"]]},
        ]);
        let nodes = NodeFinder::new(&f.cluster);
        assert_eq!(nodes.find(""), None);
        let replies = CpuAndMemory {
            cpu: from_value(cpu).unwrap(),
            memory: from_value(memory).unwrap(),
        };
        let paired = UsageSeries {
            nodes: Vec::new(),
            pods: pair_pods(replies, &nodes),
        };
        let db = PodHash::of(&ObjectName::new("ns", "db"));
        let on = |node, cpu, memory| vec![(db, Some(f.id(node)), Usage { cpu, memory })];
        let pods: Vec<_> = paired.by_time().map(|usage| usage.pods).collect();
        assert_eq!(pods, [vec![], on("a", 2.0, 20.0), on("b", 3.0, 30.0)]);
    }
}
