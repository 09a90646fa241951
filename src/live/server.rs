//! Starts the parts of `trimtab serve`, and stops them in order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use kube::Client;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::config::Config;
use super::extender::{Extender, Threads};
use super::insight::Insight;
use super::lease::Election;
use super::port::Port;
use super::prometheus::Prometheus;
use super::rebalancer::Rebalancer;
use super::recorder::Recorder;
use super::remote::Address;
use super::scaler::Scaler;
use super::sources::Sources;
use super::state::{State, now};
use super::webhook::Webhook;
use super::{admin, models, within_deadline};

/// Well inside a pod's default grace period of 30 s.
const DRAIN_DEADLINE: Duration = Duration::from_secs(10);

pub struct Server {
    config: Arc<Config>,
    prometheus: Option<Prometheus>,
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
            prometheus: config.prometheus()?,
            recorder: config.recording.recorder()?,
            extender: Port::open("extender", config.extender.listen, config.extender.tls())?,
            admin: Port::open("admin", config.admin.listen, None)?,
            webhook: config
                .webhook
                .as_ref()
                .map(|webhook| Port::open("webhook", webhook.listen, Some(webhook.tls())))
                .transpose()?,
            config: Arc::new(config),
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
        let (valuer, model) = config.model.load();
        match &model.fault {
            Some(cause) => error!(
                cause,
                "cannot use the model; ranking by the analytic policy"
            ),
            None => info!(
                model = model.name,
                engine = model.engine,
                "loaded the model"
            ),
        }
        model.publish(true);

        let mut sources = Sources::watch(client.clone(), &config);
        sources.poll(&config, prometheus.as_ref());
        let state = sources.state.clone();
        let election = Arc::new(Election::new(
            client.clone(),
            &config.leader_election,
            Some(Address::own(self.admin.address()?)),
        ));
        let scaler = Scaler::start(
            &mut sources.watches(),
            config.clone(),
            election.clone(),
            prometheus.clone(),
        );
        let rebalancer = Rebalancer::start(
            &mut sources.watches(),
            config.clone(),
            election.clone(),
            prometheus,
        );
        let extender = Arc::new(Extender::new(
            state.clone(),
            client.clone(),
            valuer,
            &config,
        ));
        let insight = Insight::new(
            state.clone(),
            client.clone(),
            config.clone(),
            model,
            extender.clone(),
            rebalancer,
        );
        let insight = Arc::new(insight);
        let mut tasks = sources.tasks;
        tasks.spawn(models::watch_drift(insight.clone(), config.usage.interval));
        if let Some(store) = config.model.store.clone() {
            tasks.spawn(models::follow(store, config.clone(), insight.clone()));
        }
        if let Some(recorder) = self.recorder {
            let election = election.clone();
            let leads = move || election.is_leader();
            tasks.spawn(recorder.run(state.clone(), config.usage.stale_after, leads));
        }
        tasks.spawn(keep_house(state.clone(), extender.clone(), metrics.clone()));

        info!(extender = %self.extender.address()?, admin = %self.admin.address()?, "serving");
        let (mut callers, draining) = (JoinSet::new(), CancellationToken::new());
        let threads = Threads::start()?;
        callers.spawn_on(
            self.extender.serve(extender.routes(), draining.clone()),
            threads.handle(),
        );
        if let (Some(port), Some(scheduler)) = (self.webhook, &config.second_scheduler) {
            let own_namespace = client.default_namespace().to_owned();
            let webhook = Webhook {
                state: state.clone(),
                scope: config.extender.scope(),
                scheduler: scheduler.name.clone(),
                own_namespace,
            };
            callers.spawn(port.serve(webhook.routes(), draining.clone()));
        }
        tasks.spawn(self.admin.serve(
            admin::routes(insight, scaler, metrics),
            CancellationToken::new(),
        ));

        tokio::select! {
            () = stop => {}
            // Answering from a state that no longer updates would be worse than a restart.
            ended = tasks.join_next() => bail!("a background task ended: {ended:?}"),
            ended = callers.join_next() => bail!("a listener ended: {ended:?}"),
        }
        info!("shutting down");
        state.wait_for("shutdown");
        draining.cancel();
        if tokio::time::timeout(DRAIN_DEADLINE, callers.join_all())
            .await
            .is_err()
        {
            warn!("gave up on requests in progress");
        }
        tasks.shutdown().await;
        // A replacement that goes unreported would trip the breaker.
        let hand_over = async {
            if let Err(cause) = super::steering::report(&client, &state).await {
                warn!(%cause, "cannot report the scheduler's last calls");
            }
            election.resign().await
        };
        if let Err(cause) = within_deadline(hand_over).await {
            warn!(%cause, "cannot hand over the lead; it will expire");
        }
        Ok(())
    }
}

async fn keep_house(state: Arc<State>, extender: Arc<Extender>, metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        state.cluster().tick(now());
        extender.follow_up(now());
        metrics.run_upkeep();
    }
}
