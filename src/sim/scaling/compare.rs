//! Runs named autoscalers on the same worlds, seeds in parallel.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use rayon::prelude::*;
use serde::Serialize;

use super::frontier::{self, Point};
use super::hpa::{self, Hpa};
use super::run::{Figures, Moment, Run, Team, run};
use super::world::World;
use crate::decide::scale::forecast::Forecast;
use crate::decide::scale::observation::{Features, Leaning};
use crate::decide::scale::{Actor, Policy};
use crate::decide::scorer::ModelError;
use crate::model::{Engine, ScalingNetwork};
use crate::sim::figures::margin;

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
    pub figures: Figures,
    /// Half the width of each figure's 95% interval. An interpolation has none.
    pub margin: Option<Figures>,
    /// The runs that it was interpolated from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frontier: Vec<Point>,
    /// Of the first seed's run.
    #[serde(skip)]
    pub moments: Vec<Moment>,
}

pub struct PolicyRunner<'a> {
    pub model: Option<&'a Path>,
    pub independent_model: Option<&'a Path>,
    pub engine: Engine,
}

/// An actor that leans neither way.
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
    let field = Field { worlds, runner };
    // The tuned baselines are set to trimtab's success rate, so it is played first, and once.
    let needs_own = |policy: &PolicyName| {
        use PolicyName::{ForecastTuned, HpaTuned, Trimtab};
        matches!(policy, Trimtab | HpaTuned | ForecastTuned)
    };
    let own = policies.iter().any(needs_own).then(|| field.trimtab());
    let own = own.transpose()?;
    let outcome = |&policy: &PolicyName| field.outcome(policy, own.as_ref()).inspect(|_| done());
    policies.iter().map(outcome).collect()
}

/// Plays one policy at a time on every world.
struct Field<'a> {
    worlds: &'a [World<'a>],
    runner: &'a PolicyRunner<'a>,
}

impl Field<'_> {
    fn outcome(&self, policy: PolicyName, own: Option<&ScalerResult>) -> Result<ScalerResult> {
        let own = || own.context("trimtab has not been run");
        let means = |runs| ScalerResult::of(policy, runs).figures;
        let runs = match policy {
            PolicyName::Trimtab => return own().cloned(),
            PolicyName::HpaTuned => {
                let success = own()?.figures.success_rate;
                let frontier = frontier::of_hpa(success, |it| self.hpa(it).map(means))?;
                return ScalerResult::interpolated(policy, frontier, success);
            }
            PolicyName::ForecastTuned => {
                let frontier = frontier::of_forecast(|it| self.forecast(it).map(means))?;
                return ScalerResult::interpolated(policy, frontier, own()?.figures.success_rate);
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
        let play = |world| run(world, &mut Hpa::new(settings));
        self.worlds.par_iter().map(play).collect()
    }

    fn forecast(&self, settings: Forecast) -> Result<Vec<Run>> {
        self.agents(true, || Ok(Policy::Forecast(settings)))
    }

    fn agents(
        &self,
        cooperate: bool,
        policy: impl Fn() -> Result<Policy> + Sync,
    ) -> Result<Vec<Run>> {
        let play = |world| run(world, &mut (Team::new(world, cooperate), policy()?));
        self.worlds.par_iter().map(play).collect()
    }
}

fn learned(actor: impl Actor + 'static) -> Policy {
    Policy::Learned(Box::new(actor))
}

impl ScalerResult {
    fn interpolated(policy: PolicyName, frontier: Vec<Point>, success: f64) -> Result<Self> {
        Ok(Self {
            policy,
            figures: frontier::interpolate(&frontier, success).context("the frontier is empty")?,
            margin: None,
            frontier,
            moments: Vec::new(),
        })
    }

    fn of(policy: PolicyName, runs: Vec<Run>) -> Self {
        let figures: Vec<_> = runs.iter().map(|run| run.figures).collect();
        Self {
            policy,
            figures: Figures::mean(&figures),
            margin: (figures.len() > 1).then(|| Figures::combine(&figures, margin)),
            frontier: Vec::new(),
            moments: runs
                .into_iter()
                .next()
                .map(|run| run.moments)
                .unwrap_or_default(),
        }
    }
}
