//! Replays a whole recording with its recorded placements and under each policy, and compares the
//! runs.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;

use super::removable::{RemovableNodes, find_removable_nodes};
use super::{Recording, Replay};
use crate::decide::rebalance::refusal::Refusal;
use crate::sim::log::Log;
use crate::sim::metrics::{HOT_ABOVE, RunMetrics};
use crate::sim::runner::{PolicyName, PolicyRunner};
use crate::sim::simulation::{Cause, Run, SNAPSHOTS};
use crate::sim::world::World;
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
    pub fidelity: Fidelity,
    pub mobility: Mobility,
    pub removable_nodes: RemovableNodes,
    pub unknown: MissingData,
    /// The recorded placements come first.
    pub results: Vec<ReplayResult>,
    pub warnings: Vec<String>,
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
    pub hot_node_hours: f64,
    pub hot_node_hours_avoided: f64,
    pub moves: f64,
    #[serde(flatten)]
    pub metrics: RunMetrics,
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
        if let (Some(log), Some(window), 0) = (inputs.log_to, &world.recorded, seed) {
            log.replayed(policy, window, &run);
        }
        anyhow::Ok(run)
    };
    let real = run_policy(PolicyName::Recorded, 0)?;
    let baseline = hot_hours(&real, hours_per_step);
    let result_of = |policy, runs: &[Run]| ReplayResult::of(policy, runs, baseline, hours_per_step);
    let under = |&policy: &PolicyName| {
        let runs = (0..inputs.seeds).map(|seed| run_policy(policy, seed).inspect(|_| done()));
        Ok(result_of(policy, &runs.collect::<Result<Vec<_>>>()?))
    };
    let others = inputs
        .policies
        .par_iter()
        .filter(|&&it| it != PolicyName::Recorded);
    let mut results: Vec<_> = others.map(under).collect::<Result<_>>()?;
    results.insert(
        0,
        result_of(PolicyName::Recorded, std::slice::from_ref(&real)),
    );

    let last = recording.world(0, whole.end - 1..whole.end, 0);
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
        fidelity: fidelity(recording, &real.snapshots, hours_per_step),
        mobility: mobility(&last),
        removable_nodes: find_removable_nodes(recording).context("the recording is empty")?,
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

impl ReplayResult {
    /// `baseline` is the hot node-hours of the recorded placements.
    fn of(policy: PolicyName, runs: &[Run], baseline: f64, hours_per_step: f64) -> Self {
        let mean = |of: &dyn Fn(&Run) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        let moves = |run: &Run| {
            let placements = run.placements.iter();
            placements.filter(|it| it.cause == Cause::Move).count() as f64
        };
        let hot_node_hours = mean(&|run| hot_hours(run, hours_per_step));
        let loads = &runs[0].snapshots;
        let stride = loads.len().div_ceil(SNAPSHOTS);
        Self {
            policy,
            hot_node_hours,
            hot_node_hours_avoided: baseline - hot_node_hours,
            moves: mean(&moves),
            metrics: RunMetrics::mean(&runs.iter().map(|run| run.metrics).collect::<Vec<_>>()),
            snapshots: loads.iter().step_by(stride).cloned().collect(),
        }
    }
}

fn hot_hours(run: &Run, hours_per_step: f64) -> f64 {
    let loads = run.snapshots.iter().flatten();
    hours_per_step * loads.filter(|&&load| load > HOT_ABOVE).count() as f64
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

fn mobility(world: &World) -> Mobility {
    let mut refusals = Vec::<Option<Refusal>>::new();
    if let Some(window) = &world.recorded {
        let replay = Replay::as_recorded(world, window);
        refusals.extend(
            replay
                .running_pods
                .iter()
                .map(|&pod| replay.checker.refusal(pod)),
        );
    }
    let mut unmovable = BTreeMap::new();
    for refusal in refusals.iter().flatten() {
        *unmovable.entry(refusal.name()).or_default() += 1;
    }
    Mobility {
        movable: refusals.iter().filter(|refusal| refusal.is_none()).count(),
        unmovable,
    }
}
