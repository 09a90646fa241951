//! The flags that say what `simulate` and `tune` play on, and the reading of the files that they name.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::cli::flags::{describe, positive_duration};
use crate::sim::STEP;
use crate::sim::generator::Generator;
use crate::sim::network::NetworkData;
use crate::sim::runner::{PolicyName, Tuning};
use crate::sim::scenario::{Base, Scenario};
use crate::sim::world::World;
use crate::store::network::{RoundTrips, Traffic};
use crate::store::trace::Trace;

#[derive(clap::Args)]
pub struct ScenarioArgs {
    /// bursty, dense, edge, pack, large, autoscaled, fleet, or a YAML file
    #[arg(long, value_name = "NAME", default_value = "bursty")]
    pub(super) scenario: String,
    /// Usage to replay: CSV, plain or gzipped, with timestamp,workload,cpu,memory [default: generated load]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// A square matrix of round trips in ms, for a scenario with traffic [default: generated]
    #[arg(long, value_name = "FILE")]
    latency: Option<PathBuf>,
    /// Traffic between services as JSON, for a scenario with traffic [default: generated]
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// The policies to run; `tune` searches those that have settings [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub(super) policy: Vec<PolicyName>,
    /// How many clusters to draw and average over [default: 8; 2 for large; 4 for a recording]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000))]
    pub(super) seeds: Option<u64>,
    /// 0 compares placement alone [default: the scenario's]
    #[arg(long, value_name = "N")]
    pub(super) moves_per_step: Option<usize>,
    /// A cap for every policy [default: the shipped limits.perHour for trimtab, and none for others]
    #[arg(long, value_name = "N")]
    pub(super) moves_per_hour: Option<usize>,
    /// How much history the policies see before they act [default: all, a day]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    watched: Option<Duration>,
    /// Between samples [default: 5m; less for a short recording]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub(super) step: Option<Duration>,
    /// Between rounds of moves [default: every step]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    interval: Option<Duration>,
    /// Settings of the tuned baselines, from `trimtab tune` [default: the stored ones]
    #[arg(long, value_name = "FILE")]
    tuned: Option<PathBuf>,
}

/// What the flags name, read and checked.
pub struct Inputs {
    pub scenario: Scenario,
    trace: Trace,
    /// What to call the trace.
    pub load: String,
    sources: NetworkData,
    /// What to call the sources, if the scenario has traffic.
    pub network: Option<String>,
    pub policies: Vec<PolicyName>,
    pub tuned: Tuning,
}

impl ScenarioArgs {
    pub(super) fn tuning(&self, base: Base) -> Result<Tuning> {
        let Some(path) = &self.tuned else {
            return Ok(Tuning::stored(base)?);
        };
        let read = || anyhow::Ok(serde_json::from_reader(BufReader::new(File::open(path)?))?);
        read().with_context(|| path.display().to_string())
    }

    pub fn read(&self) -> Result<Inputs> {
        let named = Scenario::named(&self.scenario)?;
        let scenario = Scenario {
            seeds: self.seeds.unwrap_or(named.seeds),
            moves_per_step: self.moves_per_step.unwrap_or(named.moves_per_step),
            moves_per_hour: self.moves_per_hour.or(named.moves_per_hour),
            watched: self.watched.or(named.watched),
            step: self.step.unwrap_or(named.step),
            interval: self.interval.or(named.interval),
            ..named
        };
        scenario.check()?;
        ensure!(
            scenario.traffic || (self.latency.is_none() && self.graph.is_none()),
            "--latency and --graph need a scenario with traffic, such as edge"
        );
        let mut sources = NetworkData::generated();
        if let Some(path) = &self.latency {
            sources.round_trips = RoundTrips::read(path)?;
        }
        if let Some(path) = &self.graph {
            sources.traffic = Traffic::read(path)?;
        }
        let tuned = self.tuning(scenario.base)?;
        let trace = match &self.trace {
            Some(path) => Trace::read(path, scenario.step)?,
            None => generated_load(&scenario),
        };
        let network = scenario.traffic.then(|| {
            let round_trips = describe("round trips", "latency", self.latency.as_ref());
            let traffic = describe("traffic", "graph", self.graph.as_ref());
            format!("{round_trips} and {traffic}")
        });
        Ok(Inputs {
            policies: if self.policy.is_empty() {
                PolicyName::all_for(&scenario)
            } else {
                self.policy.clone()
            },
            load: describe("load", "trace", self.trace.as_ref()),
            scenario,
            trace,
            sources,
            network,
            tuned,
        })
    }
}

impl Inputs {
    pub fn draw(&self, seed: u64) -> Result<World<'_>> {
        (self.draw_on(&self.trace, seed)).with_context(|| self.load.clone())
    }

    pub fn draw_on<'a>(&self, trace: &'a Trace, seed: u64) -> Result<World<'a>> {
        Ok(self.scenario.draw(trace, seed)?.connected(&self.sources))
    }
}

/// A week of load at the usual step, and otherwise as much as the scenario replays.
pub fn generated_load(scenario: &Scenario) -> Trace {
    let week = Generator::default();
    let min_steps = if scenario.step == STEP { week.steps } else { 0 };
    let generator = Generator {
        steps: scenario.steps().max(min_steps),
        step: scenario.step,
        ..week
    };
    generator.trace(0)
}
