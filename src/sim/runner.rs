//! The policies that can be compared, their settings, and how each is run.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::baselines::descheduler::{self, Descheduler};
use super::baselines::descheduler_trimaran::{self, DeschedulerTrimaran};
use super::baselines::koordinator::{self, Koordinator};
use super::baselines::random::Random;
use super::baselines::trimaran::{self, Trimaran};
use super::controller::Controller;
use super::policy::{DefaultScheduler, MostAllocated};
use super::scenario::{Base, Scenario};
use super::simulation::{Run, Simulation, run};
use super::world::World;
use crate::decide::objective::Objective;
use crate::decide::rebalance::plan::Planner;
use crate::decide::scorer::Scorer;
use crate::decide::value::{Heuristic, Outlook};
use crate::model::{Engine, LoadError, MigrationNetwork, QNetwork};

/// The largest share of node-steps that may be hot in a packed cluster.
pub const PACKED_HOT_SHARE: f64 = 0.01;
/// The default scheduler's cluster may grow to this multiple of the scenario's node count.
const MAX_GROWTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyName {
    Default,
    MostAllocated,
    Random,
    Descheduler,
    DeschedulerTuned,
    Trimaran,
    TrimaranTuned,
    DeschedulerTrimaran,
    DeschedulerTrimaranTuned,
    Koordinator,
    KoordinatorTuned,
    NetworkAware,
    NetworkAwareTuned,
    Greedy,
    GreedyTuned,
    GreedyForecast,
    Clairvoyant,
    Trimtab,
    TrimtabPpo,
    Recorded,
}

impl fmt::Display for PolicyName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value()
            .map_or(Ok(()), |value| formatter.pad(value.get_name()))
    }
}

impl PolicyName {
    /// Every policy that applies to the scenario.
    pub fn all_for(scenario: &Scenario) -> Vec<Self> {
        let applies = |policy: &Self| match policy {
            Self::NetworkAware | Self::NetworkAwareTuned => scenario.traffic,
            Self::MostAllocated => scenario.objective == Objective::Pack || scenario.autoscaler,
            Self::Recorded => false,
            _ => true,
        };
        Self::value_variants()
            .iter()
            .copied()
            .filter(applies)
            .collect()
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Greedy {
    payback_minutes: std::num::NonZeroU16,
    variance_weight: f32,
    #[serde(default)]
    room_weight: f32,
}

/// The settings of every baseline that has any.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Tuning {
    descheduler: descheduler::Settings,
    trimaran: trimaran::Settings,
    descheduler_trimaran: descheduler_trimaran::Settings,
    koordinator: koordinator::Settings,
    network_aware: koordinator::Settings,
    /// For these three, `None` uses the default settings.
    greedy: Option<Greedy>,
    greedy_forecast: Option<Greedy>,
    clairvoyant: Option<Greedy>,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            descheduler: Default::default(),
            trimaran: Default::default(),
            descheduler_trimaran: Default::default(),
            koordinator: Default::default(),
            network_aware: koordinator::Settings::network_aware(),
            greedy: None,
            greedy_forecast: None,
            clairvoyant: None,
        }
    }
}

impl Tuning {
    /// What `trimtab tune` found on the scenario's training data. trimtab has one setting for every scenario,
    /// and so has each policy that shares its planner.
    pub fn stored(base: Base) -> serde_json::Result<Self> {
        let bursty = include_str!("tuned/bursty.json");
        let own = match base {
            Base::Bursty | Base::Large | Base::Autoscaled => bursty,
            Base::Dense => include_str!("tuned/dense.json"),
            Base::Edge => include_str!("tuned/edge.json"),
            Base::Fleet => include_str!("tuned/fleet.json"),
            Base::Pack => include_str!("tuned/pack.json"),
        };
        let shared: Self = serde_json::from_str(bursty)?;
        Ok(Self {
            greedy: shared.greedy,
            greedy_forecast: shared.greedy_forecast,
            clairvoyant: shared.clairvoyant,
            ..serde_json::from_str(own)?
        })
    }

    pub fn greedy(&self, world: &World) -> Controller {
        analytic(world, Outlook::Latest, self.greedy)
    }
}

#[derive(Clone, Copy, Default)]
pub struct PolicyRunner<'a> {
    pub tuned: Tuning,
    /// `None` is the shipped model.
    pub model: Option<&'a Path>,
    pub migration_model: Option<&'a Path>,
    pub engine: Engine,
    /// The payback period of the learned policies. `None` uses the default.
    pub payback: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Model(#[from] LoadError),
    #[error("a model failed on {0} decisions, so the results would include the fallback policy")]
    ModelFailed(usize),
    #[error("the policy `recorded` needs --recording")]
    NotRecorded,
}

