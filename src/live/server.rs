//! Starts the parts of `trimtab serve`, and stops them in order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::serve::ListenerExt;
use kube::Client;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::config::{Config, ModelSettings};
use super::extender::Extender;
use super::lease::Election;
use super::prometheus::Prometheus;
use super::state::{State, now};
use super::watch::Watches;
use super::{admin, control, network, rebalancer, steering, usage, within_deadline};
use crate::cluster::Cluster;
use crate::decide::rebalance::plan::Planner;
use crate::decide::value::Valuer;
use crate::model::{MigrationNetwork, QNetwork};

/// Well inside a pod's default grace period of 30 s.
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);

/// A client for `KUBECONFIG` or the in-cluster account.
pub async fn connect() -> Result<Client> {
    let mut config = kube::Config::infer()
        .await
        .context("no cluster to talk to: set KUBECONFIG, or run in a pod")?;
    // A write that is retried for minutes would act on a stale decision.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

pub struct Server {
    config: Config,
    prometheus: Option<Prometheus>,
    extender: TcpListener,
    admin: TcpListener,
}

impl Server {
    /// Does everything that a wrong setting can make fail.
    pub async fn prepare(config: Config) -> Result<Self> {
        let listen = async |key: &str, address: SocketAddr| {
            TcpListener::bind(address)
                .await
                .with_context(|| format!("{key}: cannot listen on {address}"))
        };
        Ok(Self {
            prometheus: config
                .uses_prometheus()
                .then(|| Prometheus::new(&config.prometheus))
                .transpose()?,
            extender: listen("extender.listen", config.extender.listen).await?,
            admin: listen("admin.listen", config.admin.listen).await?,
            config,
        })
    }

    /// Serves until `stop` resolves, then finishes the requests in progress.
    pub async fn run(
        self,
        client: Client,
        metrics: PrometheusHandle,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let Self {
            config, prometheus, ..
        } = self;
        let state = Arc::new(State::new(Cluster::new(config.cluster_settings())));
        let extender = Arc::new(Extender::new(
            state.clone(),
            client.clone(),
            load_model(&config.model),
            config.placement.clone(),
        ));

        let mut tasks = JoinSet::new();
        let election = Arc::new(Election::new(client.clone(), &config.leader_election));
        let mut watches = Watches {
            tasks: &mut tasks,
            client: &client,
            state: &state,
        };
        let synced = watches.nodes_and_pods();
        control::watch(&mut watches);
        steering::start(&mut watches, config.rebalancer.scheduler_names.clone());
        let parts = rebalancer::Parts {
            planner: load_planner(config.rebalancer.policy, &config.model),
            settings: config.rebalancer,
            placement: config.placement,
            election: election.clone(),
            valuer: load_model(&config.model),
            prometheus: prometheus.clone(),
        };
        rebalancer::start(&mut watches, parts);
        let source = match &prometheus {
            Some(prometheus) if config.usage.source == usage::SourceKind::Prometheus => {
                usage::Source::Prometheus(prometheus.clone())
            }
            _ => usage::Source::MetricsApi(client.clone()),
        };
        tasks.spawn(usage::poll(
            source,
            config.usage,
            state.clone(),
            synced.clone(),
        ));
        if let Some(prometheus) = prometheus {
            tasks.spawn(network::poll(
                prometheus,
                config.network,
                state.clone(),
                synced,
            ));
        }
        tasks.spawn(keep_house(state.clone(), extender.clone(), metrics.clone()));

        info!(extender = %self.extender.local_addr()?, admin = %self.admin.local_addr()?, "serving");
        let draining = CancellationToken::new();
        let requests = tokio::spawn(serve(self.extender, extender.routes(), draining.clone()));
        tasks.spawn(serve(
            self.admin,
            admin::routes(state.clone(), election.clone(), metrics),
            CancellationToken::new(),
        ));

        tokio::select! {
            () = stop => {}
            // Answering from a state that no longer updates would be worse than a restart.
            ended = tasks.join_next() => bail!("a background task ended: {ended:?}"),
        }
        info!("shutting down");
        state.wait_for("shutdown");
        draining.cancel();
        if tokio::time::timeout(DRAIN_DEADLINE, requests)
            .await
            .is_err()
        {
            warn!("gave up on requests in progress");
        }
        tasks.shutdown().await;
        if let Err(cause) = within_deadline(election.resign()).await {
            warn!(%cause, "cannot hand over the lead; it will expire");
        }
        Ok(())
    }
}

fn load_model(settings: &ModelSettings) -> Valuer {
    let (engine, valuer) = match QNetwork::load(settings.path.as_deref(), settings.engine) {
        Ok(network) => {
            info!(engine = %network.engine(), "loaded the model");
            (network.engine().to_string(), Valuer::learned(network))
        }
        Err(cause) => {
            error!(
                cause = format!("{:#}", anyhow::Error::from(cause)),
                "cannot use the model; ranking by the analytic policy"
            );
            ("none".to_owned(), Valuer::analytic())
        }
    };
    gauge!("trimtab_model_info", "engine" => engine).set(1);
    valuer
}

fn load_planner(policy: rebalancer::Policy, settings: &ModelSettings) -> Planner {
    let network = (policy == rebalancer::Policy::Ppo)
        .then(|| MigrationNetwork::load(settings.migration_path.as_deref(), settings.engine));
    let (policy, planner) = match network {
        Some(Ok(network)) => ("ppo", Planner::with_policy(network)),
        Some(Err(cause)) => {
            error!(%cause, "cannot use the migration model; moving by Q alone");
            ("dqn", Planner::default())
        }
        None => ("dqn", Planner::default()),
    };
    gauge!("trimtab_migration_policy_info", "policy" => policy).set(1);
    planner
}

async fn serve(listener: TcpListener, routes: Router, draining: CancellationToken) {
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    if let Err(cause) = axum::serve(listener, routes)
        .with_graceful_shutdown(draining.cancelled_owned())
        .await
    {
        error!(%cause, "a listener failed");
    }
}

async fn keep_house(state: Arc<State>, extender: Arc<Extender>, metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        state.cluster().tick(now());
        extender.forget_old_decisions(now());
        metrics.run_upkeep();
    }
}
