//! Runs named autoscalers on the same worlds, seeds in parallel.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use rayon::prelude::*;
use serde::Serialize;

use super::frontier::{self, Point};
use super::hpa::{self, Hpa};
use super::run::{Figures, Moment, Run, Scaler, Team, run};
use super::world::World;
use crate::decide::scale::forecast::Forecast;
use crate::decide::scale::observation::{Features, Leaning};
use crate::decide::scale::{Actor, Policy};
use crate::decide::value::ModelError;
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
pub struct Outcome {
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

pub struct Lineup<'a> {
    pub model: Option<&'a Path>,
    pub independent_model: Option<&'a Path>,
    pub engine: Engine,
}

/// An actor that leans neither way.
pub struct Untrained;

impl Actor for Untrained {
    fn leanings(&mut self, rows: &[Features]) -> Result<Vec<Leaning>, ModelError> {
        Ok(vec![[0.0; 2]; rows.len()])
    }
}

/// `done` is called after each policy.
pub fn compare(
    worlds: &[World],
    policies: &[PolicyName],
    lineup: &Lineup,
    done: impl Fn(),
) -> Result<Vec<Outcome>> {
    let play = |scaler: &(dyn Fn(&World) -> Result<Box<dyn Scaler>> + Sync)| -> Result<Vec<Run>> {
        worlds
            .par_iter()
            .map(|world| run(world, &mut *scaler(world)?))
            .collect()
    };
    let by_hpa = |settings| play(&|_| Ok(Box::new(Hpa::new(settings))));
    let by_agents = |cooperates, policy: &(dyn Fn() -> Result<Policy> + Sync)| {
        play(&|world| Ok(Box::new((Team::new(world, cooperates), policy()?))))
    };
    let by_forecast = |forecast| by_agents(true, &|| Ok(Policy::Forecast(forecast)));
    let learned = |network: ScalingNetwork| Policy::Learned(Box::new(network));

    let own_is_needed = [
        PolicyName::Trimtab,
        PolicyName::HpaTuned,
        PolicyName::ForecastTuned,
    ]
    .iter()
    .any(|policy| policies.contains(policy));
    let own = own_is_needed
        .then(|| {
            by_agents(true, &|| {
                Ok(learned(ScalingNetwork::load(lineup.model, lineup.engine)?))
            })
        })
        .transpose()?
        .map(|runs| Outcome::of(PolicyName::Trimtab, runs));
    let own = || own.as_ref().context("trimtab has not been run");

    let outcome = |&policy: &PolicyName| {
        let outcome = match policy {
            PolicyName::Trimtab => own()?.clone(),
            PolicyName::Hpa => Outcome::of(policy, by_hpa(hpa::Settings::default())?),
            PolicyName::Forecast => Outcome::of(policy, by_forecast(Forecast::default())?),
            PolicyName::Untrained => Outcome::of(
                policy,
                by_agents(true, &|| Ok(Policy::Learned(Box::new(Untrained))))?,
            ),
            PolicyName::Independent => {
                let load = || {
                    Ok(learned(ScalingNetwork::load_independent(
                        lineup.independent_model,
                        lineup.engine,
                    )?))
                };
                Outcome::of(policy, by_agents(false, &load)?)
            }
            PolicyName::HpaTuned | PolicyName::ForecastTuned => {
                let (success, means) = (own()?.figures.success_rate, |runs| {
                    Outcome::of(policy, runs).figures
                });
                let frontier = match policy {
                    PolicyName::HpaTuned => {
                        frontier::of_hpa(success, |settings| by_hpa(settings).map(means))?
                    }
                    _ => frontier::of_forecast(|settings| by_forecast(settings).map(means))?,
                };
                let figures =
                    frontier::interpolate(&frontier, success).context("the frontier is empty")?;
                Outcome {
                    policy,
                    figures,
                    margin: None,
                    frontier,
                    moments: Vec::new(),
                }
            }
        };
        done();
        Ok(outcome)
    };
    policies.iter().map(outcome).collect()
}

impl Outcome {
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
