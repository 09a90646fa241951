//! `trimtab doctor`

use std::path::PathBuf;

use super::output::{print_columns, print_json};
use super::place::AdminPort;
use super::{Failure, block_on, load_config};
use crate::live::{self, Verdict};

/// Check everything that trimtab depends on, and say how to mend what is wrong
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    admin: AdminPort,
    /// The settings to check the cluster against while no trimtab is running
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let config = load_config(args.config.as_deref())?;
    block_on(async {
        let findings = live::diagnose(
            args.admin.place.connect().await?,
            args.admin.url.as_ref(),
            config,
        )
        .await?;
        if args.json {
            print_json(&findings)?;
        } else {
            let plain = |text: &str| text.replace(char::is_control, " ");
            let lines = findings.iter().map(|finding| {
                let remedy = finding
                    .remedy
                    .as_ref()
                    .map(|remedy| format!("\t\tto mend: {}\n", plain(remedy)))
                    .unwrap_or_default();
                format!(
                    "{}\t{}\t{}\n{remedy}",
                    format!("{:?}", finding.verdict).to_uppercase(),
                    finding.check,
                    plain(&finding.detail)
                )
            });
            print_columns(&lines.collect::<String>())?;
        }
        match findings
            .iter()
            .filter(|finding| finding.verdict == Verdict::Fail)
            .count()
        {
            0 => Ok(()),
            failed => Err(anyhow::anyhow!("{failed} of {} checks failed", findings.len()).into()),
        }
    })
}
