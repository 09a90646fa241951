//! Runs named autoscalers on the same worlds, seeds in parallel.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use rayon::prelude::*;
use serde::Serialize;

use super::frontier::{self, Trial};
use super::hpa::{self, Hpa};
use super::run::{AgentGroup, ChartSample, Run, ScalingMetrics, run};
use super::world::World;
use crate::decide::scale::forecast::Forecast;
use crate::decide::scale::observation::{Features, Leaning};
use crate::decide::scale::{Actor, Policy};
use crate::decide::scorer::ModelError;
use crate::model::{Engine, ScalingNetwork};
use crate::sim::metrics::margin;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyName {
    /// A target of 80% and a window of 300 s
    Hpa,
    /// The HPA's cheapest settings on this run, at trimtab's success rate
    HpaTuned,
    /// A moving average and its variance; the fallback
    Forecast,
    /// The same, with its margin set on this run for trimtab's success rate
    ForecastTuned,
    /// The learner without messages or a centralised critic
    Independent,
    /// trimtab's agents before any training
    Untrained,
    /// The trained agents
    Trimtab,
}

impl fmt::Display for PolicyName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        formatter.write_str(value.get_name())
    }
}

/// One policy's means over the seeds.
#[derive(Clone, Debug, Serialize)]
pub struct ScalerResult {
    pub policy: PolicyName,
    #[serde(flatten)]
    pub metrics: ScalingMetrics,
    /// The half-width of each metric's 95% confidence interval. Interpolated results have none.
    pub margin: Option<ScalingMetrics>,
    /// The runs that this result was interpolated from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frontier: Vec<Trial>,
    /// The first seed's run over time, for the chart.
    #[serde(skip)]
    pub chart_samples: Vec<ChartSample>,
}

pub struct PolicyRunner<'a> {
    pub model: Option<&'a Path>,
    pub independent_model: Option<&'a Path>,
    pub engine: Engine,
}

/// An actor whose outputs are all zero.
struct Untrained;

impl Actor for Untrained {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError> {
        Ok(vec![[0.0; 2]; rows.len()])
    }
}

/// `done` is called after each policy.
pub fn compare(
    worlds: &[World],
    policies: &[PolicyName],
    runner: &PolicyRunner,
    done: impl Fn(),
) -> Result<Vec<ScalerResult>> {
    let comparison = Comparison { worlds, runner };
    // The tuned baselines are matched to trimtab's success rate, so trimtab runs first and its
    // result is reused.
    let needs_trimtab = |policy: &PolicyName| {
        use PolicyName::{ForecastTuned, HpaTuned, Trimtab};
        matches!(policy, Trimtab | HpaTuned | ForecastTuned)
    };
    let trimtab_result = policies
        .iter()
        .any(needs_trimtab)
        .then(|| comparison.trimtab());
    let trimtab_result = trimtab_result.transpose()?;
    let result = |&policy: &PolicyName| {
        comparison
            .result(policy, trimtab_result.as_ref())
            .inspect(|_| done())
    };
    policies.iter().map(result).collect()
}

/// Runs one policy at a time on every world.
struct Comparison<'a> {
    worlds: &'a [World<'a>],
    runner: &'a PolicyRunner<'a>,
}

impl Comparison<'_> {
    fn result(
        &self,
        policy: PolicyName,
        trimtab_result: Option<&ScalerResult>,
    ) -> Result<ScalerResult> {
        let trimtab_result = || trimtab_result.context("trimtab has not been run");
        let means = |runs| ScalerResult::of(policy, runs).metrics;
        let runs = match policy {
            PolicyName::Trimtab => return trimtab_result().cloned(),
            PolicyName::HpaTuned => {
                let success = trimtab_result()?.metrics.success_rate;
                let frontier = frontier::of_hpa(success, |it| self.hpa(it).map(means))?;
                return ScalerResult::interpolated(policy, frontier, success);
            }
            PolicyName::ForecastTuned => {
                let frontier = frontier::of_forecast(|it| self.forecast(it).map(means))?;
                return ScalerResult::interpolated(
                    policy,
                    frontier,
                    trimtab_result()?.metrics.success_rate,
                );
            }
            PolicyName::Hpa => self.hpa(hpa::Settings::default())?,
            PolicyName::Forecast => self.forecast(Forecast::default())?,
            PolicyName::Untrained => self.agents(true, || Ok(learned(Untrained)))?,
            PolicyName::Independent => {
                let (model, engine) = (self.runner.independent_model, self.runner.engine);
                let load = || Ok(learned(ScalingNetwork::load_independent(model, engine)?));
                self.agents(false, load)?
            }
        };
        Ok(ScalerResult::of(policy, runs))
    }

    fn trimtab(&self) -> Result<ScalerResult> {
        let (model, engine) = (self.runner.model, self.runner.engine);
        let runs = self.agents(true, || Ok(learned(ScalingNetwork::load(model, engine)?)))?;
        Ok(ScalerResult::of(PolicyName::Trimtab, runs))
    }

    fn hpa(&self, settings: hpa::Settings) -> Result<Vec<Run>> {
        let run_world = |world| run(world, &mut Hpa::new(settings));
        self.worlds.par_iter().map(run_world).collect()
    }

    fn forecast(&self, settings: Forecast) -> Result<Vec<Run>> {
        self.agents(true, || Ok(Policy::Forecast(settings)))
    }

    fn agents(
        &self,
        cooperate: bool,
        policy: impl Fn() -> Result<Policy> + Sync,
    ) -> Result<Vec<Run>> {
        let run_world = |world| run(world, &mut (AgentGroup::new(world, cooperate), policy()?));
        self.worlds.par_iter().map(run_world).collect()
    }
}

fn learned(actor: impl Actor + 'static) -> Policy {
    Policy::Learned(Box::new(actor))
}

impl ScalerResult {
    fn interpolated(policy: PolicyName, frontier: Vec<Trial>, success: f64) -> Result<Self> {
        Ok(Self {
            policy,
            metrics: frontier::interpolate(&frontier, success).context("the frontier is empty")?,
            margin: None,
            frontier,
            chart_samples: Vec::new(),
        })
    }

    fn of(policy: PolicyName, runs: Vec<Run>) -> Self {
        let metrics: Vec<_> = runs.iter().map(|run| run.metrics).collect();
        Self {
            policy,
            metrics: ScalingMetrics::mean(&metrics),
            margin: (metrics.len() > 1).then(|| ScalingMetrics::combine(&metrics, margin)),
            frontier: Vec::new(),
            chart_samples: runs
                .into_iter()
                .next()
                .map(|run| run.chart_samples)
                .unwrap_or_default(),
        }
    }
}
