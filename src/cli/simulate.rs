//! `trimtab simulate`: compares placement policies.

mod recorded;
mod scenario;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::flags::positive_duration;
use super::output::{all_written, check_writable, print_json};
use super::{Failure, progress, replay};
use crate::model::Engine;
use crate::sim::compare::compare;
use crate::sim::log::Log;
use crate::sim::replay::evaluate::ReplayReport;
use crate::sim::report::Report;
use crate::sim::runner::{PolicyRunner, Tuning};
use crate::store::output::write_file;
pub use scenario::{ScenarioArgs, generated_load};

#[derive(clap::Args)]
#[command(mut_arg("recording", |flag| flag.conflicts_with_all(["scenario", "trace", "latency", "graph", "watched", "interval"])))]
pub struct Args {
    #[command(flatten)]
    setting: ScenarioArgs,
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

pub fn run(args: Args) -> Result<(), Failure> {
    check_writable(&args.report)?;
    let log = args.log.as_deref().map(Log::create).transpose();
    let log = log.map_err(Failure::input)?;
    match &args.source.recording {
        Some(location) => args.print(
            &recorded::replay(&args, location, log.as_ref())?,
            log,
            ReplayReport::text,
            ReplayReport::html,
        ),
        None => args.print(
            &simulate(&args, log.as_ref()).map_err(Failure::input)?,
            log,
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
        log: Option<Log>,
        text: Render<T>,
        html: Render<T>,
    ) -> Result<(), Failure> {
        let mut written = Vec::from_iter(log.map(Log::finish));
        if let Some(path) = &self.report {
            written.push(write_file(path, html(report)?).map_err(Into::into));
        }
        if self.json {
            print_json(report)?;
        } else {
            io::stdout().write_all(text(report)?.as_bytes())?;
        }
        Ok(all_written(written)?)
    }

    fn runner(&self, tuned: Tuning) -> PolicyRunner<'_> {
        PolicyRunner {
            tuned,
            model: self.model.as_deref(),
            migration_model: self.migration_model.as_deref(),
            engine: self.engine,
            payback: self.payback,
        }
    }
}

fn simulate(args: &Args, log: Option<&Log>) -> Result<Report> {
    let setting = &args.setting;
    let inputs = setting.read()?;
    let runner = args.runner(inputs.tuned);
    let seeds = inputs.scenario.seeds;
    let bar = progress::bar(seeds as usize * inputs.policies.len());
    let results = compare(
        |seed| inputs.draw(seed),
        seeds,
        &inputs.policies,
        &runner,
        log,
        || bar.inc(1),
    )?;
    Ok(Report {
        scenario: setting.scenario.clone(),
        load: inputs.load,
        network: inputs.network,
        seeds,
        settings: inputs.scenario,
        results,
    })
}
