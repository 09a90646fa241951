//! Fits advice to a range of steps: sizes each workload, and shares that out among its containers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::advice::{Scope, Used, WorkloadAdvice, pod_total};
use super::guards::{self, Need, Room};
use super::history::{Observed, WorkloadHistory, WorkloadPods, is_growing, mean};
use super::node_room::NodeRoom;
use super::resource::Resource;
use super::{hpa, sizing};
use crate::cluster::{Name, Resources, Usage, WorkloadKey};
use crate::sim::scenario::DAY;
use crate::store::recording::resources::{
    Container, ContainerKey, ResourceCatalog, Role, WorkloadResources,
};

/// A workload that runs only now and then must have been measured in this many steps too.
const MIN_MEASURED_STEPS: usize = 12;
/// A container whose memory never rose this far above its mean is not the one that grows.
const FLAT_WITHIN: f32 = 1.005;
/// A pod's peak may pass the sum of its containers' by this factor, which the margin still covers.
const MAX_UNEXPLAINED: f32 = 1.1;

pub struct Fitting<'a> {
    observed: &'a Observed<'a>,
    catalog: &'a ResourceCatalog,
    /// The workloads whose pods trimtab may move.
    movable: &'a BTreeSet<WorkloadKey>,
    min_history: Duration,
    /// The containers that were OOM-killed in the observed steps.
    oom_killed: BTreeMap<&'a WorkloadKey, Vec<&'a Name>>,
}

/// What one container was seen to use.
#[derive(Clone, Copy)]
struct ContainerUse {
    mean_cpu: f32,
    /// Its weight in the pod's CPU. The root of the mean square gives a bursty container more than its mean.
    cpu_weight: f32,
    peak: Usage,
    is_growing: bool,
}

impl<'a> Fitting<'a> {
    pub fn new(
        observed: &'a Observed<'a>,
        catalog: &'a ResourceCatalog,
        movable: &'a BTreeSet<WorkloadKey>,
        min_history: Duration,
    ) -> Self {
        let mut oom_killed = BTreeMap::<_, Vec<_>>::new();
        for (key, history) in &catalog.containers {
            if history
                .oom_killed_at
                .is_some_and(|step| step < observed.steps.end)
            {
                oom_killed.entry(&key.workload).or_default().push(&key.name);
            }
        }
        Self {
            observed,
            catalog,
            movable,
            min_history,
            oom_killed,
        }
    }

    /// In the order of the observed workloads.
    pub fn advice(&self) -> Vec<WorkloadAdvice> {
        let mut sized = self.observed.map(|pods, history| self.size(pods, history));
        // Raises share their namespace's quota, and a DaemonSet's shrink every other pod's room. So they are
        // granted one after another, and the DaemonSets' first.
        let mut turns = Vec::from_iter(sized.iter_mut().zip(&self.observed.workloads));
        turns.sort_by_key(|(_, pods)| !pods.is_daemon());
        let (mut room, mut nodes) = (Room::new(self.catalog), NodeRoom::new(self.observed));
        for ((advice, max_replicas), pods) in turns {
            let spec = self.catalog.workloads.get(&advice.workload);
            let spec = spec.filter(|_| advice.scope == Scope::Containers);
            let overhead = spec.map(|it| it.overhead).unwrap_or_default();
            room.limit(advice, *max_replicas, overhead, nodes.for_pod_of(pods));
            guards::keep_burstable(&mut advice.containers);
            if let Some(spec) = spec {
                advice.hpas = hpa::retarget(&spec.hpas, &mut advice.containers);
            }
            room.take(advice, *max_replicas);
            let advised = pod_total(&advice.containers, |it| it.advised) + overhead;
            for resource in Resource::ALL {
                if advice.containers.iter().any(|it| it.changes(resource)) {
                    *resource.of_mut(&mut advice.advised) = resource.of(advised);
                }
            }
            nodes.take(pods, advice.advised - advice.requested);
        }
        sized.into_iter().map(|(advice, _)| advice).collect()
    }

    pub fn has_enough(&self, history: &WorkloadHistory) -> bool {
        history.span >= self.min_history
            && history.measured_steps >= MIN_MEASURED_STEPS.max(history.running_steps / 2)
    }

    /// Also returns its most replicas.
    fn size(&self, pods: &WorkloadPods, history: &WorkloadHistory) -> (WorkloadAdvice, u64) {
        let (workload, requested) = (&pods.template.workload, pods.template.requests);
        let spec = self.catalog.workloads.get(workload);
        let pod_use = self.has_enough(history).then_some(ContainerUse {
            mean_cpu: history.mean_cpu,
            cpu_weight: 1.0,
            peak: history.peak,
            is_growing: history.is_memory_growing,
        });
        let (scope, containers) = match spec.and_then(|it| self.split(it, pod_use)) {
            Some(containers) => (Scope::Containers, containers),
            None => (Scope::WholePod, vec![(whole_pod(spec, requested), pod_use)]),
        };

        let mut cores = sizing::cores(history, self.movable.contains(workload));
        // Its replicas have roles, and one that leads is not made lighter by those that follow.
        if &*workload.kind == "StatefulSet" {
            cores = cores.max(history.busiest_replica_cpu.min(Usage::from(requested).cpu));
        }
        let weights: f32 = containers
            .iter()
            .filter_map(|it| Some(it.1?.cpu_weight))
            .sum();
        let is_guaranteed =
            guards::is_guaranteed(containers.iter().map(|(it, _)| (it.requests, it.limits)));
        let limits = self.catalog.namespaces.get(workload.name.namespace());
        let advise = |(container, used): (Container, Option<ContainerUse>)| {
            let need = used.map(|used| Need {
                requests: sizing::requests(
                    cores * used.cpu_weight / weights.max(f32::MIN_POSITIVE),
                    used.peak.memory,
                ),
                used: Used::of(used.mean_cpu, used.peak),
                is_growing: used.is_growing,
                was_oom_killed: self.was_oom_killed(workload, scope, &container),
                is_guaranteed,
            });
            let mut advice = guards::within_own_bounds(container, need, limits);
            if scope == Scope::WholePod {
                advice.used = Used::of(history.mean_cpu, history.peak);
            }
            advice
        };
        let advice = WorkloadAdvice {
            workload: workload.clone(),
            pool: pods.main_pool().to_owned(),
            mean_replicas: history.mean_replicas,
            requested,
            advised: requested,
            used: Used::of(history.mean_cpu, history.peak),
            scope,
            containers: containers.into_iter().map(advise).collect(),
            hpas: Vec::new(),
        };
        let max_replicas = history
            .max_replicas
            .max(spec.map_or(0, |it| it.max_replicas));
        (advice, max_replicas)
    }

