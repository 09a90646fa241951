//! Starts the watches and polls that fill a `State`, for the server and for commands that run without it.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::task::JoinSet;

use super::config::Config;
use super::prometheus::Prometheus;
use super::state::State;
use super::watch::{Awaited, Synced, Watches};
use super::{control, convert, network, second_scheduler, steering, usage};
use crate::cluster::Cluster;

/// A client for `KUBECONFIG` or the in-cluster account, whose default namespace is trimtab's own.
pub async fn connect(namespace: Option<String>) -> Result<Client> {
    let mut config = kube::Config::infer()
        .await
        .context("no cluster to talk to: set KUBECONFIG, or run in a pod")?;
    if let Some(namespace) = namespace {
        anyhow::ensure!(
            convert::is_object_name(&namespace),
            "{namespace:?} is not the name of a namespace"
        );
        config.default_namespace = namespace;
    }
    // A write that is retried for minutes would act on a stale decision.
    config.default_retry = false;
    config.read_timeout = Some(super::reconnect::LONGEST_SILENCE);
    config.reset_reader_on_write = true;
    Ok(Client::try_from(config)?)
}

/// Dropping it stops everything in `tasks`.
pub struct Sources {
    pub tasks: JoinSet<()>,
    pub state: Arc<State>,
    pub client: Client,
    synced: Synced,
}

impl Sources {
    pub fn watch(client: Client, config: &Config) -> Self {
        let mut sources = Self::observe(client, config);
        let mut watches = sources.watches();
        control::watch(&mut watches);
        steering::start(&mut watches, config.rebalancer.scheduler_names.clone());
        if let Some(settings) = &config.second_scheduler {
            second_scheduler::watch(&mut watches, settings);
        }
        sources
    }

    /// Only nodes, pods and namespaces, and none of trimtab's own objects.
    pub fn observe(client: Client, config: &Config) -> Self {
        let (mut tasks, state) = (
            JoinSet::new(),
            Arc::new(State::new(Cluster::new(config.cluster_settings()))),
        );
        let mut watches = Watches {
            tasks: &mut tasks,
            client: &client,
            state: &state,
        };
        let synced = watches.nodes_and_pods();
        watches.follow(
            "namespaces",
            Api::<Namespace>::all(client.clone()),
            "",
            Awaited::UntilTried,
            |state, change| {
                let name = change.name.name().into();
                let labels = change.object.map(|it| convert::labels(&it.metadata.labels));
                state.cluster().catalog.namespaces.set(name, labels);
                Ok(())
            },
        );
        Self {
            tasks,
            state,
            client,
            synced,
        }
    }

    pub fn watches(&mut self) -> Watches<'_> {
        Watches {
            tasks: &mut self.tasks,
            client: &self.client,
            state: &self.state,
        }
    }

    pub fn poll(&mut self, config: &Config, prometheus: Option<&Prometheus>) {
        let source = match prometheus {
            Some(prometheus) if config.usage.source == usage::SourceKind::Prometheus => {
                usage::Source::Prometheus(prometheus.clone())
            }
            _ => usage::Source::MetricsApi(self.client.clone()),
        };
        self.tasks.spawn(usage::poll(
            source,
            config.usage.clone(),
            self.state.clone(),
            self.synced.clone(),
        ));
        if let Some(prometheus) = prometheus {
            self.tasks.spawn(network::poll(
                prometheus.clone(),
                config.network.clone(),
                self.state.clone(),
                self.synced.clone(),
            ));
        }
    }
}
