//! Checks Prometheus's figures against the metrics API's, because a wrong query fails silently.

use anyhow::Result;
use kube::Client;
use rustc_hash::FxHashMap;

use super::metrics_api;
use super::queries::{Queries, QueryRunner};
use super::series::{PodHash, UsageSeries};
use crate::cluster::{Cluster, Usage};
use crate::live::sources::prometheus::{NodeFinder, Prometheus, When};

/// The two sources average over different windows, so only a gross difference is a fault.
const MAX_RATIO: f32 = 1.5;
/// The metrics API counts a node's active page cache, and node-exporter does not.
const MAX_PAGE_CACHE_RATIO: f32 = 4.0;
/// Smaller differences of the totals are noise, whatever their ratio.
const NOISE: Usage = Usage {
    cpu: 0.25,
    memory: (256 << 20) as f32,
};
/// Beyond this, the pods' usage is too costly to fetch twice on request.
const MAX_PODS: usize = 10_000;

/// The total usage of the objects that both sources measure.
#[derive(Default)]
pub struct Totals {
    pub objects: usize,
    /// How many the metrics API measures.
    expected: usize,
    prometheus: Usage,
    metrics_api: Usage,
}

pub struct Comparison {
    pub nodes: Totals,
    /// This is `None` in a large cluster.
    pub pods: Option<Totals>,
}

impl Comparison {
    /// Returns `None` if the metrics API does not answer, since many clusters have none.
    pub async fn make(
        client: &Client,
        prometheus: &Prometheus,
        queries: &Queries,
        cluster: &Cluster,
    ) -> Result<Option<Self>> {
        let Ok(api_nodes) = metrics_api::list(client, "nodes").await else {
            return Ok(None);
        };
        let finder = NodeFinder::new(cluster);
        let runner = QueryRunner::parallel(prometheus, queries);
        let when = When::At(prometheus.clock().await?);
        let mut series = UsageSeries::of_nodes(&runner, &finder, when).await?;
        let mut api_pods = None;
        if cluster.pods().count() <= MAX_PODS {
            series.add_pods(&runner, &finder, when).await?;
            api_pods = metrics_api::list(client, "pods").await.ok();
        }

        let current = series.by_time().next().unwrap_or_default();
        let pods: FxHashMap<_, _> = current
            .pods
            .iter()
            .map(|&(name, _, usage)| (name, usage))
            .collect();
        let nodes = api_nodes.iter().map(|(name, reading)| {
            let node = cluster.node_id(name.name());
            (
                node.and_then(|node| current.nodes.get(&node).copied()),
                reading.usage,
            )
        });
        Ok(Some(Self {
            nodes: nodes.collect(),
            pods: api_pods.map(|api_pods| {
                let paired = api_pods
                    .iter()
                    .map(|(name, reading)| (pods.get(&PodHash::of(name)).copied(), reading.usage));
                paired.collect()
            }),
        }))
    }

    /// Says for which kinds Prometheus lacks most of what the metrics API measures.
    pub fn gaps(&self) -> Vec<String> {
        let kinds = [("nodes", Some(&self.nodes)), ("pods", self.pods.as_ref())];
        let gaps = kinds.into_iter().filter_map(|(kind, totals)| {
            let Totals {
                objects, expected, ..
            } = totals?;
            (2 * objects < *expected).then(|| {
                format!("it measures {objects} of the {expected} {kind} that the metrics API does")
            })
        });
        gaps.collect()
    }

    /// Names each query whose total is far from the metrics API's.
    pub fn disagreements(&self) -> Vec<String> {
        let of_pods = self
            .pods
            .iter()
            .flat_map(|pods| pods.disagreements("pod", MAX_RATIO));
        let of_nodes = self.nodes.disagreements("node", MAX_PAGE_CACHE_RATIO);
        of_nodes.chain(of_pods).collect()
    }
}

impl Totals {
    /// Prometheus's memory may be lower by up to `memory_shortfall` times.
    fn disagreements(&self, kind: &str, memory_shortfall: f32) -> impl Iterator<Item = String> {
        const GIB: f32 = (1 << 30) as f32;
        let (ours, theirs) = (self.prometheus, self.metrics_api);
        let differ = |ours: f32, theirs: f32, shortfall: f32, noise: f32| {
            (ours - theirs).abs() > noise
                && !(theirs / shortfall..=theirs * MAX_RATIO).contains(&ours)
        };
        let describe = |resource: &str, ours: f32, theirs: f32, unit: &str| {
            format!(
                "usage.queries.{kind}{resource} adds up to {ours:.1} {unit}, and the metrics API to {theirs:.1}"
            )
        };
        let cpu = differ(ours.cpu, theirs.cpu, MAX_RATIO, NOISE.cpu)
            .then(|| describe("Cpu", ours.cpu, theirs.cpu, "cores"));
        let memory = differ(ours.memory, theirs.memory, memory_shortfall, NOISE.memory)
            .then(|| describe("Memory", ours.memory / GIB, theirs.memory / GIB, "GiB"));
        cpu.into_iter().chain(memory)
    }
}

/// Sums pairs of Prometheus's and the metrics API's readings.
impl FromIterator<(Option<Usage>, Usage)> for Totals {
    fn from_iter<I: IntoIterator<Item = (Option<Usage>, Usage)>>(pairs: I) -> Self {
        let mut totals = Self::default();
        for (ours, theirs) in pairs {
            totals.expected += 1;
            // One NaN would hide the rest.
            if let Some(ours) = ours
                && (ours.cpu + ours.memory + theirs.cpu + theirs.memory).is_finite()
            {
                totals.objects += 1;
                totals.prometheus += ours;
                totals.metrics_api += theirs;
            }
        }
        totals
    }
}

#[test]
fn a_doubled_figure_disagrees_and_page_cache_and_noise_do_not() {
    let usage = |cpu, gib: f32| Usage {
        cpu,
        memory: gib * (1 << 30) as f32,
    };
    let disagreements = |ours, theirs| {
        let totals = || {
            [(Some(ours), theirs), (Some(usage(f32::NAN, 1.0)), theirs)]
                .into_iter()
                .collect()
        };
        let (nodes, pods) = (totals(), Some(totals()));
        Comparison { nodes, pods }.disagreements()
    };
    assert!(disagreements(usage(0.2, 8.0), usage(0.05, 10.0)).is_empty());
    assert_eq!(
        disagreements(usage(8.0, 5.0), usage(4.0, 10.0)),
        [
            "usage.queries.nodeCpu adds up to 8.0 cores, and the metrics API to 4.0",
            "usage.queries.podCpu adds up to 8.0 cores, and the metrics API to 4.0",
            "usage.queries.podMemory adds up to 5.0 GiB, and the metrics API to 10.0",
        ]
    );
}

#[test]
fn a_query_that_finds_few_pods_is_a_gap() {
    let (found, lost) = ((Some(NOISE), NOISE), (None, NOISE));
    let comparison = Comparison {
        nodes: [found, lost].into_iter().collect(),
        pods: Some([found, lost, lost].into_iter().collect()),
    };
    assert_eq!(
        comparison.gaps(),
        ["it measures 1 of the 3 pods that the metrics API does"]
    );
}
