//! Hostile bursts of pods, placed by a model of kube-scheduler with trimtab and without it.

use std::sync::Arc;
use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::policy::ResourceScoring;
use super::scheduler::select_node;
use crate::cluster::fixture::{Fixture, GIB, template};
use crate::cluster::*;
use crate::decide::place::{SchedulingRequest, Settings};
use crate::decide::scorer::Scorer;
use crate::model::{Engine, QNetwork};

const SEEDS: u64 = 60;
const MAX_POINTS_ABOVE_STOCK: f32 = 10.0;
/// The scheduler multiplies an extender's score by ten and by its weight.
const EXTENDER_WEIGHT: f32 = 40.0;
const SAMPLE_EVERY: Duration = Duration::from_secs(15);
/// What kube-scheduler counts for a pod that requests nothing.
const DEFAULT_REQUEST: Resources = Resources {
    millicores: 100,
    bytes: 200 << 20,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    NoRequests,
    WrongRequests,
    LaggingMetrics,
    FaultyNode,
}

struct BurstNode {
    allocatable: Resources,
    requested: Resources,
    cores_in_use: f32,
}

struct BurstPod {
    template: Arc<Template>,
    cores: f32,
}

struct Burst {
    seed: u64,
    nodes: Vec<BurstNode>,
    pods: Vec<BurstPod>,
    between_pods: Duration,
    metrics_lag: Duration,
    /// Its kubelet rejects every pod.
    faulty_node: Option<usize>,
}

impl Burst {
    fn draw(trouble: Trouble, seed: u64) -> Self {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let count = [3, 4, 4, 8, 8, 20, 4, 6, 12, 110][seed as usize % 10];
        let requests_follow_use = rng.random_bool(0.5);
        let mut nodes: Vec<_> = (0..count)
            .map(|_| BurstNode::draw(requests_follow_use, rng))
            .collect();
        // One node is nearly idle, and so draws the burst.
        nodes[0].cores_in_use = 0.05 * nodes[0].cores();

        let free: f32 = nodes[1..]
            .iter()
            .map(|it| it.cores() - it.cores_in_use)
            .sum();
        let cores = *[0.25, 0.5, 1.0].choose(rng).unwrap();
        let pod_count = ((rng.random_range(0.2..0.7) * free / cores) as usize).min(400);
        let workloads = *[1, 4, pod_count].choose(rng).unwrap();
        let templates: Vec<_> = (0..workloads)
            .map(|index| {
                let requested = match trouble {
                    Trouble::NoRequests => 0.0,
                    Trouble::WrongRequests => rng.random_range(0.02..0.3),
                    Trouble::LaggingMetrics | Trouble::FaultyNode => rng.random_range(0.3..1.0),
                };
                let mut template = template(&format!("w{index}"), 0);
                template.requests = Resources {
                    millicores: (1000.0 * requested * cores) as u64,
                    bytes: (requested * GIB as f32) as u64,
                };
                Arc::new(template)
            })
            .collect();
        let pod = |index| BurstPod {
            template: Arc::clone(&templates[index % workloads]),
            cores,
        };
        let is_lagging = trouble == Trouble::LaggingMetrics;
        Self {
            seed,
            nodes,
            pods: (0..pod_count).map(pod).collect(),
            between_pods: Duration::from_millis(*[10, 500, 4000].choose(rng).unwrap()),
            metrics_lag: Duration::from_secs(if is_lagging { 150 } else { 30 }),
            faulty_node: (trouble == Trouble::FaultyNode).then_some(0),
        }
    }
}

impl BurstNode {
    fn draw(requests_follow_use: bool, rng: &mut Pcg64Mcg) -> Self {
        let cores = *[16, 16, 32].choose(rng).unwrap();
        let load: f32 = rng.random_range(0.1..0.5);
        let requested = if requests_follow_use { load } else { 0.2 };
        let share = |part: f32| Resources {
            millicores: (part * 1000.0 * cores as f32) as u64,
            bytes: (part * (4 * cores * GIB) as f32) as u64,
        };
        Self {
            allocatable: share(1.0),
            requested: share(requested),
            cores_in_use: load * cores as f32,
        }
    }

