//! The models in use, behind one handle that owns their swap. An unusable model gives way to the
//! analytic policy.
//!
//! `follow` swaps in what the model store says, `supervisor` drops a model that overruns, and
//! `drift` watches the inputs.

mod actor;
mod drift;
mod follow;
mod settings;
mod status;
mod supervisor;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use metrics::gauge;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tracing::{error, info};

use self::actor::SharedActor;
pub use self::settings::{MigrationPolicy, Settings};
pub use self::status::ModelStatus;
use self::supervisor::Supervisor;
use crate::decide::rebalance::plan::Planner;
use crate::decide::scale;
use crate::decide::scorer::Scorer;
use crate::live::index::Index;
use crate::model::{CallLimit, Kind, MigrationNetwork, QNetwork, ScalingNetwork, WorkerProcess};

/// The extender holds the cluster's lock during a call, and the scheduler gives up after a second.
const EXTENDER_CALL: CallLimit = CallLimit {
    cpu: Duration::from_millis(100),
    timeout: Duration::from_millis(300),
};
const BACKGROUND_CALL: CallLimit = CallLimit {
    cpu: Duration::from_secs(1),
    timeout: Duration::from_secs(3),
};

pub type SharedScorer = Arc<Mutex<Scorer>>;
pub type SharedPlanner = Arc<Mutex<Planner>>;

/// Each user of the placement model has a copy, so that none holds up the extender.
pub struct Models {
    pub for_extender: SharedScorer,
    pub for_rebalancer: SharedScorer,
    pub for_explain: SharedScorer,
    pub planner: SharedPlanner,
    actor: SharedActor,
    settings: Settings,
    policy: MigrationPolicy,
    scales: bool,
    /// This is held for the whole of a change of model, so only blocking threads may wait for it.
    supervisor: Mutex<Supervisor>,
    workers: Mutex<BTreeMap<Kind, Vec<WorkerProcess>>>,
    dropped: Mutex<BTreeMap<Kind, String>>,
    status: Mutex<ModelStatus>,
}

/// A new copy of the placement model for each of its users.
#[derive(Default)]
struct Scorers {
    extender: Scorer,
    rebalancer: Scorer,
    explain: Scorer,
}

impl Models {
    pub fn load(settings: Settings, policy: MigrationPolicy, scales: bool) -> Self {
        let models = Self {
            for_extender: Arc::default(),
            for_rebalancer: Arc::default(),
            for_explain: Arc::default(),
            planner: Arc::default(),
            actor: SharedActor::default(),
            settings,
            policy,
            scales,
            supervisor: Mutex::default(),
            workers: Mutex::default(),
            dropped: Mutex::default(),
            status: Mutex::default(),
        };
        let name = models.settings.configured_name(Kind::Placement);
        match models.use_configured(Kind::Placement) {
            Ok(()) => info!(
                model = name,
                engine = models.status().engine,
                "loaded the model"
            ),
            Err(cause) => {
                error!(
                    cause = format!("{cause:#}"),
                    "cannot use the model; ranking by the analytic policy"
                );
                models.deactivate(Kind::Placement, &name, &cause);
            }
        }
        if policy == MigrationPolicy::Dqn {
            publish_policy("dqn", true);
        } else if let Err(cause) = models.use_configured(Kind::Migration) {
            error!(%cause, "cannot use the migration model; moving by Q alone");
            publish_policy("dqn", true);
        }
        if scales && let Err(cause) = models.use_configured(Kind::Scaling) {
            error!(%cause, "cannot use the scaling model; scaling by the forecast");
            publish_scaling(false);
        }
        models
    }

    fn use_configured(&self, kind: Kind) -> Result<()> {
        let name = self.settings.configured_name(kind);
        let start = |onnx| self.supervisor.lock().start(self, kind, name, onnx);
        self.settings.load_configured(kind, start)
    }

    /// Follows the model store, if there is one, and measures drift at every `usage_interval`.
    pub fn start(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        index: &Index,
        usage_interval: Duration,
    ) {
        tasks.spawn(supervisor::supervise(self.clone()));
        tasks.spawn(drift::watch(
            self.clone(),
            index.cluster.clone(),
            usage_interval,
        ));
        if let Some(store) = self.settings.store.clone() {
            tasks.spawn(follow::follow(
                store,
                self.clone(),
                index.readiness.clone(),
                index.polls.clone(),
            ));
        }
    }

    pub fn status(&self) -> ModelStatus {
        let dropped = self.dropped.lock().values().cloned().collect();
        ModelStatus {
            dropped,
            ..self.status.lock().clone()
        }
    }

    /// While it has no model, the scaler falls back to the forecast.
    pub fn scaling_policy(&self) -> scale::Policy {
        scale::Policy::Learned(Box::new(self.actor.clone()))
    }

    fn is_used(&self, kind: Kind) -> bool {
        match kind {
            Kind::Placement => true,
            Kind::Migration => self.policy == MigrationPolicy::Ppo,
            Kind::Scaling => self.scales,
        }
    }

