//! `trimtab advise`

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::flags::describe;
use super::output::{all_written, check_writable, print_columns, print_json};
use super::simulate::generated_load;
use super::{Failure, progress, replay};
use crate::advise::patches::{Folder, VALUES_FILE};
use crate::advise::{NextStep, RUNS_PER_SEED, Report, Subject, advise};
use crate::live::config::Config;
use crate::sim::scenario::Scenario;
use crate::store::bucket::Location;
use crate::store::output::write_file;
use crate::store::prices::Prices;
use crate::store::trace::Trace;

/// Size each workload's requests from a recording, and replay what that saves in nodes and money
///
/// It installs nothing, and writes nothing to a cluster.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("cluster").required(true).args(["recording", "scenario"]))]
pub struct Args {
    #[command(flatten)]
    source: replay::Source,
    /// A generated cluster in place of a recording: fleet, or any other of `simulate`
    #[arg(long, value_name = "NAME", conflicts_with = "patches")]
    scenario: Option<String>,
    /// The usage that the scenario replays [default: generated load]
    #[arg(long, value_name = "FILE", conflicts_with = "recording")]
    trace: Option<PathBuf>,
    /// Hourly prices as CSV, with instance_type,price and optionally capacity_type. Rows named core and GiB give rates
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Write patches for kustomize and `kubectl patch` here, with trimtab's Helm values
    #[arg(long, value_name = "DIR")]
    patches: Option<PathBuf>,
    /// Also write an HTML page
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// How many replays to average over [default: 4, or fewer for a large cluster]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=64))]
    seeds: Option<u64>,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    check_writable(&args.report)?;
    let prices = args.prices.as_deref().map(Prices::read).transpose();
    let prices = prices.map_err(Failure::input)?;
    let config = args
        .source
        .config
        .as_deref()
        .map(Config::load_keys)
        .transpose();
    let config = config.map_err(Failure::input)?.unwrap_or_default();
    let folder = args.patches.as_deref().map(Folder::create).transpose();
    let folder = folder.map_err(Failure::input)?;

    let report = match &args.source.recording {
        Some(location) => args.advise_on_recording(location, prices.as_ref())?,
        None => args
            .advise_on_scenario(prices.as_ref())
            .map_err(Failure::input)?,
    };
    let next_step = args.next_step(&report);
    let mut written = Vec::new();
    if let Some(path) = &args.report {
        written.push(write_file(path, report.html(&next_step)).map_err(Into::into));
    }
    if let Some(folder) = folder {
        written.push(folder.write(&report, &config).map(|patches| {
            eprintln!("Wrote patches for {} workloads and {} HPAs.", patches.workloads, patches.hpas);
            if patches.by_hand > 0 {
                eprintln!(
                    "warning: {} workloads have advice and no patch: their containers were not recorded, or their \
                     kind has no pod template to patch",
                    patches.by_hand
                );
            }
        }));
    }
    if args.json {
        print_json(&report.json())?;
    } else {
        print_columns(&report.text(&next_step)?)?;
    }
    Ok(all_written(written)?)
}

impl Args {
    fn advise_on_recording(
        &self,
        location: &Location,
        prices: Option<&Prices>,
    ) -> Result<Report, Failure> {
        let mut recording = self.source.read(location, None, self.source.terms()?)?;
        recording.estimate_background_usage(Subject::split_of(&recording));
        let subject = Subject::recorded(&recording).map_err(Failure::input)?;
        let seeds = 0..self.seeds.unwrap_or(subject.default_seeds());
        let trials = Vec::from_iter(seeds.map(|seed| (&subject, seed)));
        (self.advise(location.to_string(), &trials, prices)).map_err(Failure::input)
    }

    fn advise_on_scenario(&self, prices: Option<&Prices>) -> Result<Report> {
        let name = self.scenario.as_deref().unwrap_or_default();
        let scenario = Scenario::named(name)?;
        let trace = match &self.trace {
            Some(path) => Trace::read(path, scenario.step)?,
            None => generated_load(&scenario),
        };
        let draw = |seed| anyhow::Ok(Subject::sampled(scenario.draw(&trace, seed)?));
        let mut subjects = vec![draw(0)?];
        for seed in 1..self.seeds.unwrap_or(subjects[0].default_seeds()) {
            subjects.push(draw(seed)?);
        }
        let load = describe("load", "trace", self.trace.as_ref());
        let trials = Vec::from_iter(subjects.iter().zip(0..));
        self.advise(format!("{name} with {load}"), &trials, prices)
    }

    fn advise(
        &self,
        name: String,
        trials: &[(&Subject, u64)],
        prices: Option<&Prices>,
    ) -> Result<Report> {
        if let Some((path, prices)) = self.prices.as_ref().zip(prices)
            && !trials[0].0.has_any_price(prices)
        {
            return Err(anyhow!(
                "{}: no node has a price in it; name the nodes' instance types, or add rows for `core` and `GiB`",
                path.display()
            ));
        }
        let bar = progress::bar(RUNS_PER_SEED * trials.len());
        advise(name, trials, prices, || bar.inc(1))
    }

    fn next_step(&self, report: &Report) -> NextStep {
        let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let path = |path: &Path| quoted(&path.to_string_lossy());
        let (purpose, command) = match (&self.source.recording, &self.patches) {
            (Some(_), Some(folder)) if !report.is_too_short() && !report.lacks_containers() => (
                "Install trimtab with the settings of the replay, hand it your namespaces, and then merge the patches:",
                format!(
                    "helm upgrade --install trimtab manifests/chart -n trimtab --create-namespace \
                     --reset-then-reuse-values \
                     --set image.repository=$IMAGE,webhook.enabled=true -f {}",
                    path(&folder.join(VALUES_FILE))
                ),
            ),
            (Some(recording), None) if !report.is_too_short() && !report.lacks_containers() => {
                let config = self.source.config.as_deref();
                let config = config.map(|it| format!(" --config {}", path(it)));
                let last = self
                    .source
                    .last
                    .map(|it| format!(" --last {}s", it.as_secs()));
                (
                    "Write the patches:",
                    format!(
                        "trimtab advise --recording {}{}{} --patches patches",
                        quoted(&recording.to_string()),
                        last.unwrap_or_default(),
                        config.unwrap_or_default()
                    ),
                )
            }
            _ => (
                "Record a week of your cluster, with its containers, limits and HPAs, to get patches:",
                "trimtab record --since 7d --prometheus http://localhost:9090 --out last-week"
                    .into(),
            ),
        };
        NextStep {
            purpose: if self.patches.is_some() && report.changes_hpas() {
                format!(
                    "An HPA may scale in if its target is raised before its pods have rolled; see its patch. {purpose}"
                )
            } else {
                purpose.into()
            },
            command,
        }
    }
}
