//! Replays a whole recording with its recorded placements and under each policy, and compares the
//! runs.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::Recording;
use super::removable::{RemovableNodes, find_removable_nodes};
use crate::decide::rebalance::coverage::Coverage;
use crate::sim::log::Log;
use crate::sim::metrics::{self, HOT_ABOVE, RunMetrics};
use crate::sim::runner::{PolicyName, PolicyRunner};
use crate::sim::simulation::{Run, SNAPSHOTS, Simulation};
use crate::store::recording::{PodHistory, Unknown, to_jiff};

#[derive(Serialize)]
pub struct ReplayReport {
    pub recording: String,
    pub from: jiff::Timestamp,
    pub to: jiff::Timestamp,
    pub step_seconds: u64,
    /// The recorded duration, excluding gaps.
    pub hours: f64,
    pub nodes: usize,
    pub pods: usize,
    pub seeds: u64,
    /// `None` if no policy but `default` was replayed.
    pub gain: Option<Gain>,
    pub fidelity: Fidelity,
    pub mobility: Mobility,
    pub coverage: Coverage,
    pub removable_nodes: RemovableNodes,
    pub unknown: MissingData,
    /// The recorded placements come first.
    pub results: Vec<ReplayResult>,
    pub warnings: Vec<String>,
}

/// trimtab, or else the first policy that was named, against the simulated stock scheduler on the same seeds.
#[derive(Serialize)]
pub struct Gain {
    pub policy: PolicyName,
    pub stock_hot_node_hours: f64,
    pub hot_node_hours_avoided: f64,
    /// Half the width of the paired difference's 95% interval. `None` for one seed.
    pub margin: Option<f64>,
    pub moves: f64,
}

/// How closely a replay of the recorded placements matches the nodes' own metrics. Errors are in
/// CPU utilization.
#[derive(Serialize)]
pub struct Fidelity {
    pub mean_error: f64,
    pub p95_error: f64,
    pub recorded_hot_node_hours: f64,
    pub replayed_hot_node_hours: f64,
    /// The share of node CPU usage that pods account for. The rest cannot be moved.
    pub explained_by_pods: f64,
}

/// How many nodes and pods have data missing from the recording.
#[derive(Serialize)]
pub struct MissingData {
    pub node_constraints: usize,
    pub pod_constraints: usize,
    pub pod_requests: usize,
    pub pod_use: usize,
}

/// How many of the pods at the end of the recording can move, and why the others cannot.
#[derive(Serialize)]
pub struct Mobility {
    pub movable: usize,
    pub unmovable: BTreeMap<String, usize>,
}

/// One policy's means over the seeds.
#[derive(Serialize)]
pub struct ReplayResult {
    pub policy: PolicyName,
    /// Against the recorded placements.
    pub hot_node_hours_avoided: f64,
    #[serde(flatten)]
    pub metrics: RunMetrics,
    /// The half-width of each metric's 95% confidence interval.
    pub margin: Option<RunMetrics>,
    pub hot_node_hours_by_seed: Vec<f64>,
    /// Node utilization over time in the first seed's run, for the heat map.
    #[serde(skip)]
    pub snapshots: Vec<Vec<f32>>,
}

pub struct ReplayInputs<'a> {
    pub name: String,
    pub policies: Vec<PolicyName>,
    pub seeds: u64,
    pub runner: PolicyRunner<'a>,
    pub log_to: Option<&'a Log>,
}

/// `done` is called after each run.
pub fn evaluate(
    recording: &Recording,
    inputs: ReplayInputs,
    done: impl Fn() + Sync,
) -> Result<ReplayReport> {
    let (timeline, whole) = (&recording.timeline, 0..recording.steps());
    let hours_per_step = timeline.step.as_secs_f64() / 3600.0;
    let run_policy = |policy, seed| {
        let world = recording.world(0, whole.clone(), seed);
        let run = inputs.runner.run(policy, &world, None)?;
        if let (Some(log), 0) = (inputs.log_to, seed) {
            log.replayed(policy, &world, timeline, &run);
        }
        anyhow::Ok(run)
    };
    let real = run_policy(PolicyName::Recorded, 0)?;
    let recorded_hours = real.metrics.hot_node_hours;
    let under = |&policy: &PolicyName| {
        let run_seed = |seed| {
            let run = run_policy(policy, seed)?;
            done();
            Ok(summary(&run, seed))
        };
        let runs: Result<_> = (0..inputs.seeds).into_par_iter().map(run_seed).collect();
        Ok(ReplayResult::of(policy, runs?, recorded_hours))
    };
    let named = inputs.policies.par_iter();
    let named = named.filter(|&&it| it != PolicyName::Recorded);
    let mut results: Vec<_> = named.map(under).collect::<Result<_>>()?;
    let named = |policy| results.iter().find(|it| it.policy == policy);
    let other = || results.iter().find(|it| it.policy != PolicyName::Default);
    let gain = match (
        named(PolicyName::Trimtab).or_else(other),
        named(PolicyName::Default),
    ) {
        (Some(own), Some(stock)) => Some(Gain::of(own, stock)),
        (Some(own), None) => Some(Gain::of(own, &under(&PolicyName::Default)?)),
        (None, _) => None,
    };
    let as_recorded = vec![summary(&real, 0)];
    results.insert(
        0,
        ReplayResult::of(PolicyName::Recorded, as_recorded, recorded_hours),
    );

    let (mobility, coverage) = mobility(recording);
    let pods = |are: fn(&PodHistory) -> bool| {
        timeline
            .pod_histories
            .iter()
            .filter(|history| are(history))
            .count()
    };
    Ok(ReplayReport {
        recording: inputs.name,
        from: to_jiff(timeline.steps[0].at),
        to: to_jiff(timeline.steps[whole.end - 1].at + timeline.step),
        step_seconds: timeline.step.as_secs(),
        hours: hours_per_step * whole.len() as f64,
        nodes: timeline.nodes.len(),
        pods: timeline.pod_histories.len(),
        seeds: inputs.seeds,
        gain,
        fidelity: fidelity(recording, &real.snapshots, hours_per_step),
        mobility,
        coverage,
        removable_nodes: find_removable_nodes(recording, &inputs.runner, inputs.seeds)?,
        unknown: MissingData {
            node_constraints: timeline.guessed_nodes.len(),
            pod_constraints: pods(|history| history.unknown.is_some()),
            pod_requests: pods(|history| history.unknown == Some(Unknown::Requests)),
            pod_use: pods(PodHistory::was_never_measured),
        },
        results,
        warnings: timeline.warnings.clone(),
    })
}

