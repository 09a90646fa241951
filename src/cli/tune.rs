//! `trimtab tune`: finds the baselines' best settings.

use super::Failure;
use super::output::print_json;
use super::simulate::ScenarioArgs;
use crate::sim::tune::tune;

pub fn run(setting: ScenarioArgs) -> Result<(), Failure> {
    let inputs = setting.read().map_err(Failure::input)?;
    let worlds = (0..inputs.scenario.seeds).map(|seed| inputs.draw(seed));
    let worlds: Vec<_> = worlds.collect::<Result<_, _>>().map_err(Failure::input)?;
    let found = |policy, score| eprintln!("{policy}: {score:.4}");
    print_json(&tune(&worlds, &inputs.policies, inputs.tuned, found)?)
}
