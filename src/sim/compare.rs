//! Runs named policies on the same worlds, seeds in parallel.

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::log::Log;
use super::metrics::RunMetrics;
use super::runner::{PolicyName, PolicyRunner};
use super::world::World;

/// One policy's means over the seeds.
#[derive(Debug, PartialEq, Serialize)]
pub struct PolicyResult {
    pub policy: PolicyName,
    #[serde(flatten)]
    pub metrics: RunMetrics,
    /// The half-width of each metric's 95% confidence interval.
    pub margin: Option<RunMetrics>,
    pub objective_by_seed: Vec<f64>,
    /// Node utilization over time in the first seed's run, for the heat map.
    #[serde(skip)]
    pub snapshots: Vec<Vec<f32>>,
}

/// Draws a world for each seed. `done` is called after each run.
pub fn compare<'a>(
    draw: impl Fn(u64) -> Result<World<'a>> + Sync,
    seeds: u64,
    policies: &[PolicyName],
    runner: &PolicyRunner,
    log_to: Option<&Log>,
    done: impl Fn() + Sync,
) -> Result<Vec<PolicyResult>> {
    let run_seed = |seed| {
        let world = draw(seed)?;
        if let Some(log) = log_to {
            log.world(&world);
        }
        let learned = policies
            .contains(&PolicyName::Trimtab)
            .then(|| runner.run(PolicyName::Trimtab, &world, None))
            .transpose()?;
        let run_policy = |&policy: &PolicyName| {
            let run = match &learned {
                Some(run) if policy == PolicyName::Trimtab => run.clone(),
                _ => runner.run(policy, &world, learned.as_ref())?,
            };
            if let Some(log) = log_to {
                log.placements(&world, policy, &run);
            }
            done();
            Ok((
                run.metrics,
                if seed == 0 { run.snapshots } else { Vec::new() },
            ))
        };
        policies.iter().map(run_policy).collect()
    };
    let mut by_seed: Vec<Vec<_>> = (0..seeds)
        .into_par_iter()
        .map(run_seed)
        .collect::<Result<_>>()?;
    let result = |(index, &policy): (usize, _)| {
        let runs: Vec<_> = by_seed.iter().map(|runs| runs[index].0).collect();
        PolicyResult {
            policy,
            metrics: RunMetrics::mean(&runs),
            margin: RunMetrics::margin(&runs),
            objective_by_seed: runs.iter().map(|run| run.objective).collect(),
            snapshots: std::mem::take(&mut by_seed[0][index].1),
        }
    };
    Ok(policies.iter().enumerate().map(result).collect())
}
