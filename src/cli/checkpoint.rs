//! `trimtab checkpoint-agent` and `trimtab await-restore`, which only the chart and the leader start.

use super::{Failure, block_on, stop_signal};
use crate::cluster::Timestamp;
use crate::live::checkpoint::{agent, hold};
use crate::live::runtime::clock::now;
use crate::live::runtime::{client, telemetry};

pub fn agent(args: agent::Args) -> Result<(), Failure> {
    telemetry::start_logging(&telemetry::Settings::default());
    block_on(async {
        let stop = stop_signal()?;
        let client = client::connect(client::Target::default()).await?;
        Ok(agent::run(args, client, stop).await?)
    })
}

pub fn await_restore(until_millis: i64) -> Result<(), Failure> {
    let wait = Timestamp::from_millis(until_millis).since(now());
    block_on(async {
        _ = tokio::time::timeout(wait.min(hold::MAX_WAIT), stop_signal()?).await;
        Ok(())
    })
}