impl PolicyRunner<'_> {
    pub fn trimtab(&self, world: &World) -> Result<Controller, LoadError> {
        let scorer = Scorer::learned(QNetwork::load(self.model, self.engine)?);
        let controller = Controller::new(world, scorer);
        Ok(match self.payback {
            Some(payback) => controller.with_payback(payback),
            None => controller,
        })
    }

    /// `learned` is this world's run under `trimtab`, if there was one. `random` copies its move
    /// rate.
    pub fn run(
        &self,
        policy: PolicyName,
        world: &World,
        learned: Option<&Run>,
    ) -> Result<Run, RunError> {
        use PolicyName as P;
        let settings = match policy {
            P::Descheduler
            | P::Trimaran
            | P::DeschedulerTrimaran
            | P::Koordinator
            | P::NetworkAware
            | P::Greedy => Tuning::default(),
            _ => self.tuned,
        };
        let trimtab = || self.trimtab(world);
        Ok(match policy {
            P::Recorded if world.recorded.is_none() => return Err(RunError::NotRecorded),
            P::Recorded => Simulation::as_recorded(world).run_to_end(&mut DefaultScheduler),
            P::Default
                if world.scenario.objective == Objective::Pack
                    && !world.scenario.autoscaler
                    // A fleet's pools and DaemonSets cannot be resized.
                    && world.scenario.base != Base::Fleet
                    && world.recorded.is_none() =>
            {
                smallest_fixed_cluster(world)
            }
            P::Default => run(world, &mut DefaultScheduler),
            P::MostAllocated => run(world, &mut MostAllocated),
            P::Random => {
                let metrics = match learned {
                    Some(learned) => learned.metrics,
                    None => run_without_fallback(world, trimtab()?)?.metrics,
                };
                run(world, &mut Random::new(world, metrics.moves_per_pod_day))
            }
            P::Descheduler | P::DeschedulerTuned => {
                run(world, &mut Descheduler::new(world, settings.descheduler))
            }
            P::Trimaran | P::TrimaranTuned => {
                run(world, &mut Trimaran::new(world, settings.trimaran))
            }
            P::DeschedulerTrimaran | P::DeschedulerTrimaranTuned => run(
                world,
                &mut DeschedulerTrimaran::new(world, settings.descheduler_trimaran),
            ),
            P::Koordinator | P::KoordinatorTuned => {
                run(world, &mut Koordinator::new(world, settings.koordinator))
            }
            P::NetworkAware | P::NetworkAwareTuned => {
                run(world, &mut Koordinator::new(world, settings.network_aware))
            }
            P::Greedy | P::GreedyTuned => run(world, &mut settings.greedy(world)),
            P::GreedyForecast => run(
                world,
                &mut analytic(world, Outlook::Forecast, settings.greedy_forecast),
            ),
            P::Clairvoyant => clairvoyant(world, settings.clairvoyant),
            P::Trimtab => run_without_fallback(world, trimtab()?)?,
            P::TrimtabPpo => {
                let planner = Planner::with_policy(MigrationNetwork::load(
                    self.migration_model,
                    self.engine,
                )?);
                run_without_fallback(world, trimtab()?.with_planner(planner))?
            }
        })
    }
}

/// Runs the controller, and fails if any decision fell back from a model.
pub fn run_without_fallback(world: &World, mut controller: Controller) -> Result<Run, RunError> {
    let run = run(world, &mut controller);
    match controller.fallbacks() {
        0 => Ok(run),
        count => Err(RunError::ModelFailed(count)),
    }
}

fn analytic(world: &World, outlook: Outlook, settings: Option<Greedy>) -> Controller {
    let mut heuristic = Heuristic {
        outlook,
        ..Heuristic::default()
    };
    let Some(settings) = settings else {
        return Controller::new(world, Scorer::with_heuristic(heuristic));
    };
    heuristic.variance_weight = settings.variance_weight.max(0.0);
    heuristic.room_weight = settings.room_weight.max(0.0);
    Controller::new(world, Scorer::with_heuristic(heuristic))
        .with_payback(Duration::from_mins(settings.payback_minutes.get().into()))
}

fn clairvoyant(world: &World, settings: Option<Greedy>) -> Run {
    let mut controller = analytic(world, Outlook::Foreseen, settings);
    let mut simulation = Simulation::new(world, &mut controller);
    while simulation.advance(&mut controller) {
        if simulation.step() >= world.scenario.history_steps() {
            controller.foresee(world, simulation.step());
        }
    }
    simulation.finish()
}

/// The default scheduler on the fewest nodes that leave nothing Pending and are seldom hot.
fn smallest_fixed_cluster(world: &World) -> Run {
    let nodes = world.nodes.len();
    let fewest = ((world.scenario.requested * nodes as f32) as usize).max(1);
    let sizes = (fewest..MAX_GROWTH * nodes).step_by(nodes.div_ceil(100));
    let on = |nodes| run(&world.resized(nodes), &mut DefaultScheduler);
    sizes
        .map(on)
        .find(|run| run.metrics.unfit_pods == 0.0 && run.metrics.hot_share <= PACKED_HOT_SHARE)
        .unwrap_or_else(|| on(MAX_GROWTH * nodes))
}
