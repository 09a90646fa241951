//! `trimtab simulate`: compares placement policies on a trace or on generated load.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use clap::ValueEnum;
use serde::Serialize;

use super::Failure;
use crate::model::Engine;
use crate::sim::STEP;
use crate::sim::compare::{CompareError, Comparison, Outcome, PolicyName};
use crate::sim::generator::Generator;
use crate::sim::scenario::Scenario;
use crate::store::trace::Trace;

const GENERATED: &str = "generated load (no --trace given)";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "NAME", default_value = "bursty")]
    scenario: ScenarioName,
    /// Usage to replay: CSV, plain or gzipped, with timestamp,workload,cpu,memory [default: generated load]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        default_value = "default,greedy,trimtab"
    )]
    policy: Vec<PolicyName>,
    /// How many clusters to draw and average over
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    seeds: u64,
    /// The ONNX model of the trimtab policy [default: the shipped one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// What runs the model
    #[arg(long, default_value_t)]
    engine: Engine,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum ScenarioName {
    /// 40 nodes of 16 to 64 cores at 55% CPU use, for two days
    Bursty,
}

#[derive(Serialize)]
struct Report {
    scenario: ScenarioName,
    load: String,
    seeds: u64,
    results: Vec<Outcome>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (trace, load) = match &args.trace {
        Some(path) => (
            Trace::read(path, STEP).map_err(Failure::input)?,
            path.display().to_string(),
        ),
        None => (Generator::default().trace(0), GENERATED.to_owned()),
    };
    let comparison = Comparison {
        scenario: match args.scenario {
            ScenarioName::Bursty => Scenario::bursty(),
        },
        trace: &trace,
        policies: &args.policy,
        seeds: args.seeds,
        model: args.model.as_deref(),
        engine: args.engine,
    };
    let results = comparison.run().map_err(|error| match error {
        CompareError::Scenario(cause) => Failure::input(anyhow!("{load}: {cause}")),
        other => Failure::input(other),
    })?;
    let report = Report {
        scenario: args.scenario,
        load,
        seeds: args.seeds,
        results,
    };
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write_table(&mut out, &report)?;
    }
    Ok(())
}

fn write_table(out: &mut impl Write, report: &Report) -> io::Result<()> {
    writeln!(
        out,
        "Scenario {} on {}, seeds: {}. A lower objective is better.\n",
        name_of(&report.scenario),
        report.load,
        report.seeds
    )?;
    writeln!(
        out,
        "policy    objective  imbalance      hot    delay  CPU use  memory > 95%  nodes  unfit pods"
    )?;
    for Outcome { policy, figures } in &report.results {
        writeln!(
            out,
            "{:<8} {:>10.4} {:>10.4} {:>7.2}% {:>8.2} {:>7.1}% {:>12.2}% {:>6.1} {:>11.1}",
            name_of(policy),
            figures.objective,
            figures.imbalance,
            100.0 * figures.hot_share,
            figures.delay,
            100.0 * figures.utilization,
            100.0 * figures.memory_pressure_share,
            figures.nodes_in_use,
            figures.unfit_pods,
        )?;
    }
    Ok(())
}

fn name_of(value: &impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}
