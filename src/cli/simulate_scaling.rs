//! `trimtab simulate-scaling`: compares autoscalers.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::flags::{Services, describe};
use super::output::{check_writable, print_columns, print_json};
use super::{Failure, progress};
use crate::decide::scale::DEFAULT_SUCCESS_RATE;
use crate::flags::within;
use crate::model::Engine;
use crate::sim::scaling::STEP;
use crate::sim::scaling::compare::{PolicyName, PolicyRunner, compare};
use crate::sim::scaling::curve::Curve;
use crate::sim::scaling::generator::{self, Load};
use crate::sim::scaling::report::Report;
use crate::sim::scaling::world::{Variation, World};
use crate::store::calls::Application;
use crate::store::output::write_file;
use crate::store::requests::Requests;

/// Compare autoscalers on a request trace or on generated load
#[derive(clap::Args)]
pub struct Args {
    /// Requests to replay: CSV, plain or gzipped, with timestamp,service,rate [default: generated load]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// What to generate without a trace
    #[arg(long, default_value = "daily", conflicts_with = "trace")]
    load: Load,
    /// Call graphs: CSV with application,caller,callee,calls, where USER calls the entry [default: generated]
    #[arg(long, value_name = "FILE", conflicts_with = "services")]
    graph: Option<PathBuf>,
    #[command(flatten)]
    services: Services,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    policy: Vec<PolicyName>,
    /// How many sets of five applications to draw and average over
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// Give the agents neither rate, latency, queue nor errors
    #[arg(long)]
    cpu_only: bool,
    /// The success rate that the agents are asked for, in percent
    #[arg(long, value_name = "N", default_value_t = 100.0 * DEFAULT_SUCCESS_RATE, value_parser = within(50.0..=99.99_f32))]
    success_percent: f32,
    /// How the services slow down as they fill
    #[arg(long, default_value = "queue")]
    curve: Curve,
    /// The actor of the policy trimtab [default: the shipped one]
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// The actor of the policy independent [default: the shipped one]
    #[arg(long, value_name = "FILE")]
    independent_model: Option<PathBuf>,
    /// What runs the models
    #[arg(long, default_value_t)]
    engine: Engine,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write an HTML page with charts and the table
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    check_writable(&args.report)?;
    let report = simulate(&args).map_err(Failure::input)?;
    let page = args
        .report
        .as_ref()
        .map(|path| write_file(path, report.html()));
    if args.json {
        print_json(&report)?;
    } else {
        print_columns(&report.text())?;
    }
    Ok(page.unwrap_or(Ok(()))?)
}

fn simulate(args: &Args) -> Result<Report> {
    let requests = match &args.trace {
        Some(path) => Requests::read(path, STEP)?,
        None => generator::requests(args.load, 0),
    };
    let applications = match &args.graph {
        Some(path) => Application::read_all(path)?,
        None => generator::applications(args.services.range()),
    };
    let generated = match args.load {
        Load::Daily => "load",
        Load::FlashCrowd => "flash crowds",
    };
    let load = describe(generated, "trace", args.trace.as_ref());
    let variation = Variation {
        cpu_only: args.cpu_only,
        success_rate: args.success_percent / 100.0,
        curve: args.curve,
        ..Variation::default()
    };
    let worlds = (0..args.seeds).map(|seed| World::draw(&requests, &applications, variation, seed));
    let worlds: Vec<_> = worlds
        .collect::<Result<_>>()
        .with_context(|| load.clone())?;

    let policies = match &args.policy[..] {
        [] => PolicyName::value_variants(),
        named => named,
    };
    let runner = PolicyRunner {
        model: args.model.as_deref(),
        independent_model: args.independent_model.as_deref(),
        engine: args.engine,
    };
    let bar = progress::bar(policies.len());
    Ok(Report {
        results: compare(&worlds, policies, &runner, || bar.inc(1))?,
        load,
        graphs: describe("call graphs", "graph", args.graph.as_ref()),
        seeds: args.seeds,
        success_percent: args.success_percent,
        curve: args.curve,
        cpu_only: args.cpu_only,
    })
}
