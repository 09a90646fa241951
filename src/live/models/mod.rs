//! The models in use, behind one handle that owns their swap. An unusable model gives way to the
//! analytic policy.
//!
//! `follow` swaps in what the model store says, and `drift` watches the inputs.

mod drift;
mod follow;
mod settings;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use metrics::gauge;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tracing::{error, info};

pub use self::settings::{MigrationPolicy, Settings};
pub use self::status::ModelStatus;
use crate::decide::rebalance::plan::Planner;
use crate::decide::scale;
use crate::decide::scorer::Scorer;
use crate::live::index::Index;
use crate::model::{Kind, MigrationNetwork, QNetwork, ScalingNetwork};

pub type SharedScorer = Arc<Mutex<Scorer>>;
pub type SharedPlanner = Arc<Mutex<Planner>>;

/// Each user of the placement model has a copy, so that none holds up the extender.
pub struct Models {
    pub for_extender: SharedScorer,
    pub for_rebalancer: SharedScorer,
    pub for_explain: SharedScorer,
    pub planner: SharedPlanner,
    settings: Settings,
    policy: MigrationPolicy,
    status: Mutex<ModelStatus>,
}

/// A new copy of the placement model for each of its users.
struct Scorers {
    extender: Scorer,
    rebalancer: Scorer,
    explain: Scorer,
}

impl Models {
    pub fn load(settings: Settings, policy: MigrationPolicy) -> Self {
        let (scorer, status) = load_placement(&settings);
        match &status.error {
            Some(cause) => error!(
                cause,
                "cannot use the model; ranking by the analytic policy"
            ),
            None => info!(
                model = status.name,
                engine = status.engine,
                "loaded the model"
            ),
        }
        status.publish(true);
        let copy = || Arc::new(Mutex::new(load_placement(&settings).0));
        Self {
            for_extender: Arc::new(Mutex::new(scorer)),
            for_rebalancer: copy(),
            for_explain: copy(),
            planner: Arc::new(Mutex::new(load_planner(&settings, policy))),
            settings,
            policy,
            status: Mutex::new(status),
        }
    }

    /// Follows the model store, if there is one, and measures drift at every `usage_interval`.
    pub fn start(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        index: &Index,
        usage_interval: Duration,
    ) {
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
        self.status.lock().clone()
    }

    pub fn load_scaling_policy(&self) -> scale::Policy {
        let path = self.settings.scaling_path.as_deref();
        let (name, policy) = match ScalingNetwork::load(path, self.settings.engine) {
            Ok(network) => ("agents", scale::Policy::Learned(Box::new(network))),
            Err(cause) => {
                error!(%cause, "cannot use the scaling model; scaling by the forecast");
                ("forecast", scale::Policy::Forecast(Default::default()))
            }
        };
        gauge!("trimtab_scaling_policy_info", "policy" => name).set(1);
        policy
    }

    /// Loads and validates the model first, and holds its users' locks only to exchange it.
    fn swap(&self, kind: Kind, onnx: &[u8], name: String) -> Result<()> {
        let engine = self.settings.engine;
        kind.validate(onnx, engine)?;
        match kind {
            Kind::Placement => {
                let load = || QNetwork::from_onnx(onnx, engine);
                let network = load()?;
                let status = ModelStatus::new(name, &network, onnx);
                let scorers = Scorers {
                    extender: Scorer::learned(network),
                    rebalancer: Scorer::learned(load()?),
                    explain: Scorer::learned(load()?),
                };
                self.install(scorers, status);
            }
            Kind::Migration => {
                let network = MigrationNetwork::from_onnx(onnx, engine)?;
                self.planner.lock().set_policy(network);
                publish_policy("dqn", false);
                publish_policy("ppo", true);
            }
        }
        Ok(())
    }

    /// Falls back to the policy that a server uses if its model is unusable at startup.
    fn unload(&self, kind: Kind, status: ModelStatus) {
        match kind {
            Kind::Placement => {
                let scorers = Scorers {
                    extender: Scorer::analytic(),
                    rebalancer: Scorer::analytic(),
                    explain: Scorer::analytic(),
                };
                self.install(scorers, status);
            }
            Kind::Migration => {
                *self.planner.lock() = Planner::default();
                publish_policy("ppo", false);
                publish_policy("dqn", true);
            }
        }
    }

    fn install(&self, scorers: Scorers, mut status: ModelStatus) {
        for (shared, scorer) in [
            (&self.for_extender, scorers.extender),
            (&self.for_rebalancer, scorers.rebalancer),
            (&self.for_explain, scorers.explain),
        ] {
            // The old model is freed after the lock has been released.
            let _old = std::mem::replace(&mut *shared.lock(), scorer);
        }
        let mut current = self.status.lock();
        status.refusal = current.refusal.take();
        current.publish(false);
        status.publish(true);
        *current = status;
    }
}

/// The placement model that the config names, or else the analytic policy.
pub fn load_placement(settings: &Settings) -> (Scorer, ModelStatus) {
    let name = settings.configured_name(Kind::Placement);
    match settings.load_configured(Kind::Placement, QNetwork::from_onnx) {
        Ok((network, onnx)) => {
            let status = ModelStatus::new(name, &network, &onnx);
            (Scorer::learned(network), status)
        }
        Err(cause) => (Scorer::analytic(), ModelStatus::unusable(name, &cause)),
    }
}

fn load_planner(settings: &Settings, policy: MigrationPolicy) -> Planner {
    if policy == MigrationPolicy::Ppo {
        match settings.load_configured(Kind::Migration, MigrationNetwork::from_onnx) {
            Ok((network, _)) => {
                publish_policy("ppo", true);
                return Planner::with_policy(network);
            }
            Err(cause) => error!(%cause, "cannot use the migration model; moving by Q alone"),
        }
    }
    publish_policy("dqn", true);
    Planner::default()
}

fn publish_policy(policy: &'static str, is_in_use: bool) {
    gauge!("trimtab_migration_policy_info", "policy" => policy).set(u8::from(is_in_use));
}
