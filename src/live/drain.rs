//! Brings every move to a safe end, so that trimtab can be removed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::Instant;

use super::config::Config;
use super::control::Switchboard;
use super::convert::{self, MIGRATION_LABEL};
use super::lease::Election;
use super::migration::{FINISHED, PodMigration};
use super::rebalancer::{Mode, Rebalancer};
use super::sources::Sources;
use super::within_deadline;

/// Stands for election with the rebalancer off, so it works with a running trimtab and without one.
pub async fn drain(client: Client, patience: Duration) -> Result<()> {
    within_deadline(Switchboard::new(client.clone()).pause("trimtab drain"))
        .await
        .context("if trimtab's namespace is gone, name any other with --namespace")?;
    let mut config = Config::default();
    config.rebalancer.mode = Mode::Off;
    config.rebalancer.interval = Duration::from_secs(1);
    let election = Arc::new(Election::new(client.clone(), &config.leader_election, None));
    let mut sources = Sources::watch(client.clone(), &config);
    Rebalancer::start(
        &mut sources.watches(),
        Arc::new(config),
        election.clone(),
        None,
    );

    let started = Instant::now();
    let left = loop {
        let left = within_deadline(cancel_moves(&client)).await?;
        if left.is_empty() || started.elapsed() > patience {
            break left;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    sources.tasks.shutdown().await;
    within_deadline(election.resign()).await?;
    if !left.is_empty() {
        bail!(
            "still unfinished after {}: {}. If trimtab runs without the rights to undo them, scale it to 0 and drain again. A detached pod can be deleted once its Deployment is available",
            humantime::format_duration(patience),
            left.join(", ")
        );
    }
    Ok(())
}

/// Returns what is left.
async fn cancel_moves(client: &Client) -> Result<Vec<String>> {
    let open = match Api::<PodMigration>::all(client.clone())
        .list(&ListParams::default().labels(&format!("!{FINISHED}")))
        .await
    {
        Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
        listed => listed?.items,
    };
    for migration in open
        .iter()
        .filter(|migration| migration.metadata.deletion_timestamp.is_none())
    {
        let api = Api::<PodMigration>::namespaced(client.clone(), migration.namespace_name());
        api.delete_opt(&migration.name_any(), &DeleteParams::default())
            .await?;
    }
    let detached = Api::<Pod>::all(client.clone())
        .list_metadata(&ListParams::default().labels(MIGRATION_LABEL))
        .await?;
    let detached = detached
        .iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let pods = detached.map(|pod| format!("detached pod {}", convert::object_name(&pod.metadata)));
    Ok(open
        .iter()
        .map(|migration| format!("PodMigration {}", migration.name()))
        .chain(pods)
        .collect())
}
