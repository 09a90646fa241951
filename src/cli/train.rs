//! `trimtab train`: trains a model and writes it as ONNX.

mod common;
mod fine_tune;
mod results;
mod scaling;

use std::path::{Path, PathBuf};

use super::Failure;
use crate::decide::objective::Weights;
use crate::decide::scorer::ValueModel;
use crate::model::{Engine, Kind, MigrationNetwork, QNetwork};
use crate::train::{dqn, ppo};
use common::{CommonArgs, Job};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    model: Model,
}

#[derive(clap::Subcommand)]
enum Model {
    /// Train the Q-network that places pods and prices moves, by DQN
    #[command(
        mut_arg("steps", fine_tuning_default("2000")),
        mut_arg("episodes", fine_tuning_default("24")),
        mut_arg("learning_rate", fine_tuning_default("0.001"))
    )]
    Placement {
        #[command(flatten)]
        common: CommonArgs,
        #[command(flatten)]
        settings: dqn::Hyperparameters,
        /// Also write the range of each feature during training here, as JSON
        #[arg(long, value_name = "FILE")]
        ranges: Option<PathBuf>,
    },
    /// Train the policy that decides whether a pod migrates or stays, by PPO
    Migration {
        #[command(flatten)]
        common: CommonArgs,
        /// The Q-network that picks targets; its reward is used [default: the current one]
        #[arg(long, value_name = "FILE")]
        model: Option<PathBuf>,
        #[command(flatten)]
        settings: ppo::Hyperparameters,
    },
    /// Train the actor that the scaling agents share, by multi-agent PPO
    Scaling(scaling::Args),
}

/// Gives a flag another default for fine-tuning, which should keep most of what a model knows.
fn fine_tuning_default(value: &'static str) -> impl Fn(clap::Arg) -> clap::Arg {
    move |flag| {
        let help = format!(
            "{} [fine-tuning: {value}]",
            flag.get_help().cloned().unwrap_or_default()
        );
        let given = |other| (other, clap::builder::ArgPredicate::IsPresent, value);
        flag.default_value_ifs(["from", "recording"].map(given))
            .help(help)
    }
}

pub fn run(args: Args) -> Result<(), Failure> {
    match args.model {
        Model::Placement {
            common,
            settings,
            ranges,
        } => placement(&common, settings, ranges.as_deref()),
        Model::Migration {
            common,
            model,
            settings,
        } => migration(&common, &settings, model.as_deref()),
        Model::Scaling(args) => scaling::run(args),
    }
}

fn placement(
    common: &CommonArgs,
    mut settings: dqn::Hyperparameters,
    ranges: Option<&Path>,
) -> Result<(), Failure> {
    let setup = common.tuning.set_up(Kind::Placement, None)?;
    if let Some(start) = &setup.start {
        let hidden = start.layers.iter().skip(1);
        settings.hidden = hidden.map(|layer| layer.inputs()).collect();
        settings.inherit(start.reward);
    }
    if settings.return_steps > Some(1) {
        eprintln!("warning: --return-steps has no effect, since a transition is always one step");
    }
    // The provenance must record the reward's weights even where they are the defaults.
    settings.inherit(Weights::default());
    common.run(
        Job {
            kind: Kind::Placement,
            start: "greedy-tuned",
            ranges,
            setup: &setup,
            settings: &settings,
            seed: settings.seed,
            steps: settings.steps,
        },
        |curriculum, report| Ok(dqn::train(&settings, curriculum, setup.layers(), report)?),
        |trained, provenance| QNetwork::export(&trained.layers, settings.reward(), provenance),
    )
}

fn migration(
    common: &CommonArgs,
    settings: &ppo::Hyperparameters,
    model: Option<&Path>,
) -> Result<(), Failure> {
    if model.is_some() {
        QNetwork::load(model, Engine::Auto).map_err(Failure::input)?;
    }
    let setup = common.tuning.set_up(Kind::Migration, model)?;
    let load = || QNetwork::from_onnx(&setup.placement, Engine::Auto);
    let reward = load().map_err(Failure::input)?.weights();
    common.run(
        Job {
            kind: Kind::Migration,
            start: "the Q-network",
            ranges: None,
            setup: &setup,
            settings,
            seed: settings.seed,
            steps: settings.steps,
        },
        |curriculum, report| ppo::train(settings, curriculum, setup.layers(), load, report),
        |trained, provenance| MigrationNetwork::export(&trained.layers, reward, provenance),
    )
}
