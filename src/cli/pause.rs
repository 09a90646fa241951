//! `trimtab pause`, `trimtab resume` and `trimtab drain`

use std::time::Duration;

use super::connection::NamespaceArg;
use super::{Failure, block_on};
use crate::live::index::control::StateConfigMaps;
use crate::live::rebalancer;
use crate::live::runtime::client::Client;
use crate::live::runtime::{lease, telemetry, within_deadline};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespace: NamespaceArg,
    /// A note for whoever finds trimtab paused
    #[arg(long, default_value = "trimtab pause")]
    reason: String,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    namespace: NamespaceArg,
    /// How long to wait for the moves to end
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

async fn connect(namespace: NamespaceArg) -> Result<(Client, String), Failure> {
    let client = namespace.connect().await?;
    let namespace = client.default_namespace().to_owned();
    // A pause in the wrong namespace would otherwise seem to have worked.
    if let Ok(false) = within_deadline(lease::has_run(client.clone())).await {
        if let Some(home) = within_deadline(lease::homes(client.clone()))
            .await
            .unwrap_or_default()
            .first()
        {
            return Err(Failure::input(anyhow::anyhow!(
                "no trimtab has run in namespace {namespace}; pass --namespace {home}"
            )));
        }
        eprintln!("warning: no trimtab has run in namespace {namespace}");
    }
    Ok((client, namespace))
}

pub fn pause(args: Args) -> Result<(), Failure> {
    block_on(async {
        let (client, namespace) = connect(args.namespace).await?;
        within_deadline(StateConfigMaps::new(client).pause(&args.reason)).await?;
        println!("Paused trimtab in namespace {namespace}.");
        Ok(())
    })
}

pub fn resume(namespace: NamespaceArg) -> Result<(), Failure> {
    block_on(async {
        let (client, namespace) = connect(namespace).await?;
        let before = within_deadline(StateConfigMaps::new(client).resume()).await?;
        let trips = before.trips();
        for trip in &trips {
            println!("Reset the breaker, which had tripped on {trip}.");
        }
        let done = if before.paused || !trips.is_empty() {
            "Resumed"
        } else {
            "Nothing was holding"
        };
        println!("{done} trimtab in namespace {namespace}.");
        Ok(())
    })
}

pub fn drain(args: DrainArgs) -> Result<(), Failure> {
    telemetry::start_logging(&telemetry::Settings::for_terminal());
    block_on(async {
        let (client, namespace) = connect(args.namespace).await?;
        rebalancer::drain(client, args.timeout).await?;
        println!(
            "No move is under way. trimtab in namespace {namespace} is paused, and safe to remove."
        );
        Ok(())
    })
}
