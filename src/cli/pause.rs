//! `trimtab pause` and `trimtab resume`

use super::{Failure, block_on};
use crate::live::{self, Switchboard, within_deadline};

#[derive(clap::Args)]
pub struct Place {
    /// The namespace that trimtab runs in [default: that of the kubeconfig's context]
    #[arg(long, short)]
    namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// A note for whoever finds trimtab paused
    #[arg(long, default_value = "trimtab pause")]
    reason: String,
}

impl Place {
    async fn switchboard(self) -> Result<(Switchboard, String), Failure> {
        let client = live::connect().await.map_err(Failure::input)?;
        let namespace = self
            .namespace
            .unwrap_or_else(|| client.default_namespace().to_owned());
        if !live::is_object_name(&namespace) {
            return Err(Failure::input(anyhow::anyhow!(
                "{namespace:?} is not the name of a namespace"
            )));
        }
        // A stop button pressed in the wrong namespace would otherwise seem to have worked.
        if let Ok(false) = within_deadline(live::has_run_in(client.clone(), &namespace)).await {
            eprintln!(
                "warning: no trimtab has run in namespace {namespace}; name the right one with --namespace"
            );
        }
        Ok((Switchboard::new(client, &namespace), namespace))
    }
}

pub fn pause(args: Args) -> Result<(), Failure> {
    block_on(async {
        let (switchboard, namespace) = args.place.switchboard().await?;
        within_deadline(switchboard.pause(&args.reason)).await?;
        println!("Paused trimtab in namespace {namespace}.");
        Ok(())
    })
}

pub fn resume(place: Place) -> Result<(), Failure> {
    block_on(async {
        let (switchboard, namespace) = place.switchboard().await?;
        let before = within_deadline(switchboard.resume()).await?;
        if let Some(reason) = &before.breaker {
            println!("Reset the breaker, which had tripped on {reason}.");
        }
        let done = if before.halt().is_some() {
            "Resumed"
        } else {
            "Nothing was holding"
        };
        println!("{done} trimtab in namespace {namespace}.");
        Ok(())
    })
}
