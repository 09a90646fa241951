//! Replays a whole recording as it was and under each policy, and sets the runs against each other.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;

use super::spare::{Spare, spare_nodes};
use super::{Recording, Replay};
use crate::decide::rebalance::refusal::Refusal;
use crate::sim::figures::{Figures, HOT_ABOVE};
use crate::sim::log;
use crate::sim::runner::{PolicyName, PolicyRunner};
use crate::sim::simulation::{Cause, Run, SNAPSHOTS};
use crate::sim::world::World;
use crate::store::recording::{Life, Unknown, civil};

#[derive(Serialize)]
pub struct Study {
    pub recording: String,
    pub from: jiff::Timestamp,
    pub to: jiff::Timestamp,
    pub step_seconds: u64,
    /// Without the time in which nothing was recorded.
    pub hours: f64,
    pub nodes: usize,
    pub pods: usize,
    pub seeds: u64,
    pub fidelity: Fidelity,
    pub mobility: Mobility,
    pub removable_nodes: Spare,
    pub unknown: Unknowns,
    /// The recorded placements come first.
    pub results: Vec<ReplayResult>,
    pub warnings: Vec<String>,
}

/// The replay of the real placements against the nodes' own readings. Errors are shares of a node.
#[derive(Serialize)]
pub struct Fidelity {
    pub mean_error: f64,
    pub p95_error: f64,
    pub recorded_hot_node_hours: f64,
    pub replayed_hot_node_hours: f64,
    /// The pods' CPU use over the nodes'. The rest cannot be moved.
    pub explained_by_pods: f64,
}

/// How many nodes and pods the recording falls short on.
#[derive(Serialize)]
pub struct Unknowns {
    pub node_constraints: usize,
    pub pod_constraints: usize,
    pub pod_requests: usize,
    pub pod_use: usize,
}

/// Of the pods at the recording's end.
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
    pub figures: Figures,
    /// Of the first seed's run.
    #[serde(skip)]
    pub snapshots: Vec<Vec<f32>>,
}

pub struct StudyInputs<'a> {
    pub name: String,
    pub policies: Vec<PolicyName>,
    pub seeds: u64,
    pub runner: PolicyRunner<'a>,
    pub log_to: Option<&'a Path>,
}

/// `done` is called after each run.
pub fn study(recording: &Recording, plan: StudyInputs, done: impl Fn() + Sync) -> Result<Study> {
    let (timeline, whole) = (&recording.timeline, 0..recording.steps());
    let hours_a_step = timeline.step.as_secs_f64() / 3600.0;
    let play = |policy, seed| {
        let world = recording.world(0, whole.clone(), seed);
        let run = plan.runner.run(policy, &world, None)?;
        if let (Some(folder), Some(window), 0) = (plan.log_to, &world.recorded, seed) {
            log::write_replayed(folder, policy, window, &run)?;
        }
        anyhow::Ok(run)
    };
    let real = play(PolicyName::Recorded, 0)?;
    let baseline = hot_hours(&real, hours_a_step);
    let outcome = |policy, runs: &[Run]| ReplayResult::of(policy, runs, baseline, hours_a_step);
    let under = |&policy: &PolicyName| {
        let runs = (0..plan.seeds).map(|seed| play(policy, seed).inspect(|_| done()));
        Ok(outcome(policy, &runs.collect::<Result<Vec<_>>>()?))
    };
    let others = plan
        .policies
        .par_iter()
        .filter(|&&it| it != PolicyName::Recorded);
    let mut results: Vec<_> = others.map(under).collect::<Result<_>>()?;
    results.insert(
        0,
        outcome(PolicyName::Recorded, std::slice::from_ref(&real)),
    );

    let last = recording.world(0, whole.end - 1..whole.end, 0);
    let pods = |are: fn(&Life) -> bool| timeline.lives.iter().filter(|life| are(life)).count();
    Ok(Study {
        recording: plan.name,
        from: civil(timeline.steps[0].at),
        to: civil(timeline.steps[whole.end - 1].at + timeline.step),
        step_seconds: timeline.step.as_secs(),
        hours: hours_a_step * whole.len() as f64,
        nodes: timeline.nodes.len(),
        pods: timeline.lives.len(),
        seeds: plan.seeds,
        fidelity: fidelity(recording, &real.snapshots, hours_a_step),
        mobility: mobility(&last),
        removable_nodes: spare_nodes(recording).context("the recording is empty")?,
        unknown: Unknowns {
            node_constraints: timeline.guessed_nodes.len(),
            pod_constraints: pods(|life| life.unknown.is_some()),
            pod_requests: pods(|life| life.unknown == Some(Unknown::Requests)),
            pod_use: pods(Life::was_never_measured),
        },
        results,
        warnings: timeline.warnings.clone(),
    })
}

impl ReplayResult {
    /// `baseline` is the hot node-hours of the recorded placements.
    fn of(policy: PolicyName, runs: &[Run], baseline: f64, hours_a_step: f64) -> Self {
        let mean = |of: &dyn Fn(&Run) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        let moves = |run: &Run| {
            let placements = run.placements.iter();
            placements.filter(|it| it.cause == Cause::Move).count() as f64
        };
        let hot_node_hours = mean(&|run| hot_hours(run, hours_a_step));
        let loads = &runs[0].snapshots;
        let stride = loads.len().div_ceil(SNAPSHOTS);
        Self {
            policy,
            hot_node_hours,
            hot_node_hours_avoided: baseline - hot_node_hours,
            moves: mean(&moves),
            figures: Figures::mean(&runs.iter().map(|run| run.figures).collect::<Vec<_>>()),
            snapshots: loads.iter().step_by(stride).cloned().collect(),
        }
    }
}

fn hot_hours(run: &Run, hours_a_step: f64) -> f64 {
    let loads = run.snapshots.iter().flatten();
    hours_a_step * loads.filter(|&&load| load > HOT_ABOVE).count() as f64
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
                of_pods += f64::from(load * capacity.cpu - recording.backgrounds[node].cpu);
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
        refusals.extend(replay.living.iter().map(|&pod| replay.checker.refusal(pod)));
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
