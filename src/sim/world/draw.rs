//! Samples a seed's world from a scenario and a trace. Reordering the random draws changes every
//! result.

use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::{Config, Load, Pod, World, fleet, node_name, resources};
use crate::cluster::{
    Catalog, Name, NodeSpec, ObjectName, RolloutStatus, Template, Tier, Usage, WorkloadKey,
};
use crate::sim::generator::lognormal;
use crate::sim::network::Network;
use crate::sim::scenario::{Base, DAY, Scenario};
use crate::store::trace::{Series, Trace};

/// Bounds time and memory when a trace's workloads are tiny beside the nodes.
const MAX_PODS_PER_NODE: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum DrawError {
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

impl Scenario {
    pub fn draw<'a>(&self, trace: &'a Trace, seed: u64) -> Result<World<'a>, DrawError> {
        if self.base == Base::Fleet {
            return fleet::draw(self, trace, seed);
        }
        let rng = &mut Pcg64::seed_from_u64(seed);
        let cores: Vec<f32> = (0..self.nodes)
            .filter_map(|_| self.node_cores.choose(rng).copied())
            .collect();
        let spread = self.speed_spread;
        let mut speed = || {
            if spread > 0.0 {
                1.0 + rng.random_range(-spread..spread)
            } else {
                1.0
            }
        };
        let speeds: Vec<f32> = cores.iter().map(|_| speed()).collect();
        let total_cores: f32 = cores.iter().sum();
        let min_cores = cores.iter().copied().fold(f32::INFINITY, f32::min);
        let capacity = cores
            .iter()
            .zip(&speeds)
            .map(|(cores, speed)| cores * speed)
            .sum();

        let mut pods = self.draw_loads(trace, capacity, rng)?;
        let bytes_per_core = size_memory(&mut pods, total_cores, min_cores, self.memory_use);
        let mut requests = |part: fn(Usage) -> f32, per_core: f32| {
            let weights: Vec<_> = pods
                .iter()
                .map(|pod| pod.mean(part) * lognormal(rng, self.request_error))
                .collect();
            scale_to_fill(
                &weights,
                self.requested * total_cores * per_core,
                min_cores * per_core / 2.0,
            )
        };
        let cpu = requests(|usage| usage.cpu, 1.0);
        let memory = requests(|usage| usage.memory, bytes_per_core);
        let chance = self.step.div_duration_f64(self.restart_every).min(1.0);
        let mut restarts = vec![Vec::new(); self.history_steps()];
        restarts.resize_with(self.steps(), || {
            (0..pods.len())
                .filter(|_| rng.random_bool(chance))
                .collect()
        });
        let (mut catalog, kind) = (Catalog::default(), Name::from("Deployment"));
        // Each pod is a settled Deployment of one replica.
        let pod = |(index, load)| {
            let name = ObjectName::new("default", &format!("pod-{index}"));
            let workload = WorkloadKey {
                kind: kind.clone(),
                name: name.clone(),
            };
            catalog.rollouts.insert(workload.clone(), settled());
            let (cpu, memory) = (cpu[index], memory[index]);
            let mut template = Template::new(workload, resources(Usage { cpu, memory }));
            if self.tiers {
                template.mobility.tier =
                    [Tier::Normal, Tier::High, Tier::Critical][rng.random_range(0..3)];
            }
            Pod {
                name,
                template: Arc::new(template),
                home: None,
                life: 0..self.steps(),
                load,
            }
        };
        let pods = pods.into_iter().enumerate().map(pod).collect();
        let node = |(index, (&cpu, speed))| {
            let memory = cpu * bytes_per_core;
            Arc::new(NodeSpec {
                speed,
                ..NodeSpec::new(node_name(index), resources(Usage { cpu, memory }))
            })
        };
        Ok(World {
            scenario: self.clone(),
            seed,
            nodes: cores.iter().zip(speeds).enumerate().map(node).collect(),
            initial_nodes: cores.len(),
            pods,
            catalog,
            config: self.config(),
            network: Network::default(),
            restarts,
            recorded: None,
        })
    }

    /// As shipped, but for what the scenario says.
    pub(super) fn config(&self) -> Config {
        let mut config = Config::default();
        let Config {
            rules, placement, ..
        } = &mut config;
        rules.allow.surge = self.lone_pods_move();
        rules.limits.per_hour = self.moves_per_hour.unwrap_or(rules.limits.per_hour);
        placement.objective = self.objective;
        placement.shortlist = self.shortlist.unwrap_or(placement.shortlist);
        config
    }

    fn draw_loads<'a>(
        &self,
        trace: &'a Trace,
        capacity: f32,
        rng: &mut Pcg64,
    ) -> Result<Vec<Load<'a>>, DrawError> {
        let shapes = Shapes::of(self, trace)?;
        let (mut loads, mut used) = (Vec::new(), 0.0);
        while used < self.cpu_use * capacity {
            if loads.len() == MAX_PODS_PER_NODE * self.nodes {
                return Err(DrawError::IdleTrace);
            }
            let mut load = shapes.draw(rng);
            load.factor = rng.random_range(0.5..1.5);
            load.limit.cpu = self.max_pod_cores.unwrap_or(f32::INFINITY);
            let mean = load.mean(|usage| usage.cpu);
            if mean > capacity {
                return Err(DrawError::OversizedWorkload);
            }
            used += mean;
            loads.push(load);
        }
        Ok(loads)
    }
}

