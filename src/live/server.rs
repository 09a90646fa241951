//! Gives each part of `trimtab serve` its settings and handles, starts them, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use kube::Client;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::admin::{self, Diagnostics};
use super::config::Config;
use super::extender::{Extender, Threads, watched_routes};
use super::index::Index;
use super::models::Models;
use super::rebalancer::Rebalancer;
use super::recorder::{ContainerSampler, Recorder};
use super::runtime::address::AdminAddress;
use super::runtime::clock::now;
use super::runtime::http::Port;
use super::runtime::lease::Election;
use super::runtime::within_deadline;
use super::scaler::{self, Scaler};
use super::sources::Sources;
use super::webhook::Webhook;
use crate::live::runtime::error::describe;

/// Well inside a pod's default grace period of 30 s.
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);

pub struct Server {
    config: Config,
    sources: Sources,
    recorder: Option<Recorder>,
    extender: Port,
    admin: Port,
    webhook: Option<Port>,
}

impl Server {
    /// Does everything that a wrong setting can make fail.
    pub fn prepare(config: Config) -> Result<Self> {
        config.model.check_store()?;
        Ok(Self {
            sources: config.sources()?,
            recorder: config.recording.recorder()?,
            extender: Port::open("extender", config.extender.listen, config.extender.tls())?,
            admin: Port::open("admin", config.admin.listen, None)?,
            webhook: config
                .webhook
                .as_ref()
                .map(|webhook| Port::open("webhook", webhook.listen, Some(webhook.tls())))
                .transpose()?,
            config,
        })
    }

    /// Serves until `stop` resolves, then finishes the requests in progress.
    pub async fn run(
        mut self,
        client: Client,
        metrics: PrometheusHandle,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut tasks = JoinSet::new();
        let parts = Arc::new(self.start_parts(&mut tasks, &client)?);
        let Diagnostics {
            index,
            election,
            extender,
            ..
        } = &*parts;
        tasks.spawn(run_maintenance(
            index.clone(),
            extender.clone(),
            metrics.clone(),
        ));

        tasks.spawn(extender.clone().share_shadow_tally());

        info!(extender = %self.extender.address()?, admin = %self.admin.address()?, modes = parts.setup.modes(), "serving");
        let mut listeners = JoinSet::new();
        let draining = CancellationToken::new();
        let threads = Threads::start()?;
        let routes = watched_routes(extender.clone(), threads.handle())?;
        listeners.spawn_on(
            self.extender.serve(routes, draining.clone()),
            threads.handle(),
        );
        if let (Some(port), Some(scheduler)) = (self.webhook, &self.config.second_scheduler) {
            let webhook = Webhook {
                index: index.clone(),
                client: client.clone(),
                scope: self.config.extender.scope(),
                scheduler: scheduler.name.clone(),
                own_namespace: client.default_namespace().to_owned(),
            };
            listeners.spawn(port.serve(webhook.routes(), draining.clone()));
        }
        // The probes are answered until the very end.
        tasks.spawn(self.admin.serve(
            admin::routes(parts.clone(), metrics),
            CancellationToken::new(),
        ));

        tokio::select! {
            () = stop => {}
            // Answering from an index that no longer updates would be worse than a restart.
            ended = tasks.join_next() => bail!("a background task ended: {ended:?}"),
            ended = listeners.join_next() => bail!("a listener ended: {ended:?}"),
        }
        info!("shutting down");
        index.readiness.wait_for("shutdown");
        draining.cancel();
        if tokio::time::timeout(DRAIN_DEADLINE, listeners.join_all())
            .await
            .is_err()
        {
            warn!("gave up on requests in progress");
        }
        tasks.shutdown().await;
        // A replacement that goes unreported would trip the breaker.
        let hand_over = async {
            if let Err(cause) = index.steering.report(&client).await {
                warn!(
                    cause = describe(&*cause),
                    "cannot report the scheduler's last calls"
                );
            }
            election.resign().await
        };
        if let Err(cause) = within_deadline(hand_over).await {
            warn!(
                cause = describe(&*cause),
                "cannot hand over the lead; it will expire"
            );
        }
        Ok(())
    }

    /// Starts everything but the ports, and returns the handles of what it started.
    fn start_parts(&mut self, tasks: &mut JoinSet<()>, client: &Client) -> Result<Diagnostics> {
        let config = &self.config;
        let index = Index::new(config.index());
        index.watch_cluster(tasks, client);
        index.watch_own_objects(tasks, client);
        self.sources.clone().start(tasks, client, &index);
        let scales = config.scaling.mode != scaler::Mode::Off;
        let models = Arc::new(Models::load(
            config.model.clone(),
            config.rebalancer.policy,
            scales,
        ));
        models.start(tasks, &index, config.usage.interval);
        let address = AdminAddress::own(self.admin.address()?);
        let election = Arc::new(Election::new(
            client.clone(),
            &config.leader_election,
            Some(address),
        ));

        let scaler = scales.then(|| {
            let scaler = Scaler::new(
                tasks,
                config.scaling.clone(),
                self.sources.prometheus.clone(),
                election.clone(),
                index.clone(),
                client.clone(),
            );
            tasks.spawn(scaler.clone().run(models.scaling_policy()));
            scaler
        });
        let rebalancer = Rebalancer {
            settings: config.rebalancer.clone(),
            rules: config.rules(),
            placement: config.placement.clone(),
            scorer: models.for_rebalancer.clone(),
            planner: models.planner.clone(),
            prometheus: self.sources.prometheus.clone(),
            election: election.clone(),
            index: index.clone(),
            client: client.clone(),
        };
        let rebalancer = rebalancer.start(tasks);
        if let Some(recorder) = self.recorder.take() {
            let containers = ContainerSampler::new(client.clone(), self.sources.of_usage(client));
            tasks.spawn(recorder.run(
                index.clone(),
                containers,
                config.usage.stale_after,
                election.clone(),
            ));
        }
        tasks.spawn(election.clone().run());
        let extender = Extender::new(
            &config.extender,
            config.placement.clone(),
            models.for_extender.clone(),
            index.clone(),
            client.clone(),
        );
        Ok(Diagnostics {
            setup: config.setup(),
            client: client.clone(),
            index,
            sources: self.sources.clone(),
            election,
            models,
            extender: Arc::new(extender),
            rebalancer,
            scaler,
        })
    }
}

async fn run_maintenance(index: Index, extender: Arc<Extender>, metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        index.cluster.lock().tick(now());
        extender.follow_up(now());
        metrics.run_upkeep();
    }
}