    /// Each container with its use, or `None` if their readings do not account for the pod's.
    fn split(
        &self,
        spec: &WorkloadResources,
        pod: Option<ContainerUse>,
    ) -> Option<Vec<(Container, Option<ContainerUse>)>> {
        let running = || spec.containers.iter().filter(|it| it.role != Role::Init);
        let is_alone = running().count() == 1;
        let with_use = |container: &Container| {
            let used = pod
                .filter(|_| container.role != Role::Init)
                .and_then(|pod| {
                    let own = self.container_use(&spec.workload, container, pod.is_growing);
                    // A container's own readings have the peaks between two steps.
                    let alone = ContainerUse {
                        peak: own.map_or(pod.peak, |own| pod.peak.max(own.peak)),
                        ..pod
                    };
                    if is_alone { Some(alone) } else { own }
                });
            (container.clone(), used)
        };
        let containers = Vec::from_iter(spec.containers.iter().map(with_use));
        let uses = containers.iter().filter(|(it, _)| it.role != Role::Init);
        let peaks: Option<f32> = uses.map(|(_, used)| Some(used.as_ref()?.peak.memory)).sum();
        let explains =
            |pod: ContainerUse| peaks.is_some_and(|it| MAX_UNEXPLAINED * it >= pod.peak.memory);
        (pod.is_none_or(explains) && !containers.is_empty()).then_some(containers)
    }

    fn container_use(
        &self,
        workload: &WorkloadKey,
        container: &Container,
        is_pod_growing: bool,
    ) -> Option<ContainerUse> {
        let (steps, scenario) = (&self.observed.steps, &self.observed.world.scenario);
        let key = ContainerKey {
            workload: workload.clone(),
            name: container.name.clone(),
        };
        let all = &self.catalog.containers.get(&key)?.readings;
        let readings = &all[..all.partition_point(|it| (it.0 as usize) < steps.end)];
        let span = scenario.step * (readings.last()?.0 + 1 - readings[0].0);
        if span < self.min_history || readings.len() < MIN_MEASURED_STEPS {
            return None;
        }
        let usage = || readings.iter().map(|it| it.1);
        let peak = usage().fold(Usage::default(), Usage::max);
        let memory = Vec::from_iter(usage().map(|it| it.memory));
        let is_flat = peak.memory <= FLAT_WITHIN * mean(memory.iter().copied());
        Some(ContainerUse {
            mean_cpu: mean(usage().map(|it| it.cpu)),
            cpu_weight: mean(usage().map(|it| it.cpu * it.cpu)).sqrt(),
            peak,
            is_growing: is_growing(&memory, scenario.steps_in(DAY)) || (is_pod_growing && !is_flat),
        })
    }

    fn was_oom_killed(&self, workload: &WorkloadKey, scope: Scope, container: &Container) -> bool {
        let killed = self.oom_killed.get(workload);
        killed.is_some_and(|names| scope == Scope::WholePod || names.contains(&&container.name))
    }
}

impl Used {
    fn of(mean_cpu: f32, peak: Usage) -> Self {
        let millicores = |cores: f32| (1000.0 * cores).round() as u64;
        Self {
            mean_millicores: millicores(mean_cpu),
            peak: Resources {
                millicores: millicores(peak.cpu),
                bytes: peak.memory as u64,
            },
        }
    }
}

/// One container that stands for a pod. It has a limit only if each of the pod's has one.
fn whole_pod(spec: Option<&WorkloadResources>, requests: Resources) -> Container {
    let containers = spec.iter().flat_map(|it| &it.containers);
    let running = Vec::from_iter(containers.filter(|it| it.role != Role::Init));
    let limit = |part: fn(Resources) -> u64| {
        let mut limits = running.iter().map(|it| part(it.limits));
        let sum = limits.try_fold(0, |sum: u64, it| (it > 0).then(|| sum.saturating_add(it)));
        sum.unwrap_or(0)
    };
    Container {
        name: "".into(),
        role: Role::App,
        injected: false,
        requests,
        limits: Resources {
            millicores: limit(|it| it.millicores),
            bytes: limit(|it| it.bytes),
        },
        cpu_managed_by: running.iter().find_map(|it| it.cpu_managed_by.clone()),
        memory_managed_by: running.iter().find_map(|it| it.memory_managed_by.clone()),
    }
}
