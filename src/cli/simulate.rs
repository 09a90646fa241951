//! `trimtab simulate` compares placement policies, and `trimtab tune` finds the baselines' best settings.

mod recorded;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::train::{check_writable, progress_bar};
use super::{Failure, replay};
use crate::model::Engine;
use crate::sim::STEP;
use crate::sim::compare::compare;
use crate::sim::generator::Generator;
use crate::sim::lineup::{Lineup, PolicyName, Tuning};
use crate::sim::network::Sources;
use crate::sim::replay::study::Study;
use crate::sim::report::Report;
use crate::sim::scenario::{Base, Scenario};
use crate::sim::tune;
use crate::sim::world::World;
use crate::store::network::{RoundTrips, Traffic};
use crate::store::trace::Trace;

#[derive(clap::Args)]
#[command(mut_arg("recording", |flag| flag.conflicts_with_all(["scenario", "trace", "latency", "graph", "watched", "interval"])))]
pub struct Args {
    #[command(flatten)]
    setting: Setting,
    #[command(flatten)]
    source: replay::Source,
    /// The Q-network of the learned policies [default: the shipped one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The migration policy of trimtab-ppo [default: the shipped one]
    #[arg(long, value_name = "FILE")]
    migration_model: Option<PathBuf>,
    /// How soon a learned policy's move must have earned its cost [default: as shipped]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    payback: Option<Duration>,
    /// What runs the models
    #[arg(long, default_value_t)]
    engine: Engine,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Write each seed's nodes, pods and placements here
    #[arg(long, value_name = "DIR")]
    log: Option<PathBuf>,
    /// Also write an HTML page with heat maps and the table
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Setting {
    /// bursty, dense, edge, pack, large, autoscaled, or a YAML file
    #[arg(long, value_name = "NAME", default_value = "bursty")]
    scenario: String,
    /// Usage to replay: CSV, plain or gzipped, with timestamp,workload,cpu,memory [default: generated load]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// A square matrix of round trips in ms, for a scenario with traffic [default: generated]
    #[arg(long, value_name = "FILE")]
    latency: Option<PathBuf>,
    /// Traffic between services as JSON, for a scenario with traffic [default: generated]
    #[arg(long, value_name = "FILE")]
    graph: Option<PathBuf>,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    policy: Vec<PolicyName>,
    /// How many clusters to draw and average over [default: 8; 2 for large; 1 for a recording]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000))]
    seeds: Option<u64>,
    /// 0 compares placement alone [default: the scenario's]
    #[arg(long, value_name = "N")]
    moves_per_step: Option<usize>,
    /// How much history the policies see before they act [default: all, a day]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    watched: Option<Duration>,
    /// Between samples [default: 5m; less for a short recording]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    step: Option<Duration>,
    /// Between rounds of moves [default: every step]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    interval: Option<Duration>,
    /// Settings of the tuned baselines, from `trimtab tune` [default: the stored ones]
    #[arg(long, value_name = "FILE")]
    tuned: Option<PathBuf>,
}

fn positive_duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero(), "it must be above zero");
    Ok(duration)
}

/// What the flags name, read and checked.
struct Inputs {
    scenario: Scenario,
    trace: Trace,
    /// What to call the trace.
    load: String,
    sources: Sources,
    policies: Vec<PolicyName>,
    tuned: Tuning,
}

pub fn describe(what: &str, flag: &str, path: Option<&PathBuf>) -> String {
    path.map_or_else(
        || format!("generated {what} (no --{flag} given)"),
        |path| path.display().to_string(),
    )
}

impl Setting {
    fn tuning(&self, base: Base) -> Result<Tuning> {
        let Some(path) = &self.tuned else {
            return Ok(Tuning::stored(base)?);
        };
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        read().with_context(|| path.display().to_string())
    }

    fn read(&self) -> Result<Inputs> {
        let named = Scenario::named(&self.scenario)?;
        let scenario = Scenario {
            seeds: self.seeds.unwrap_or(named.seeds),
            moves_per_step: self.moves_per_step.unwrap_or(named.moves_per_step),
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
        let mut sources = Sources::generated();
        if let Some(path) = &self.latency {
            sources.round_trips = RoundTrips::read(path)?;
        }
        if let Some(path) = &self.graph {
            sources.traffic = Traffic::read(path)?;
        }
        let tuned = self.tuning(scenario.base)?;
        let trace = match &self.trace {
            Some(path) => Trace::read(path, scenario.step)?,
            None => {
                let week = Generator::default();
                let steps =
                    scenario
                        .steps()
                        .max(if scenario.step == STEP { week.steps } else { 0 });
                Generator {
                    steps,
                    step: scenario.step,
                    ..week
                }
                .trace(0)
            }
        };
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
            tuned,
        })
    }
}

impl Inputs {
    fn draw(&self, seed: u64) -> Result<World<'_>> {
        let world = self
            .scenario
            .draw(&self.trace, seed)
            .with_context(|| self.load.clone())?;
        Ok(world.connected(&self.sources))
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    let page = args.report.as_deref();
    page.map(check_writable)
        .transpose()
        .map_err(Failure::input)?;
    match &args.source.recording {
        Some(location) => args.print(
            &recorded::replay(&args, location)?,
            Study::text,
            Study::html,
        ),
        None => args.print(
            &simulate(&args).map_err(Failure::input)?,
            Report::text,
            Report::html,
        ),
    }
}

type Render<T> = fn(&T) -> Result<String, std::fmt::Error>;

impl Args {
    fn print<T: serde::Serialize>(
        &self,
        report: &T,
        text: Render<T>,
        html: Render<T>,
    ) -> Result<(), Failure> {
        if let Some(path) = &self.report {
            fs::write(path, html(report)?).with_context(|| path.display().to_string())?;
        }
        let text = if self.json {
            serde_json::to_string_pretty(report)? + "\n"
        } else {
            text(report)?
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }

    fn lineup(&self, tuned: Tuning) -> Lineup<'_> {
        Lineup {
            tuned,
            model: self.model.as_deref(),
            migration_model: self.migration_model.as_deref(),
            engine: self.engine,
            payback: self.payback,
        }
    }
}

fn simulate(args: &Args) -> Result<Report> {
    let setting = &args.setting;
    let inputs = setting.read()?;
    let lineup = args.lineup(inputs.tuned);
    let seeds = inputs.scenario.seeds;
    let bar = progress_bar(seeds as usize * inputs.policies.len());
    let results = compare(
        |seed| inputs.draw(seed),
        seeds,
        &inputs.policies,
        &lineup,
        args.log.as_deref(),
        || bar.inc(1),
    )?;
    let network = inputs.scenario.traffic.then(|| {
        let round_trips = describe("round trips", "latency", setting.latency.as_ref());
        format!(
            "{round_trips} and {}",
            describe("traffic", "graph", setting.graph.as_ref())
        )
    });
    Ok(Report {
        scenario: setting.scenario.clone(),
        load: inputs.load,
        network,
        seeds,
        settings: inputs.scenario,
        results,
    })
}

pub fn tune(setting: Setting) -> Result<(), Failure> {
    let inputs = setting.read().map_err(Failure::input)?;
    let worlds: Result<Vec<_>> = (0..inputs.scenario.seeds)
        .map(|seed| inputs.draw(seed))
        .collect();
    let found = |policy, score| eprintln!("{policy}: {score:.4}");
    let tuned = tune::tune(
        &worlds.map_err(Failure::input)?,
        &inputs.policies,
        inputs.tuned,
        found,
    )?;
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string_pretty(&tuned)?
    )?)
}
