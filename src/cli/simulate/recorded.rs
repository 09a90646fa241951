//! `trimtab simulate --recording`

use super::Args;
use crate::cli::{Failure, progress};
use crate::decide::objective::Objective;
use crate::sim::log::Log;
use crate::sim::replay::evaluate::{ReplayInputs, ReplayReport, evaluate};
use crate::sim::runner::PolicyName;
use crate::sim::scenario::Base;
use crate::store::bucket::Location;

/// The seed breaks the scheduler's ties, and that alone changes the hot hours by a tenth or more.
const SEEDS: u64 = 4;
/// The policies that a recording is replayed under, unless others are named.
const REPLAYED: [PolicyName; 8] = [
    PolicyName::Default,
    PolicyName::Descheduler,
    PolicyName::Trimaran,
    PolicyName::DeschedulerTrimaran,
    PolicyName::Koordinator,
    PolicyName::Greedy,
    PolicyName::Trimtab,
    PolicyName::TrimtabPpo,
];

pub fn replay(
    args: &Args,
    location: &Location,
    log: Option<&Log>,
) -> Result<ReplayReport, Failure> {
    let setting = &args.setting;
    let mut terms = args.source.terms()?;
    let limits = &mut terms.rules.limits;
    limits.in_flight = setting.moves_per_step.unwrap_or(limits.in_flight);
    limits.per_hour = setting.moves_per_hour.unwrap_or(limits.per_hour);
    let base = match terms.placement.objective {
        Objective::Balance => Base::Bursty,
        Objective::Pack => Base::Pack,
    };
    let inputs = ReplayInputs {
        name: location.to_string(),
        policies: match &setting.policy[..] {
            [] => REPLAYED.into(),
            named => named.into(),
        },
        seeds: setting.seeds.unwrap_or(SEEDS),
        runner: args.runner(setting.tuning(base).map_err(Failure::input)?),
        log_to: log,
    };
    let recording = args.source.read(location, setting.step, terms)?;
    let bar = progress::bar(inputs.seeds as usize * inputs.policies.len());
    evaluate(&recording, inputs, || bar.inc(1)).map_err(Failure::input)
}
