//! What each workload used in a range of steps, reduced to what sizing needs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;

use crate::cluster::{NodeSpec, Template, Usage, WorkloadKey};
use crate::sim::scenario::DAY;
use crate::sim::world::{Pod, World};
use crate::store::recording::PodHistory;

/// The share of a pool's steps that count as its busy ones.
const BUSY_SHARE: f32 = 0.1;
/// Memory is compared over this many equal parts of a series.
const GROWTH_PARTS: usize = 8;
/// The growth over the later half of a series that is more than noise.
const MIN_GROWTH: f32 = 1.01;
/// The same from one day's median to the next, over at most this many days.
const MIN_DAILY_GROWTH: f32 = 1.02;
const GROWTH_DAYS: usize = 3;
/// A pod that is younger may still be warming up.
const MIN_LIFE_TO_JUDGE_GROWTH: Duration = Duration::from_hours(6);

/// A world's pods by workload, each with the node that stands for those that it runs on.
pub struct Observed<'a> {
    pub world: &'a World<'a>,
    pub steps: Range<usize>,
    pub workloads: Vec<WorkloadPods<'a>>,
    /// For each pool, whether each step is among those in which it used the most CPU.
    busy: BTreeMap<Option<&'a str>, Vec<bool>>,
}

pub struct WorkloadPods<'a> {
    /// That of its newest pod, even if that came after the observed steps.
    pub template: &'a Arc<Template>,
    pub pods: Vec<ObservedPod<'a>>,
}

pub struct ObservedPod<'a> {
    pub pod: &'a Pod<'a>,
    pub node: &'a NodeSpec,
    recorded: Option<&'a PodHistory>,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub step: usize,
    pub usage: Usage,
}

pub struct WorkloadHistory {
    /// Of every pod, one pod after another.
    pub readings: Vec<Reading>,
    /// From its first reading to its last.
    pub span: Duration,
    /// In how many steps it ran, and in how many of them it was measured.
    pub running_steps: usize,
    pub measured_steps: usize,
    pub mean_cpu: f32,
    pub last_day_cpu: f32,
    /// Its mean while its pool was at its busiest.
    pub busy_cpu: f32,
    /// The highest mean of a pod that ran long enough to have warmed up.
    pub busiest_replica_cpu: f32,
    pub peak: Usage,
    pub is_memory_growing: bool,
    pub mean_replicas: f64,
    pub max_replicas: u64,
    pub mean_node_cores: f32,
}

impl<'a> Observed<'a> {
    /// `nodes` has the world's nodes at the same indices, with any labels that were filled in. So has
    /// `histories` its pods, if they were recorded.
    pub fn new(
        world: &'a World,
        nodes: &'a [Arc<NodeSpec>],
        histories: &'a [PodHistory],
        steps: Range<usize>,
    ) -> Self {
        let templates = world.pods.iter().map(|pod| &pod.template);
        let mut newest = BTreeMap::new();
        newest.extend(templates.map(|it| (&it.workload, it)));

        let mut workloads = BTreeMap::<&WorkloadKey, WorkloadPods>::new();
        let mut cpu_by_pool = BTreeMap::new();
        for (index, pod) in world.pods.iter().enumerate() {
            // A sampled world has a DaemonSet's pods for nodes that may never exist.
            let is_spare = world.recorded.is_none() && pod.home >= Some(world.initial_nodes);
            let admitting = || nodes.iter().position(|it| pod.template.rules.admits(it));
            let node = pod.home.or_else(admitting);
            let Some(node) = node.filter(|_| !is_spare && pod.life.start < steps.end) else {
                continue;
            };
            let observed = ObservedPod {
                pod,
                node: &nodes[node],
                recorded: histories.get(index),
            };
            let cpu = cpu_by_pool.entry(observed.node.pool_name());
            let cpu = cpu.or_insert_with(|| vec![0.0; steps.end]);
            (observed.readings(&steps)).for_each(|it| cpu[it.step] += it.usage.cpu);
            let key = &pod.template.workload;
            let workload = workloads.entry(key).or_insert(WorkloadPods {
                template: newest[key],
                pods: Vec::new(),
            });
            workload.pods.push(observed);
        }
        Self {
            world,
            steps,
            workloads: workloads.into_values().collect(),
            busy: (cpu_by_pool.into_iter())
                .map(|(pool, cpu)| (pool, busiest(&cpu)))
                .collect(),
        }
    }

