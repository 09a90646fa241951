//! The client of the API server.

use std::time::Duration;

use anyhow::{Context, Result};
pub use kube::Client;

use super::object::is_object_name;

/// A client for `KUBECONFIG` or the in-cluster account, whose default namespace is trimtab's own.
pub async fn connect(namespace: Option<String>) -> Result<Client> {
    let mut config = kube::Config::infer()
        .await
        .context("no cluster to talk to: set KUBECONFIG, or run in a pod")?;
    if let Some(namespace) = namespace {
        anyhow::ensure!(
            is_object_name(&namespace),
            "{namespace:?} is not the name of a namespace"
        );
        config.default_namespace = namespace;
    }
    // A write that is retried for minutes would act on a stale decision.
    config.default_retry = false;
    config.read_timeout = Some(super::reconnect::READ_TIMEOUT);
    config.reset_reader_on_write = true;
    Ok(Client::try_from(config)?)
}

/// Bounds a few calls to the API server, whose client would wait for minutes.
pub async fn within_deadline<T>(calls: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(10), calls)
        .await
        .context("no answer within 10 s")?
}