/// The series of a trace that are long enough for a scenario. There is at least one.
pub(super) struct Shapes<'a> {
    series: Vec<&'a Series>,
    steps: usize,
    day: usize,
}

impl<'a> Shapes<'a> {
    pub fn of(scenario: &Scenario, trace: &'a Trace) -> Result<Self, DrawError> {
        let (steps, day) = (scenario.steps(), scenario.steps_in(DAY));
        let all = || trace.series.iter();
        let series: Vec<_> = all().filter(|series| series.usage.len() >= steps).collect();
        if series.is_empty() {
            let longest = all().map(|series| series.usage.len()).max().unwrap_or(0);
            return Err(DrawError::ShortTrace {
                days: steps as f32 / day as f32,
                longest: longest as f32 / day as f32,
            });
        }
        Ok(Self { series, steps, day })
    }

    /// A random series, from a random whole-day offset.
    pub fn draw(&self, rng: &mut Pcg64) -> Load<'a> {
        let series = self.series.choose(rng).unwrap_or(&self.series[0]);
        let offset = rng.random_range(0..=(series.usage.len() - self.steps) / self.day) * self.day;
        Load::of(&series.workload, &series.usage, offset..offset + self.steps)
    }
}

pub(super) fn settled() -> RolloutStatus {
    RolloutStatus {
        settled: true,
        may_overlap: true,
        ..RolloutStatus::default()
    }
}

/// Caps the pods' memory at half the smallest node's, and returns the bytes a core at which
/// the capped use is `share`. Each depends on the other, so this iterates.
fn size_memory(pods: &mut [Load], total_cores: f32, min_cores: f32, share: f32) -> f32 {
    let mut bytes_per_core = f32::INFINITY;
    for _ in 0..20 {
        let used: f32 = pods.iter().map(|pod| pod.mean(|usage| usage.memory)).sum();
        // A trace without memory data still needs nodes that have some memory.
        let needed = (used / share / total_cores).max(1.0);
        if needed > 0.999 * bytes_per_core {
            break;
        }
        bytes_per_core = needed;
        for pod in pods.iter_mut() {
            pod.limit.memory = min_cores * bytes_per_core / 2.0;
        }
    }
    bytes_per_core
}

/// Scales `weights` by one factor, so that they sum to `total` after each is capped.
fn scale_to_fill(weights: &[f32], total: f32, cap: f32) -> Vec<f32> {
    let scaled = |factor: f32| weights.iter().map(move |weight| (weight * factor).min(cap));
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
            let nodes = world.nodes.iter().map(|node| part(node.allocatable.into()));
            let capacity: f32 = nodes.clone().sum();
            let used: f32 = world.pods.iter().map(|pod| pod.load.mean(part)).sum();
            let requests = world.pods.iter().map(|pod| part(pod.requests().into()));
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
        assert!(matches!(refusal(863, 1.0), DrawError::ShortTrace { .. }));
        assert!(matches!(refusal(864, 0.0), DrawError::IdleTrace));
        assert!(matches!(refusal(864, 9000.0), DrawError::OversizedWorkload));
    }
}