    /// Histories are large, so each is dropped as soon as `read` has seen it.
    pub fn map<T: Send>(
        &self,
        read: impl Fn(&WorkloadPods<'a>, &WorkloadHistory) -> T + Sync,
    ) -> Vec<T> {
        let workloads = self.workloads.par_iter();
        workloads.map(|it| read(it, &self.history(it))).collect()
    }

    fn history(&self, workload: &WorkloadPods) -> WorkloadHistory {
        let scenario = &self.world.scenario;
        let (mut all, mut busy, mut node_cores) = (Vec::new(), Vec::new(), 0.0);
        let mut replicas = vec![0; self.steps.end];
        let (mut peak, mut busiest_replica_cpu) = (Usage::default(), 0.0_f32);
        let day = scenario.steps_in(DAY);
        let (mut judged_steps, mut growing_steps) = (0, 0);
        for observed @ ObservedPod {
            pod,
            node,
            recorded,
        } in &workload.pods
        {
            let (first, is_busy) = (all.len(), &self.busy[&node.pool_name()]);
            all.extend(observed.readings(&self.steps));
            let own = &all[first..];
            busy.extend(
                own.iter()
                    .filter(|it| is_busy[it.step])
                    .map(|it| it.usage.cpu),
            );
            overlap(&pod.life, &self.steps).for_each(|step| replicas[step] += 1);
            node_cores += own.len() as f32 * Usage::from(node.allocatable).cpu;
            let brief_peak = recorded.map_or(0.0, |it| it.brief_memory_peak(self.steps.end));
            peak.memory = peak.memory.max(brief_peak);
            // A leak that each rollout resets shows only in the lives of single pods.
            if own.len() >= scenario.steps_in(MIN_LIFE_TO_JUDGE_GROWTH) {
                let memory = Vec::from_iter(own.iter().map(|it| it.usage.memory));
                judged_steps += own.len();
                growing_steps += own.len() * usize::from(is_growing(&memory, day));
                busiest_replica_cpu =
                    busiest_replica_cpu.max(mean(own.iter().map(|it| it.usage.cpu)));
            }
        }
        let mut most_memory = vec![0.0_f32; self.steps.end];
        for Reading { step, usage } in &all {
            most_memory[*step] = most_memory[*step].max(usage.memory);
        }
        let is_measured = |memory: &f32| *memory > 0.0;
        let first = most_memory.iter().position(is_measured).unwrap_or(0);
        let end = most_memory
            .iter()
            .rposition(is_measured)
            .map_or(0, |it| it + 1);
        most_memory.retain(is_measured);
        let last_day = all.iter().filter(|it| it.step + day >= end);
        WorkloadHistory {
            running_steps: replicas.iter().filter(|&&count| count > 0).count(),
            measured_steps: most_memory.len(),
            last_day_cpu: mean(Vec::from_iter(last_day.map(|it| it.usage.cpu)).into_iter()),
            span: scenario.step * (end - first) as u32,
            mean_cpu: mean(all.iter().map(|it| it.usage.cpu)),
            busy_cpu: mean(busy.into_iter()),
            peak: (all.iter()).fold(peak, |peak, it| peak.max(it.usage)),
            is_memory_growing: is_growing(&most_memory, day) || 3 * growing_steps > judged_steps,
            mean_replicas: replicas.iter().sum::<u64>() as f64 / self.steps.len() as f64,
            max_replicas: replicas.into_iter().max().unwrap_or(0),
            mean_node_cores: node_cores / all.len().max(1) as f32,
            busiest_replica_cpu,
            readings: all,
        }
    }
}

pub fn pool_label(node: &NodeSpec) -> &str {
    node.pool_name().unwrap_or("(no pool)")
}

impl WorkloadPods<'_> {
    pub fn is_daemon(&self) -> bool {
        self.pods[0].pod.own_node().is_some()
    }

    /// The pool in which its pods spent the most time.
    pub fn main_pool(&self) -> &str {
        let mut steps = BTreeMap::<_, usize>::new();
        for ObservedPod { pod, node, .. } in &self.pods {
            *steps.entry(pool_label(node)).or_default() += pod.life.len();
        }
        let most = steps.into_iter().max_by_key(|&(_, steps)| steps);
        most.map_or("", |(pool, _)| pool)
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl ObservedPod<'_> {
    pub fn readings(&self, steps: &Range<usize>) -> impl Iterator<Item = Reading> {
        let was_measured = |&step: &usize| self.recorded.is_none_or(|it| it.was_measured_at(step));
        let measured = overlap(&self.pod.life, steps).filter(was_measured);
        measured.map(|step| Reading {
            step,
            usage: self.pod.usage(step),
        })
    }
}

/// Zero if there are no values.
pub fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len().max(1) as f64;
    (values.map(f64::from).sum::<f64>() / count) as f32
}

fn busiest(cpu: &[f32]) -> Vec<bool> {
    let mut sorted = cpu.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let lowest = sorted[(BUSY_SHARE * cpu.len() as f32) as usize];
    cpu.iter().map(|&it| it >= lowest).collect()
}

pub fn is_growing(memory: &[f32], steps_per_day: usize) -> bool {
    ends_at_its_highest(memory) || rises_daily(memory, steps_per_day)
}

/// A daily swing hides a leak from any comparison but that of whole days.
fn rises_daily(memory: &[f32], steps_per_day: usize) -> bool {
    let days = memory.rchunks_exact(steps_per_day.max(1)).take(GROWTH_DAYS);
    let median = |day: &[f32]| {
        *day.to_vec()
            .select_nth_unstable_by(day.len() / 2, f32::total_cmp)
            .1
    };
    let latest_first = Vec::from_iter(days.map(median));
    latest_first.len() > 1
        && latest_first.is_sorted_by(|later, earlier| *later > MIN_DAILY_GROWTH * earlier)
}

/// Its last level must also be above that of its middle.
fn ends_at_its_highest(memory: &[f32]) -> bool {
    if memory.len() < GROWTH_PARTS {
        return false;
    }
    let levels: [f32; GROWTH_PARTS] = std::array::from_fn(|part| {
        let [from, to] = [part, part + 1].map(|at| at * memory.len() / GROWTH_PARTS);
        mean(memory[from..to].iter().copied())
    });
    let [middle, later @ .., last] = &levels[GROWTH_PARTS / 2 - 1..] else {
        return false;
    };
    *last > MIN_GROWTH * middle && later.iter().all(|level| level <= last)
}
