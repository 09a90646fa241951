//! Scenarios, and the world that one seed draws from them: nodes, pods and restarts.
//!
//! A world is fixed before any policy runs, so every policy meets the same one.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::STEPS_PER_DAY;
use super::generator::lognormal;
use crate::cluster::{Resources, Usage};
use crate::store::trace::Trace;

/// Bounds time and memory when a trace's workloads are tiny beside the nodes.
const MAX_PODS_PER_NODE: usize = 1000;
const MEMORY_USE: f32 = 0.6;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub nodes: usize,
    /// Each node draws one of these.
    pub node_cores: Vec<f32>,
    /// Pods are drawn until their mean use is this share of the cluster's CPU.
    pub cpu_use: f32,
    /// No pod uses more cores than this.
    pub max_pod_cores: f32,
    /// The share of the cluster that requests fill.
    pub requested: f32,
    /// The sigma of the lognormal factor between a pod's mean use and its request.
    pub request_error: f32,
    pub history_steps: usize,
    pub scored_steps: usize,
    pub mean_steps_between_restarts: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ScenarioError {
    #[error(
        "no workload has the {days} days of use that the scenario replays; the longest has {longest:.2}"
    )]
    ShortTrace { days: f32, longest: f32 },
    #[error(
        "the workloads use too little CPU to load the cluster with {MAX_PODS_PER_NODE} pods a node"
    )]
    IdleTrace,
    #[error("one workload alone uses more CPU than the whole cluster has; is cpu in cores?")]
    OversizedWorkload,
}

pub struct World<'a> {
    pub seed: u64,
    /// Each node's capacity.
    pub nodes: Vec<Usage>,
    pub pods: Vec<Pod<'a>>,
    pub history_steps: usize,
    /// For each step, the pods that restart as it begins. None do during the history.
    pub restarts: Vec<Vec<usize>>,
}

pub struct Pod<'a> {
    pub request: Resources,
    replayed: &'a [Usage],
    factor: f32,
    limit: Usage,
}

impl Pod<'_> {
    pub fn usage(&self, step: usize) -> Usage {
        let recorded = self.replayed[step];
        Usage {
            cpu: recorded.cpu * self.factor,
            memory: recorded.memory * self.factor,
        }
        .min(self.limit)
    }

    fn mean(&self, part: fn(Usage) -> f32) -> f32 {
        let steps = self.replayed.len();
        (0..steps).map(|step| part(self.usage(step))).sum::<f32>() / steps as f32
    }
}

impl Scenario {
    pub fn bursty() -> Self {
        Self {
            nodes: 40,
            node_cores: vec![16.0, 32.0, 32.0, 64.0],
            cpu_use: 0.55,
            max_pod_cores: f32::INFINITY,
            requested: 0.75,
            request_error: 0.7,
            history_steps: STEPS_PER_DAY,
            scored_steps: 2 * STEPS_PER_DAY,
            mean_steps_between_restarts: 2 * STEPS_PER_DAY,
        }
    }

    pub fn steps(&self) -> usize {
        self.history_steps + self.scored_steps
    }

    pub fn draw<'a>(&self, trace: &'a Trace, seed: u64) -> Result<World<'a>, ScenarioError> {
        let rng = &mut Pcg64::seed_from_u64(seed);
        let cores: Vec<f32> = (0..self.nodes)
            .filter_map(|_| self.node_cores.choose(rng).copied())
            .collect();
        let total_cores: f32 = cores.iter().sum();
        let fewest_cores = cores.iter().copied().fold(f32::INFINITY, f32::min);

        let mut pods = self.draw_pods(trace, total_cores, rng)?;
        let bytes_per_core = size_memory(&mut pods, total_cores, fewest_cores);
        let mut requests = |part: fn(Usage) -> f32, per_core: f32| {
            let wishes: Vec<_> = pods
                .iter()
                .map(|pod| pod.mean(part) * lognormal(rng, self.request_error))
                .collect();
            scale_to_fill(
                &wishes,
                self.requested * total_cores * per_core,
                fewest_cores * per_core / 2.0,
            )
        };
        let cpu = requests(|usage| usage.cpu, 1.0);
        let memory = requests(|usage| usage.memory, bytes_per_core);
        for (pod, (cpu, memory)) in pods.iter_mut().zip(cpu.into_iter().zip(memory)) {
            pod.request = resources(Usage { cpu, memory });
        }

        let chance = 1.0 / self.mean_steps_between_restarts as f64;
        let mut restarts = vec![Vec::new(); self.history_steps];
        restarts.resize_with(self.steps(), || {
            (0..pods.len())
                .filter(|_| rng.random_bool(chance))
                .collect()
        });
        let node = |&cpu: &f32| Usage {
            cpu,
            memory: cpu * bytes_per_core,
        };
        Ok(World {
            seed,
            nodes: cores.iter().map(node).collect(),
            pods,
            history_steps: self.history_steps,
            restarts,
        })
    }

    fn draw_pods<'a>(
        &self,
        trace: &'a Trace,
        total_cores: f32,
        rng: &mut Pcg64,
    ) -> Result<Vec<Pod<'a>>, ScenarioError> {
        let steps = self.steps();
        let all = trace.series.iter().map(|series| &series.usage[..]);
        let long_enough: Vec<_> = all.clone().filter(|usage| usage.len() >= steps).collect();
        let mut pods = Vec::new();
        let mut used = 0.0;
        while used < self.cpu_use * total_cores {
            let series = long_enough
                .choose(rng)
                .ok_or_else(|| ScenarioError::ShortTrace {
                    days: steps as f32 / STEPS_PER_DAY as f32,
                    longest: all.clone().map(<[_]>::len).max().unwrap_or(0) as f32
                        / STEPS_PER_DAY as f32,
                })?;
            if pods.len() == MAX_PODS_PER_NODE * self.nodes {
                return Err(ScenarioError::IdleTrace);
            }
            let offset =
                rng.random_range(0..=(series.len() - steps) / STEPS_PER_DAY) * STEPS_PER_DAY;
            let pod = Pod {
                request: Resources::default(),
                replayed: &series[offset..offset + steps],
                factor: rng.random_range(0.5..1.5),
                limit: Usage {
                    cpu: self.max_pod_cores,
                    memory: f32::INFINITY,
                },
            };
            let mean = pod.mean(|usage| usage.cpu);
            if mean > total_cores {
                return Err(ScenarioError::OversizedWorkload);
            }
            used += mean;
            pods.push(pod);
        }
        Ok(pods)
    }
}

