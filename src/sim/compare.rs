//! Runs named policies on the same worlds, seeds in parallel.

use std::path::Path;

use rayon::prelude::*;
use serde::Serialize;

use super::controller::Controller;
use super::figures::Figures;
use super::policy::Stock;
use super::scenario::{Scenario, ScenarioError, World};
use crate::decide::value::Valuer;
use crate::model::{Engine, LoadError, QNetwork};
use crate::store::trace::Trace;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyName {
    /// kube-scheduler alone
    Default,
    /// trimtab with the analytic value and no model
    Greedy,
    /// trimtab with the Q-network
    Trimtab,
}

pub struct Comparison<'a> {
    pub scenario: Scenario,
    pub trace: &'a Trace,
    pub policies: &'a [PolicyName],
    pub seeds: u64,
    /// `None` is the shipped model.
    pub model: Option<&'a Path>,
    pub engine: Engine,
}

/// One policy's means over the seeds.
#[derive(Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub policy: PolicyName,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, thiserror::Error)]
pub enum CompareError {
    #[error(transparent)]
    Scenario(#[from] ScenarioError),
    #[error(transparent)]
    Model(#[from] LoadError),
    #[error("the model failed on {0} placements, so the figures would not be its own")]
    ModelFailed(usize),
}

impl Comparison<'_> {
    pub fn run(&self) -> Result<Vec<Outcome>, CompareError> {
        let run_seed = |seed| {
            let world = self.scenario.draw(self.trace, seed)?;
            self.policies
                .iter()
                .map(|&policy| self.run_policy(policy, &world))
                .collect()
        };
        let by_seed: Vec<Vec<Figures>> = (0..self.seeds)
            .into_par_iter()
            .map(run_seed)
            .collect::<Result<_, CompareError>>()?;
        let outcome = |(index, &policy)| {
            let runs: Vec<_> = by_seed.iter().map(|figures| figures[index]).collect();
            Outcome {
                policy,
                figures: Figures::mean(&runs),
            }
        };
        Ok(self.policies.iter().enumerate().map(outcome).collect())
    }

    fn run_policy(&self, policy: PolicyName, world: &World) -> Result<Figures, CompareError> {
        let valuer = match policy {
            PolicyName::Default => return Ok(super::run(world, &mut Stock)),
            PolicyName::Greedy => Valuer::analytic(),
            PolicyName::Trimtab => Valuer::learned(QNetwork::load(self.model, self.engine)?),
        };
        let mut controller = Controller::new(world, valuer);
        let figures = super::run(world, &mut controller);
        match controller.fallbacks() {
            0 => Ok(figures),
            count => Err(CompareError::ModelFailed(count)),
        }
    }
}
