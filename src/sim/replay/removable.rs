//! How many of a recording's nodes trimtab frees when it replays them under `objective: pack`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;

use super::Recording;
use crate::cluster::Name;
use crate::decide::objective::Objective;
use crate::sim::runner::PolicyRunner;
use crate::sim::simulation::Simulation;
use crate::sim::world::capacity;
use crate::store::recording::{Unknown, to_jiff};

/// Background usage above this share of a node's CPU is more than its daemons, and would have to
/// run somewhere else.
const MAX_UNEXPLAINED: f32 = 0.25;

/// The nodes that stood empty at the worst step of the worst seed. The first half of the recording is
/// left for emptying them.
#[derive(Serialize)]
pub struct RemovableNodes {
    pub count: usize,
    pub of: usize,
    pub at: jiff::Timestamp,
    pub nodes: Vec<Name>,
    /// What that run cost.
    pub moves: f64,
    pub hot_node_hours: f64,
}

pub fn find_removable_nodes(
    recording: &Recording,
    runner: &PolicyRunner,
    seeds: u64,
) -> Result<RemovableNodes> {
    let unknown = nodes_of_unknown_load(recording);
    let run = |seed| pack(recording, runner, seed, &unknown);
    let first = run(0)?;
    let other_seeds = if first.count == 0 { 0..0 } else { 1..seeds };
    let others: Vec<_> = other_seeds
        .into_par_iter()
        .map(run)
        .collect::<Result<_>>()?;
    let fewer = |a: RemovableNodes, b: RemovableNodes| if b.count < a.count { b } else { a };
    Ok(others.into_iter().fold(first, fewer))
}

fn pack(
    recording: &Recording,
    runner: &PolicyRunner,
    seed: u64,
    unknown: &BTreeSet<usize>,
) -> Result<RemovableNodes> {
    let steps = recording.steps();
    let mut world = recording.world(0, 0..steps, seed);
    world.config.placement.objective = Objective::Pack;
    let mut controller = runner.trimtab(&world)?;
    let mut simulation = Simulation::new(&world, &mut controller);
    let mut fewest: Option<(usize, Vec<usize>, usize)> = None;
    while simulation.advance(&mut controller) {
        let (step, scheduler) = (simulation.step() - 1, simulation.scheduler());
        let is_freed = |node: &usize| {
            controller.is_spare(*node)
                && scheduler.node(*node).workload_pods() == 0
                && !unknown.contains(node)
        };
        let freed = Vec::from_iter(scheduler.present_nodes().filter(is_freed));
        if step >= steps / 2 && fewest.as_ref().is_none_or(|it| freed.len() < it.1.len()) {
            fewest = Some((step, freed, scheduler.present_nodes().count()));
        }
    }
    let (step, freed, of) = fewest.context("the recording is empty")?;
    let metrics = simulation.finish().metrics;
    let mut nodes = Vec::from_iter(freed.iter().map(|&node| world.nodes[node].name.clone()));
    nodes.sort();
    Ok(RemovableNodes {
        count: nodes.len(),
        of,
        at: to_jiff(recording.timeline.steps[step].at),
        nodes,
        moves: metrics.moves,
        hot_node_hours: metrics.hot_node_hours,
    })
}

/// The nodes whose load would have to go somewhere, but is not known to fit there.
fn nodes_of_unknown_load(recording: &Recording) -> BTreeSet<usize> {
    let timeline = &recording.timeline;
    let unexplained = (0..timeline.nodes.len()).filter(|&node| {
        recording.background_usage[node].cpu > MAX_UNEXPLAINED * capacity(&timeline.nodes[node]).cpu
    });
    let pods = timeline.pod_histories.iter().filter(|history| {
        !history.template.is_node_bound()
            && history.end() > recording.steps() / 2
            && (history.unknown == Some(Unknown::Requests) || history.was_never_measured())
    });
    unexplained
        .chain(pods.map(|history| history.node))
        .collect()
}
