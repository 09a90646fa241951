//! Replays a world with a node autoscaler under each set of requests, and measures what comes of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::history::pool_label;
use crate::cluster::{Resources, Template, Usage, WorkloadKey};
use crate::sim::metrics::HOT_ABOVE;
use crate::sim::policy::{DefaultScheduler, Measurement, Policy};
use crate::sim::runner::{PolicyRunner, RunError};
use crate::sim::simulation::{Cause, Simulation};
use crate::sim::world::World;
use crate::store::prices::Prices;

/// One pod's new requests, for each workload whose requests change.
pub type Requests = BTreeMap<WorkloadKey, Resources>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Case {
    Stock,
    Advised,
    /// The risk while trimtab is down or in dry run.
    AdvisedWithoutTrimtab,
    Vpa,
    /// The present requests with the advice's rollouts. A fresh placement alone can cool a node for a while.
    StockRolledOut,
}

impl Case {
    pub const ALL: [Self; 5] = [
        Self::Stock,
        Self::Advised,
        Self::AdvisedWithoutTrimtab,
        Self::Vpa,
        Self::StockRolledOut,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Stock => "as it is",
            Self::Advised => "advised, with trimtab",
            Self::AdvisedWithoutTrimtab => "advised, without trimtab",
            Self::Vpa => "the VPA's rule",
            Self::StockRolledOut => "as it is, after a rollout",
        }
    }
}

/// Sums over the replayed time.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Outcome {
    pub node_hours: f64,
    pub core_hours: f64,
    pub hot_node_hours: f64,
    pub moves: f64,
    /// Pods that the node autoscaler evicted.
    pub drained_pods: f64,
    pub unfit_pods: f64,
    /// Pods that held more memory than they requested, and the share of all readings in which one did.
    pub pods_over_memory: f64,
    pub over_memory_share: f64,
    /// Of the nodes that have a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

pub struct Replay {
    pub outcome: Outcome,
    pub nodes_by_step: Vec<usize>,
    /// What each pool's nodes cost, or without prices their core-hours.
    pub spend_by_pool: BTreeMap<String, f64>,
    /// The steps in which each node was hot, counted from the start of the replay.
    pub hot_steps: BTreeMap<usize, Vec<usize>>,
    /// Each hot node-hour counts against the pod there that was furthest above its CPU request.
    pub hot_hours_by_workload: BTreeMap<WorkloadKey, f64>,
    /// The nodes that ran and have no price.
    pub unpriced: BTreeSet<usize>,
}

/// Rolls out the workloads of `changed` as the replay begins, in an order that the seed draws.
pub fn rolled_out<'a>(world: &World<'a>, changed: &Requests, seed: u64) -> World<'a> {
    let takeover = world.scenario.history_steps();
    let mut rollouts = BTreeMap::<_, Vec<_>>::new();
    for (index, pod) in world.pods.iter().enumerate() {
        let workload = &pod.template.workload;
        let rolls =
            !matches!(&*workload.kind, "Pod" | "Job" | "CronJob") && pod.own_node().is_none();
        if rolls && pod.life.start < takeover && changed.contains_key(workload) {
            rollouts.entry(workload).or_default().push(index);
        }
    }
    let mut rollouts = Vec::from_iter(rollouts.into_values());
    rollouts.shuffle(&mut Pcg64::seed_from_u64(seed));

    let mut world = World {
        seed,
        ..world.clone()
    };
    world.restarts.resize(world.scenario.steps(), Vec::new());
    world.restarts[takeover].extend(rollouts.concat());
    world
}

pub fn set_requests(world: &mut World, changed: &Requests) {
    // Replicas that shared a template go on sharing one.
    let mut templates = FxHashMap::<*const Template, Arc<Template>>::default();
    for pod in &mut world.pods {
        if let Some(&requests) = changed.get(&pod.template.workload) {
            let resized = templates.entry(Arc::as_ptr(&pod.template));
            let resized = resized.or_insert_with(|| {
                Arc::new(Template {
                    requests,
                    ..Template::clone(&pod.template)
                })
            });
            pod.template = resized.clone();
        }
    }
}

pub fn replay(world: &World, case: Case, prices: Option<&Prices>) -> Result<Replay> {
    if case != Case::Advised {
        return Ok(run(world, &mut DefaultScheduler, prices));
    }
    let mut controller = PolicyRunner::default().trimtab(world)?;
    let replay = run(world, &mut controller, prices);
    let fallbacks = controller.fallbacks();
    ensure!(fallbacks == 0, RunError::ModelFailed(fallbacks));
    Ok(replay)
}

