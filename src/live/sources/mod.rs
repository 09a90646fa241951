//! Polls the metric sources, and writes their readings to the index.

pub mod network;
pub mod pager;
pub mod prometheus;
mod streamed;
pub mod usage;

use std::time::Duration;

use kube::Client;
use tokio::task::JoinSet;
use tracing::warn;

use self::prometheus::{NodeFinder, Prometheus, clusters};
use crate::live::index::Index;
use crate::live::index::cluster::is_synced;

#[derive(Clone)]
pub struct Sources {
    pub usage: usage::Settings,
    pub network: network::Settings,
    pub prometheus: Option<Prometheus>,
}

impl Sources {
    pub fn of_usage(&self, client: &Client) -> usage::Source {
        match &self.prometheus {
            Some(prometheus) if self.usage.source == usage::SourceKind::Prometheus => {
                usage::Source::Prometheus(prometheus.clone())
            }
            _ => usage::Source::MetricsApi(client.clone()),
        }
    }

    /// Polling begins once the index has listed nodes and pods.
    pub fn start(self, tasks: &mut JoinSet<()>, client: &Client, index: &Index) {
        tasks.spawn(usage::poll(
            self.of_usage(client),
            self.usage,
            index.clone(),
        ));
        if let Some(prometheus) = self.prometheus {
            let index = index.clone();
            tasks.spawn(async move {
                let polling = network::poll(prometheus.clone(), self.network, index.clone());
                tokio::join!(warn_of_other_clusters(&prometheus, &index), polling);
            });
        }
    }
}

/// It looks once, as soon as Prometheus answers. `doctor` looks again whenever it is asked.
async fn warn_of_other_clusters(prometheus: &Prometheus, index: &Index) {
    index.readiness.until(is_synced).await;
    loop {
        let nodes = NodeFinder::new(&index.cluster.snapshot());
        match clusters::several(prometheus, Some(&nodes)).await {
            Ok(Some(evidence)) => return warn!("{evidence}; {}", clusters::REMEDY),
            Ok(None) => return,
            // The polls report why Prometheus does not answer.
            Err(_) => tokio::time::sleep(Duration::from_secs(60)).await,
        }
    }
}