/// A run's metrics, and for the first seed its heat map.
type Summary = (RunMetrics, Vec<Vec<f32>>);

fn summary(run: &Run, seed: u64) -> Summary {
    let loads = run.snapshots.iter();
    let thinned = loads.step_by(run.snapshots.len().div_ceil(SNAPSHOTS));
    (
        run.metrics,
        thinned.filter(|_| seed == 0).cloned().collect(),
    )
}

impl ReplayResult {
    fn of(policy: PolicyName, runs: Vec<Summary>, recorded_hours: f64) -> Self {
        let (runs, snapshots): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        let metrics = RunMetrics::mean(&runs);
        Self {
            policy,
            hot_node_hours_avoided: recorded_hours - metrics.hot_node_hours,
            metrics,
            margin: RunMetrics::margin(&runs),
            hot_node_hours_by_seed: runs.iter().map(|run| run.hot_node_hours).collect(),
            snapshots: snapshots.concat(),
        }
    }
}

impl Gain {
    fn of(own: &ReplayResult, stock: &ReplayResult) -> Self {
        let pairs = (stock.hot_node_hours_by_seed.iter()).zip(&own.hot_node_hours_by_seed);
        let avoided: Vec<_> = pairs.map(|(stock, own)| stock - own).collect();
        Self {
            policy: own.policy,
            stock_hot_node_hours: stock.metrics.hot_node_hours,
            hot_node_hours_avoided: metrics::mean(&avoided),
            margin: (avoided.len() > 1).then(|| metrics::margin(&avoided)),
            moves: own.metrics.moves,
        }
    }
}

fn fidelity(recording: &Recording, replayed: &[Vec<f32>], hours: f64) -> Fidelity {
    let mut pairs = Vec::new();
    let (mut of_nodes, mut of_pods) = (0.0, 0.0);
    for (step, loads) in recording.timeline.steps.iter().zip(replayed) {
        for (node, &load) in loads.iter().enumerate() {
            if let Some(present) = step.node(node)
                && let Some(used) = present.used
            {
                let capacity = present.capacity();
                pairs.push([used.cpu / capacity.cpu, load]);
                of_nodes += f64::from(used.cpu);
                of_pods += f64::from(load * capacity.cpu - recording.background_usage[node].cpu);
            }
        }
    }
    let mut errors: Vec<_> = pairs
        .iter()
        .map(|[a, b]| f64::from((a - b).abs()))
        .collect();
    errors.sort_by(f64::total_cmp);
    let hot_hours =
        |side: usize| hours * pairs.iter().filter(|it| it[side] > HOT_ABOVE).count() as f64;
    Fidelity {
        mean_error: errors.iter().sum::<f64>() / errors.len() as f64,
        p95_error: errors[errors.len() * 95 / 100],
        recorded_hot_node_hours: hot_hours(0),
        replayed_hot_node_hours: hot_hours(1),
        explained_by_pods: (of_pods / of_nodes.max(f64::EPSILON)).max(0.0),
    }
}

/// Of the pods at the end of the recording, each at its mean use.
fn mobility(recording: &Recording) -> (Mobility, Coverage) {
    let last = recording.steps() - 1;
    let world = recording.world(0, last..last + 1, 0);
    let simulation = Simulation::as_recorded(&world);
    let (scheduler, mut gate) = (simulation.scheduler(), world.gate());
    gate.now = world.time_of(0);

    let histories = recording.timeline.pod_histories.iter();
    let histories = histories.filter(|history| history.end() > last).enumerate();
    let cores: BTreeMap<_, _> = histories
        .filter_map(|(pod, PodHistory { usage, .. })| {
            let cores = usage.iter().map(|it| it.cpu).sum::<f32>() / usage.len() as f32;
            Some((scheduler.pod_id(pod)?, cores))
        })
        .collect();
    let coverage = Coverage::of(scheduler.cluster(), &gate, |id| cores[&id]);
    let mut unmovable = BTreeMap::new();
    for refusal in gate
        .mobility(scheduler.cluster())
        .filter_map(|it| it.1.err())
    {
        *unmovable.entry(refusal.name()).or_default() += 1;
    }
    let movable = coverage.movable.pods;
    (Mobility { movable, unmovable }, coverage)
}