fn run(world: &World, policy: &mut dyn Policy, prices: Option<&Prices>) -> Replay {
    let mut tally = Tally::new(world);
    let mut simulation = Simulation::new(world, policy);
    for step in 0..world.scenario.steps() {
        simulation.act(policy, true);
        let measurement = simulation.measure(policy);
        if let Some(measurement) = measurement.filter(|_| step >= world.scenario.history_steps()) {
            tally.add(&simulation, &measurement);
        }
    }
    let run = simulation.finish();
    let hours = tally.hours_per_step;
    let ran = || (tally.steps_by_node.iter().enumerate()).filter(|(_, steps)| **steps > 0);
    let sum = |hourly: &dyn Fn(usize) -> f64| -> f64 {
        ran()
            .map(|(node, &steps)| hourly(node) * hours * steps as f64)
            .sum()
    };
    let price = |node: usize| prices?.hourly(&world.nodes[node]);
    let cores = |node: usize| f64::from(Usage::from(world.nodes[node].allocatable).cpu);
    let mut spend_by_pool = BTreeMap::new();
    for (node, &steps) in ran() {
        let hourly = prices.map_or(cores(node), |_| price(node).unwrap_or(0.0));
        let pool = spend_by_pool.entry(pool_label(&world.nodes[node]).to_owned());
        *pool.or_default() += hourly * hours * steps as f64;
    }
    let drains = (run.placements.iter())
        .filter(|it| it.cause == Cause::Drain && it.step >= world.scenario.history_steps());
    Replay {
        outcome: Outcome {
            node_hours: run.metrics.node_hours,
            core_hours: sum(&cores),
            hot_node_hours: run.metrics.hot_node_hours,
            moves: run.metrics.moves,
            drained_pods: drains.count() as f64,
            unfit_pods: run.metrics.unfit_pods,
            pods_over_memory: tally.pods_over_memory.len() as f64,
            over_memory_share: tally.readings_over_memory as f64 / tally.readings.max(1) as f64,
            cost: prices.map(|_| sum(&|node| price(node).unwrap_or(0.0))),
        },
        unpriced: ran()
            .map(|it| it.0)
            .filter(|&it| price(it).is_none())
            .collect(),
        spend_by_pool,
        nodes_by_step: tally.nodes_by_step,
        hot_steps: tally.hot_steps,
        hot_hours_by_workload: tally.hot_hours_by_workload,
    }
}

struct Tally<'a> {
    world: &'a World<'a>,
    hours_per_step: f64,
    steps_by_node: Vec<usize>,
    nodes_by_step: Vec<usize>,
    hot_steps: BTreeMap<usize, Vec<usize>>,
    hot_hours_by_workload: BTreeMap<WorkloadKey, f64>,
    pods_over_memory: BTreeSet<usize>,
    readings: usize,
    readings_over_memory: usize,
}

impl<'a> Tally<'a> {
    fn new(world: &'a World) -> Self {
        Self {
            world,
            hours_per_step: world.scenario.step.as_secs_f64() / 3600.0,
            steps_by_node: vec![0; world.nodes.len()],
            nodes_by_step: Vec::new(),
            hot_steps: BTreeMap::new(),
            hot_hours_by_workload: BTreeMap::new(),
            pods_over_memory: BTreeSet::new(),
            readings: 0,
            readings_over_memory: 0,
        }
    }

    fn add(&mut self, simulation: &Simulation, used: &Measurement) {
        let (scheduler, pods) = (simulation.scheduler(), &self.world.pods);
        let mut culprits = FxHashMap::<usize, Option<(f32, usize)>>::default();
        for node in scheduler.present_nodes() {
            self.steps_by_node[node] += 1;
            if used.nodes[node].cpu / scheduler.node(node).capacity().cpu > HOT_ABOVE {
                let steps = self.hot_steps.entry(node).or_default();
                steps.push(self.nodes_by_step.len());
                culprits.insert(node, None);
            }
        }
        self.nodes_by_step.push(scheduler.present_nodes().count());

        for pod in simulation.running_pods() {
            let (usage, requested) = (used.pods[pod], Usage::from(pods[pod].requests()));
            self.readings += 1;
            if usage.memory > requested.memory {
                self.readings_over_memory += 1;
                self.pods_over_memory.insert(pod);
            }
            let excess = usage.cpu - requested.cpu;
            if let Some(culprit) = culprits.get_mut(&simulation.pod_nodes()[pod])
                && culprit.is_none_or(|(most, _)| excess > most)
            {
                *culprit = Some((excess, pod));
            }
        }
        for (_, pod) in culprits.into_values().flatten() {
            let workload = pods[pod].template.workload.clone();
            *self.hot_hours_by_workload.entry(workload).or_default() += self.hours_per_step;
        }
    }
}

impl Outcome {
    /// Reduces each figure over several seeds, for instance to its mean.
    pub fn reduce(all: &[Self], reduce: fn(&[f64]) -> f64) -> Self {
        let over = |figure: fn(&Self) -> f64| reduce(&Vec::from_iter(all.iter().map(figure)));
        let costs: Option<Vec<_>> = all.iter().map(|it| it.cost).collect();
        Self {
            node_hours: over(|it| it.node_hours),
            core_hours: over(|it| it.core_hours),
            hot_node_hours: over(|it| it.hot_node_hours),
            moves: over(|it| it.moves),
            drained_pods: over(|it| it.drained_pods),
            unfit_pods: over(|it| it.unfit_pods),
            pods_over_memory: over(|it| it.pods_over_memory),
            over_memory_share: over(|it| it.over_memory_share),
            cost: costs.map(|costs| reduce(&costs)),
        }
    }
}

/// The workloads that trimtab could move, judged by their pods as the world begins.
pub fn movable_workloads(world: &World) -> BTreeSet<WorkloadKey> {
    let simulation = Simulation::new(world, &mut DefaultScheduler);
    let (cluster, mut gate) = (simulation.scheduler().cluster(), world.gate());
    gate.now = world.time_of(0);
    let movable = gate
        .mobility(cluster)
        .filter(|(_, verdict)| verdict.is_ok());
    let workloads = movable.map(|(id, _)| &cluster.pod(id).spec().template.workload);
    workloads.cloned().collect()
}
