//! Brings every move to a safe end, so that trimtab can be removed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams};
use kube::{Api, Client};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{Adoption, Mode, Rebalancer, Settings, migrations, records};
use crate::decide::rebalance::migration::Phase;
use crate::live::api::names::MIGRATION_LABEL;
use crate::live::api::pod_migration::PodMigration;
use crate::live::index::Index;
use crate::live::index::control::StateConfigMaps;
use crate::live::runtime::error::describe;
use crate::live::runtime::lean::Metadata;
use crate::live::runtime::lease::{self, Election};
use crate::live::runtime::object::object_name;
use crate::live::runtime::within_deadline;

const DELETES_AT_ONCE: usize = 8;

/// Stands for election with the rebalancer off, so it works with a running trimtab and without one.
pub async fn drain(client: Client, timeout: Duration) -> Result<()> {
    within_deadline(StateConfigMaps::new(client.clone()).pause("trimtab drain"))
        .await
        .context("if trimtab's namespace is gone, name any other with --namespace")?;
    let election = Arc::new(Election::new(
        client.clone(),
        &lease::Settings::default(),
        None,
    ));
    let mut tasks = start_rebalancer(&client, &election);

    let started = Instant::now();
    let left = loop {
        let left = cancel_moves(&client).await?;
        if left.is_empty() || started.elapsed() > timeout {
            break left;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    tasks.shutdown().await;
    within_deadline(election.resign()).await?;
    if !left.is_empty() {
        bail!(
            "still unfinished after {}: {}. If trimtab runs without the RBAC permissions to undo them, scale it to 0 and drain again. A detached pod can be deleted once its Deployment is available",
            humantime::format_duration(timeout),
            left.join(", ")
        );
    }
    Ok(())
}

fn start_rebalancer(client: &Client, election: &Arc<Election>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let index = Index::default();
    index.watch_cluster(&mut tasks, client);
    index.watch_own_objects(&mut tasks, client);
    let mut settings = Settings::default();
    settings.mode = Mode::Off;
    settings.interval = Duration::from_secs(1);
    let rebalancer = Rebalancer {
        rules: settings.rules(),
        settings,
        placement: Default::default(),
        scorer: Default::default(),
        planner: Default::default(),
        prometheus: None,
        election: election.clone(),
        index,
        client: client.clone(),
    };
    rebalancer.start_adopting(&mut tasks, Adoption::ByHistory);
    tasks.spawn(election.clone().run());
    tasks
}

/// Returns what is left.
async fn cancel_moves(client: &Client) -> Result<Vec<String>> {
    let list_unfinished = async {
        match Api::<Metadata<PodMigration>>::all(client.clone())
            .list(&migrations::unfinished())
            .await
        {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(Vec::new()),
            listed => Ok(listed?.items),
        }
    };
    let unfinished = within_deadline(list_unfinished).await?;
    let cancellations = stream::iter(&unfinished).map(|migration| cancel(client, migration));
    let mut left: Vec<_> = cancellations.buffered(DELETES_AT_ONCE).collect().await;

    let pods = Api::<Metadata<Pod>>::all(client.clone());
    let labelled = ListParams::default().labels(MIGRATION_LABEL);
    let detached = within_deadline(async { Ok(pods.list(&labelled).await?) }).await?;
    let running = detached
        .iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none());
    left.extend(running.map(|pod| format!("detached pod {}", object_name(&pod.metadata))));

    // A record outlives a PodMigration whose finalizer was removed.
    let records = within_deadline(records::read(client)).await?;
    let is_unsafe = |record: &&PodMigration| match record.phase() {
        Phase::Replacing => record.saved_pod().is_some() || record.carries_memory(),
        phase => phase.is_in_flight(),
    };
    let records = records.iter().filter(is_unsafe);
    left.extend(records.map(|record| {
        format!(
            "the move of pod {}/{}",
            record.namespace_name(),
            record.spec.pod_name
        )
    }));
    Ok(left)
}

/// Names the PodMigration, with the cause if it cannot be deleted.
async fn cancel(client: &Client, migration: &Metadata<PodMigration>) -> String {
    let name = object_name(&migration.metadata);
    let delete = async {
        if migration.metadata.deletion_timestamp.is_none() {
            Api::<Metadata<PodMigration>>::namespaced(client.clone(), name.namespace())
                .delete_opt(name.name(), &DeleteParams::default())
                .await?;
        }
        Ok(())
    };
    match within_deadline(delete).await {
        Ok(()) => format!("PodMigration {name}"),
        Err(cause) => format!(
            "PodMigration {name} (cannot delete it: {})",
            describe(&*cause)
        ),
    }
}