    fn cores(&self) -> f32 {
        self.allocatable.millicores as f32 / 1000.0
    }
}

/// One run of a burst.
struct Run<'a> {
    burst: &'a Burst,
    /// Without it, the scheduler decides alone.
    scorer: Option<Scorer>,
    f: Fixture,
    ids: Vec<NodeId>,
    /// The pods on each node, with their index in the burst.
    running: Vec<Vec<(PodId, usize)>>,
    sampled: Timestamp,
    rejections: usize,
    tie_breaks: Pcg64Mcg,
}

impl<'a> Run<'a> {
    fn play(burst: &'a Burst, scorer: Option<Scorer>) -> Self {
        let mut f = Fixture::measured(&[]);
        let add = |(index, node): (usize, &BurstNode)| {
            let name = format!("n{index}");
            f.cluster
                .apply_node(NodeSpec::new(&*name, node.allocatable));
            f.id(&name)
        };
        let ids = burst.nodes.iter().enumerate().map(add).collect();
        let mut run = Self {
            burst,
            scorer,
            f,
            ids,
            running: vec![Vec::new(); burst.nodes.len()],
            sampled: Timestamp::default(),
            rejections: 0,
            tie_breaks: Pcg64Mcg::seed_from_u64(burst.seed),
        };
        for index in 0..burst.pods.len() {
            while !run.start(index) {
                assert!(run.rejections < 1000, "a pod never starts");
            }
            run.f.now = run.f.now + burst.between_pods;
        }
        run
    }

    /// Returns false if the kubelet rejects the pod.
    fn start(&mut self, index: usize) -> bool {
        if self.f.now.since(self.sampled) >= SAMPLE_EVERY {
            self.sample();
        }
        let template = self.burst.pods[index].template.clone();
        let node = self.schedule(&template);
        let name = format!("pod-{index}-{}", self.rejections);
        let (uid, now) = (Uid(name.as_str().into()), self.f.now);
        let pod = PodSpec::running(uid.clone(), ObjectName::new("ns", &name), now, template);
        let id = self.f.run(pod, &format!("n{node}"));
        let cluster = &mut self.f.cluster;
        cluster.follow_start(id, now);
        if self.burst.faulty_node == Some(node) {
            cluster.remove_pod(&uid, now);
            cluster.report_start(&uid, StartStatus::Failed(StartFailure::Rejected), now);
            self.rejections += 1;
            return false;
        }
        cluster.report_start(&uid, StartStatus::Ready, now);
        self.running[node].push((id, index));
        true
    }

    fn sample(&mut self) {
        let at = self.f.now - self.burst.metrics_lag;
        let reading = |cpu, memory| Reading {
            at,
            usage: Usage { cpu, memory },
        };
        let mut sample = Sample::default();
        for ((node, &id), pods) in self.burst.nodes.iter().zip(&self.ids).zip(&self.running) {
            let mut total = reading(node.cores_in_use, 0.2 * node.allocatable.bytes as f32);
            for &(pod, index) in pods {
                if self.f.cluster.pod(pod).spec().created < at {
                    let own = reading(self.burst.pods[index].cores, GIB as f32 / 4.0);
                    total.usage += own.usage;
                    sample.pods.push((pod, own));
                }
            }
            sample.nodes.push((id, total));
        }
        self.f.cluster.observe(&sample, self.f.now);
        self.sampled = self.f.now;
    }