pub fn resources(usage: Usage) -> Resources {
    Resources {
        millicores: (usage.cpu * 1000.0).round() as u64,
        bytes: usage.memory.round() as u64,
    }
}

/// Caps the pods' memory at half the smallest node's, and returns the bytes a core at which
/// the capped use is `MEMORY_USE`. Each depends on the other, so this iterates.
fn size_memory(pods: &mut [Pod], total_cores: f32, fewest_cores: f32) -> f32 {
    let mut bytes_per_core = f32::INFINITY;
    for _ in 0..20 {
        let used: f32 = pods.iter().map(|pod| pod.mean(|usage| usage.memory)).sum();
        // A trace without memory figures still needs nodes that have some.
        let needed = (used / MEMORY_USE / total_cores).max(1.0);
        if needed > 0.999 * bytes_per_core {
            break;
        }
        bytes_per_core = needed;
        for pod in pods.iter_mut() {
            pod.limit.memory = fewest_cores * bytes_per_core / 2.0;
        }
    }
    bytes_per_core
}

/// Scales `wishes` by the one factor at which they sum to `total` once each is capped.
fn scale_to_fill(wishes: &[f32], total: f32, cap: f32) -> Vec<f32> {
    let scaled = |factor: f32| wishes.iter().map(move |wish| (wish * factor).min(cap));
    let (mut low, mut high) = (1e-6_f32, 1e6_f32);
    for _ in 0..32 {
        let middle = (low * high).sqrt();
        if scaled(middle).sum::<f32>() < total {
            low = middle;
        } else {
            high = middle;
        }
    }
    scaled(low).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::generator::Generator;

    #[test]
    fn bursty_has_the_stated_load_requests_and_restarts() {
        let mut trace = Generator::default().trace(0);
        // One workload large enough to meet the caps.
        for usage in &mut trace.series[0].usage {
            *usage = Usage {
                cpu: 9.0,
                memory: 1e11,
            };
        }
        let world = Scenario::bursty().draw(&trace, 3).unwrap();
        let cpu: fn(Usage) -> f32 = |usage| usage.cpu;
        for (part, mean_use) in [(cpu, 0.55), (|usage| usage.memory, 0.6)] {
            let nodes = world.nodes.iter().copied().map(part);
            let capacity: f32 = nodes.clone().sum();
            let used: f32 = world.pods.iter().map(|pod| pod.mean(part)).sum();
            let requests = world.pods.iter().map(|pod| part(pod.request.into()));
            assert!(
                (used / capacity - mean_use).abs() < 0.01,
                "{}",
                used / capacity
            );
            assert!((requests.clone().sum::<f32>() / capacity - 0.75).abs() < 0.001);
            let largest = requests.fold(0.0, f32::max) / nodes.fold(f32::MAX, f32::min);
            assert!((largest - 0.5).abs() < 1e-6);
        }
        let restarts: usize = world.restarts.iter().map(Vec::len).sum();
        assert!((restarts as f32 / world.pods.len() as f32 - 1.0).abs() < 0.1);
        assert_eq!((world.nodes.len(), world.restarts.len()), (40, 864));
    }

    #[test]
    fn a_trace_that_cannot_fill_the_scenario_is_refused() {
        let refusal = |steps, cpu| {
            let generator = Generator {
                workloads: 1,
                steps,
                ..Generator::default()
            };
            let mut trace = generator.trace(0);
            trace.series[0].usage.fill(Usage { cpu, memory: 1.0 });
            Scenario::bursty().draw(&trace, 0).err().unwrap()
        };
        assert!(matches!(
            refusal(863, 1.0),
            ScenarioError::ShortTrace { .. }
        ));
        assert!(matches!(refusal(864, 0.0), ScenarioError::IdleTrace));
        assert!(matches!(
            refusal(864, 9000.0),
            ScenarioError::OversizedWorkload
        ));
    }
}