    fn swap(&self, kind: Kind, onnx: Vec<u8>, name: String) -> Result<()> {
        kind.validate(&onnx, self.settings.engine)?;
        self.supervisor.lock().start(self, kind, name, onnx)
    }

    /// Falls back for good to the policy that a server uses if its model is unusable at startup.
    fn unload(&self, kind: Kind, name: &str, cause: &anyhow::Error) {
        let mut supervisor = self.supervisor.lock();
        supervisor.forget(kind);
        self.dropped.lock().remove(&kind);
        self.deactivate(kind, name, cause);
    }

    /// Loads the model first, and holds its users' locks only to exchange it.
    fn activate(&self, kind: Kind, name: &str, onnx: &[u8]) -> Result<()> {
        let engine = self.settings.engine;
        let mut workers = Vec::new();
        match kind {
            Kind::Placement => {
                let mut load = |limit| -> Result<_> {
                    let mut network = QNetwork::from_onnx(onnx, engine)?;
                    workers.extend(network.limit_calls(limit));
                    Ok(network)
                };
                let network = load(EXTENDER_CALL)?;
                let status = ModelStatus::new(name.into(), &network, onnx);
                let scorers = Scorers {
                    extender: Scorer::learned(network),
                    rebalancer: Scorer::learned(load(BACKGROUND_CALL)?),
                    explain: Scorer::learned(load(BACKGROUND_CALL)?),
                };
                self.install(scorers, workers, status);
            }
            Kind::Migration => {
                let mut network = MigrationNetwork::from_onnx(onnx, engine)?;
                workers.extend(network.limit_calls(BACKGROUND_CALL));
                self.replace_workers(kind, workers);
                self.planner.lock().set_policy(Some(Box::new(network)));
                publish_migration(true);
            }
            Kind::Scaling => {
                let mut network = ScalingNetwork::from_onnx(onnx, engine)?;
                workers.extend(network.limit_calls(BACKGROUND_CALL));
                self.replace_workers(kind, workers);
                self.actor.set(Some(network));
                publish_scaling(true);
            }
        }
        self.dropped.lock().remove(&kind);
        Ok(())
    }

    fn deactivate(&self, kind: Kind, name: &str, cause: &anyhow::Error) {
        match kind {
            Kind::Placement => {
                let status = ModelStatus::unusable(name.into(), cause);
                self.install(Scorers::default(), Vec::new(), status);
            }
            Kind::Migration => {
                self.replace_workers(kind, Vec::new());
                self.planner.lock().set_policy(None);
                publish_migration(false);
            }
            Kind::Scaling => {
                self.replace_workers(kind, Vec::new());
                self.actor.set(None);
                publish_scaling(false);
            }
        }
    }

    fn workers(&self, kind: Kind) -> Vec<WorkerProcess> {
        self.workers.lock().get(&kind).cloned().unwrap_or_default()
    }

    /// Kills the old workers, so that a slow model cannot keep the lock that its successor needs.
    fn replace_workers(&self, kind: Kind, workers: Vec<WorkerProcess>) {
        let old = self.workers.lock().insert(kind, workers);
        old.iter().flatten().for_each(WorkerProcess::kill);
    }

    fn install(&self, scorers: Scorers, workers: Vec<WorkerProcess>, mut status: ModelStatus) {
        let exchange = |shared: &SharedScorer, scorer| {
            // The old model is freed after the lock has been released.
            let _old = std::mem::replace(&mut *shared.lock(), scorer);
        };
        exchange(&self.for_extender, scorers.extender);
        self.replace_workers(Kind::Placement, workers);
        exchange(&self.for_rebalancer, scorers.rebalancer);
        exchange(&self.for_explain, scorers.explain);
        let mut current = self.status.lock();
        status.refusal = current.refusal.take();
        current.publish(false);
        status.publish(true);
        *current = status;
    }
}

/// Whether a server could use the placement model that the config names.
pub fn check_placement(settings: &Settings) -> ModelStatus {
    let name = settings.configured_name(Kind::Placement);
    let loaded = settings.load_configured(Kind::Placement, |onnx| {
        let network = QNetwork::from_onnx(&onnx, settings.engine)?;
        Ok(ModelStatus::new(name.clone(), &network, &onnx))
    });
    loaded.unwrap_or_else(|cause| ModelStatus::unusable(name, &cause))
}

fn publish_migration(has_model: bool) {
    publish_policy("ppo", has_model);
    publish_policy("dqn", !has_model);
}

fn publish_scaling(has_model: bool) {
    for (policy, is_in_use) in [("agents", has_model), ("forecast", !has_model)] {
        gauge!("trimtab_scaling_policy_info", "policy" => policy).set(u8::from(is_in_use));
    }
}

fn publish_policy(policy: &'static str, is_in_use: bool) {
    gauge!("trimtab_migration_policy_info", "policy" => policy).set(u8::from(is_in_use));
}
