//! Flags and parsers of values that several subcommands share.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result, ensure};

use crate::flags::{duration, within};
use crate::sim::scaling::generator;
use crate::sim::scenario::DAY;

#[derive(clap::Args)]
pub struct Services {
    /// In each generated application [default: from 2 to 10]
    #[arg(long, value_name = "N", value_parser = within(1..=100_usize))]
    services: Option<usize>,
}

impl Services {
    pub fn range(&self) -> RangeInclusive<usize> {
        self.services
            .map_or(generator::SERVICES, |count| count..=count)
    }
}

pub fn between(min: Duration, max: Duration) -> impl Fn(&str) -> Result<Duration> + Clone {
    move |text| {
        let duration = duration::parse(text).map_err(Error::msg)?;
        let [from, to] = [min, max].map(|end| match end.as_secs() / DAY.as_secs() {
            0 => humantime::format_duration(end).to_string(),
            days => format!("{days}d"),
        });
        ensure!(
            (min..=max).contains(&duration),
            "it must be from {from} to {to}"
        );
        Ok(duration)
    }
}

pub fn positive_duration(text: &str) -> Result<Duration> {
    let duration = duration::parse(text).map_err(Error::msg)?;
    ensure!(!duration.is_zero(), "it must be above zero");
    Ok(duration)
}

/// What to call an input that is generated unless `--flag` names a file.
pub fn describe(what: &str, flag: &str, path: Option<&PathBuf>) -> String {
    path.map_or_else(
        || format!("generated {what} (no --{flag} given)"),
        |path| path.display().to_string(),
    )
}
