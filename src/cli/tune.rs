//! `trimtab tune`: finds the baselines' best settings.

use std::path::PathBuf;

use super::Failure;
use super::output::print_json;
use super::simulate::ScenarioArgs;
use crate::sim::tune::tune;
use crate::store::trace::Trace;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    setting: ScenarioArgs,
    /// A further trace, to find one setting for them all; may be repeated
    #[arg(long, value_name = "FILE")]
    also_trace: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let inputs = args.setting.read().map_err(Failure::input)?;
    let others = args
        .also_trace
        .iter()
        .map(|it| Trace::read(it, inputs.scenario.step));
    let others: Vec<_> = others.collect::<Result<_, _>>().map_err(Failure::input)?;
    let mut worlds = Vec::new();
    for seed in 0..inputs.scenario.seeds {
        worlds.push(inputs.draw(seed).map_err(Failure::input)?);
        for trace in &others {
            worlds.push(inputs.draw_on(trace, seed).map_err(Failure::input)?);
        }
    }
    let found = |policy, score| eprintln!("{policy}: {score:.4}");
    print_json(&tune(&worlds, &inputs.policies, inputs.tuned, found)?)
}
