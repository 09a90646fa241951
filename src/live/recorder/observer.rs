//! A look at a cluster in which trimtab need not be installed. It only lists and watches.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Client;

use super::capture;
use crate::live::config::Config;
use crate::live::rebalancer::catalog;
use crate::live::sources::Sources;
use crate::live::state::now;
use crate::live::within_deadline;
use crate::store::recording::Frame;

const LISTING_DEADLINE: Duration = Duration::from_secs(120);

pub struct Observer {
    pub(super) sources: Sources,
    pub(super) stale_after: Duration,
}

impl Observer {
    /// Returns once the nodes and pods are known; and `with_usage`, once they have been measured.
    pub async fn start(client: Client, config: &Config, with_usage: bool) -> Result<Self> {
        within_deadline(async { Ok(client.apiserver_version().await?) })
            .await
            .context("cannot reach the cluster")?;
        let mut sources = Sources::observe(client, config);
        catalog::watch(&mut sources.watches());
        if with_usage {
            sources.poll(config, config.prometheus()?.as_ref());
        }
        let (state, deadline) = (&sources.state, now() + LISTING_DEADLINE);
        while let [what, ..] = state.waiting_for()[..] {
            if now() > deadline {
                bail!("gave up waiting for {what}; may this account list and watch them?");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if let Some(cause) = state.fault("usage") {
            bail!("there is no use to record: {cause}");
        }
        Ok(Self {
            sources,
            stale_after: config.usage.stale_after,
        })
    }

    pub fn frame(&self) -> Frame {
        capture(&self.sources.state, now(), self.stale_after)
    }
}
