//! `--recording`, as `simulate` and `train` take it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::flags::between;
use super::{Failure, block_on, load_config};
use crate::sim::replay::Recording;
use crate::sim::scenario::DAY;
use crate::sim::world::Config;
use crate::store::bucket::Location;
use crate::store::recording::{self, Selection};

#[derive(clap::Args)]
#[group(skip)]
pub struct Source {
    /// Your own cluster's history, from `trimtab record`: a folder, one of its files, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "PATH")]
    pub recording: Option<Location>,
    /// Only this much of the recording's end, such as 7d
    #[arg(long, value_name = "TIME", requires = "recording", value_parser = between(Duration::from_secs(1), 3650 * DAY))]
    pub last: Option<Duration>,
    /// The config file of `serve`, whose rules for placing and moving pods then hold in the replay
    #[arg(long, value_name = "FILE", requires = "recording")]
    pub config: Option<PathBuf>,
}

impl Source {
    pub fn terms(&self) -> Result<Config, Failure> {
        let config = load_config(self.config.as_deref())?;
        let scope = config.extender.scope();
        Ok(Config {
            namespaces: scope.namespaces,
            pods: scope.pods,
            rules: config.rules(),
            placement: config.placement,
            schedulers: config.rebalancer.scheduler_names,
        })
    }

    pub fn read(
        &self,
        location: &Location,
        step: Option<Duration>,
        terms: Config,
    ) -> Result<Recording, Failure> {
        let read = async {
            let whole = |step: Duration| step.subsec_nanos() == 0 && step <= DAY;
            ensure!(
                step.is_none_or(whole),
                "--step must be whole seconds, up to a day"
            );
            let last = self.last;
            recording::read(location, Selection { step, last }).await
        };
        let timeline = block_on(async { read.await.map_err(Failure::input) })?;
        for warning in &timeline.warnings {
            eprintln!("warning: {warning}");
        }
        Ok(Recording::new(timeline, terms))
    }
}