    fn schedule(&mut self, pod: &Template) -> usize {
        let mut nodes: Vec<_> = (0..self.ids.len()).collect();
        let mut scores = vec![0.0; nodes.len()];
        if let Some(scorer) = &mut self.scorer {
            let all = SchedulingRequest {
                cluster: &self.f.cluster,
                settings: &Settings::default(),
                pod,
                nodes: &self.ids,
                now: self.f.now,
            };
            let statuses = all.filter(scorer);
            nodes.retain(|&node| statuses[node].passes());
            let passed = SchedulingRequest {
                nodes: &nodes.iter().map(|&it| self.ids[it]).collect::<Vec<_>>(),
                ..all
            };
            let candidates = passed.rank(scorer).unwrap().candidates.into_iter();
            scores = candidates
                .map(|it| EXTENDER_WEIGHT * f32::from(it.score))
                .collect();
        } else {
            // In truth it keeps trying the faulty node. This gives it the best that it could do.
            nodes.retain(|&node| Some(node) != self.burst.faulty_node);
        }
        let plugins = self.plugin_scores(pod, &nodes);
        select_node(&nodes, plugins.into_iter(), &scores, &mut self.tie_breaks).unwrap()
    }

    /// The scores for requests, and twice that of the default spreading over hostnames.
    fn plugin_scores(&self, pod: &Template, nodes: &[usize]) -> Vec<f64> {
        let on = |node: usize| {
            let pods = self.running[node].iter();
            pods.map(|&(_, index)| &*self.burst.pods[index].template)
        };
        let skew = |&node: &usize| {
            let replicas = on(node).filter(|it| it.workload == pod.workload).count();
            (replicas as f64 * (nodes.len() as f64 + 2.0).ln() + 2.0).round()
        };
        let skews: Vec<_> = nodes.iter().map(skew).collect();
        let least = skews.iter().copied().fold(f64::MAX, f64::min);
        let most = skews.iter().copied().fold(0.0, f64::max);
        let counted = |pod: &Template| match pod.requests.millicores {
            0 => DEFAULT_REQUEST,
            _ => pod.requests,
        };
        let score = |(&node, skew): (&usize, f64)| {
            let own = &self.burst.nodes[node];
            let requested =
                on(node).fold(own.requested + counted(pod), |sum, it| sum + counted(it));
            ResourceScoring::LeastAllocated
                .score(requested, own.allocatable)
                .floor()
                + 2.0 * (100.0 * (most + least - skew) / most).floor()
        };
        nodes.iter().zip(skews).map(score).collect()
    }

    /// The CPU utilization of the hottest node, in percent.
    fn hottest(&self) -> f32 {
        let utilization = |(node, pods): (&BurstNode, &Vec<(PodId, usize)>)| {
            let added: f32 = pods.iter().map(|&(_, it)| self.burst.pods[it].cores).sum();
            100.0 * (node.cores_in_use + added) / node.cores()
        };
        let nodes = self.burst.nodes.iter().zip(&self.running);
        nodes.map(utilization).fold(0.0, f32::max)
    }
}

fn compare(trouble: Trouble) {
    let mut gaps = Vec::new();
    for seed in 0..SEEDS {
        let burst = Burst::draw(trouble, seed);
        let stock = Run::play(&burst, None).hottest();
        let network = QNetwork::load(None, Engine::BuiltIn).unwrap();
        for scorer in [Scorer::learned(network), Scorer::analytic()] {
            let run = Run::play(&burst, Some(scorer));
            assert!(run.rejections <= 20, "seed {seed}: {}", run.rejections);
            gaps.push((run.hottest() - stock, seed));
        }
    }
    gaps.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mean = gaps.iter().map(|gap| gap.0).sum::<f32>() / gaps.len() as f32;
    println!(
        "{trouble:?}: {mean:+.1} points on average; worst, with seeds: {:.1?}",
        &gaps[..6]
    );
    assert!(gaps[0].0 <= MAX_POINTS_ABOVE_STOCK && mean < 0.0);
}

#[test]
fn pods_without_requests_spread_as_well_as_under_the_stock_scheduler() {
    compare(Trouble::NoRequests);
}

#[test]
fn pods_with_wrong_requests_spread_as_well_as_under_the_stock_scheduler() {
    compare(Trouble::WrongRequests);
}

#[test]
fn pods_spread_as_well_as_under_the_stock_scheduler_while_metrics_lag() {
    compare(Trouble::LaggingMetrics);
}

#[test]
fn pods_spread_as_well_as_under_the_stock_scheduler_beside_a_faulty_node() {
    compare(Trouble::FaultyNode);
}
