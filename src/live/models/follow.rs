//! Polls the model store, and swaps in the version that it or the config's pin names.
//!
//! A model is loaded and tried on another thread. Its users' locks are held only to exchange it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics::{counter, gauge};
use tracing::{error, info};

use super::{InUse, Settings, publish_policy};
use crate::decide::rebalance::plan::Planner;
use crate::decide::valuer::Valuer;
use crate::live::config::Config;
use crate::live::insight::Insight;
use crate::live::rebalancer::Policy;
use crate::model::{Kind, MigrationNetwork, QNetwork};
use crate::store::bucket::{Bucket, Location};
use crate::store::models::{BadVersion, Digest, Shelf};

const FIRST_POLL: &str = "the first poll of the model store";
/// A store that is down must not keep the server unready.
const FIRST_POLL_PATIENCE: Duration = Duration::from_secs(5);
const POLL_DEADLINE: Duration = Duration::from_secs(120);
/// How far back a server that has just started looks for a version that it can run.
const MOST_FALLBACKS: usize = 5;

struct Follower {
    kind: Kind,
    config: Arc<Config>,
    insight: Arc<Insight>,
    /// Kept for its connections and credentials. A folder is opened anew, since it may be a link.
    s3: Option<Bucket>,
    /// `None` is the server's own model.
    running: Option<Digest>,
    /// What has been said about a refused version, so as to say it once.
    refusal: Option<String>,
}

pub fn follow(
    store: Location,
    config: Arc<Config>,
    insight: Arc<Insight>,
) -> impl Future<Output = ()> {
    insight.state.wait_for(FIRST_POLL);
    let is_used = |&kind: &Kind| kind == Kind::Placement || config.rebalancer.policy == Policy::Ppo;
    let follower = |kind| Follower {
        kind,
        config: config.clone(),
        insight: insight.clone(),
        s3: None,
        running: None,
        refusal: None,
    };
    let mut followers: Vec<_> = Kind::ALL
        .into_iter()
        .filter(is_used)
        .map(follower)
        .collect();
    async move {
        let state = &insight.state;
        let polls = async {
            loop {
                for follower in &mut followers {
                    let poll = tokio::time::timeout(POLL_DEADLINE, follower.poll(&store)).await;
                    state.note_poll("model_store", poll.context("no answer in time").flatten());
                }
                state.arrived(FIRST_POLL);
                tokio::time::sleep(config.model.poll_interval).await;
            }
        };
        let patience = async {
            tokio::time::sleep(FIRST_POLL_PATIENCE).await;
            state.arrived(FIRST_POLL);
        };
        tokio::join!(polls, patience);
    }
}

impl Follower {
    /// Fails only if the store cannot be read. The old model stays until a new one works, unless
    /// the last promotion is undone.
    async fn poll(&mut self, store: &Location) -> Result<()> {
        let bucket = self.s3.clone().map_or_else(|| Bucket::open(store), Ok)?;
        self.s3 = matches!(store, Location::S3 { .. }).then(|| bucket.clone());
        let shelf = Shelf::new(bucket, self.kind.name());
        if let Some(pin) = self.config.model.pin(self.kind).cloned() {
            let refusal = self.switch(&shelf, Some(pin)).await?;
            self.note(refusal);
            return Ok(());
        }
        let Some(mut entry) = shelf.head().await? else {
            return Ok(());
        };
        let refusal = self.switch(&shelf, entry.digest.clone()).await?;
        let refused = refusal.is_some();
        self.note(refusal);
        // Replicas that were up all along still run the version before the refused one.
        for _ in 0..MOST_FALLBACKS {
            if !refused || self.running.is_some() {
                break;
            }
            let Some(earlier) = shelf.before(&entry).await? else {
                break;
            };
            self.switch(&shelf, earlier.digest.clone()).await?;
            entry = earlier;
        }
        Ok(())
    }

    /// Gives the reason if the version is refused.
    async fn switch(&mut self, shelf: &Shelf, wanted: Option<Digest>) -> Result<Option<String>> {
        if wanted == self.running {
            return Ok(None);
        }
        let (kind, settings) = (self.kind, &self.config.model);
        let name = wanted
            .as_ref()
            .map_or_else(|| settings.own_name(kind), Digest::to_string);
        let own = settings.own(kind);
        let onnx = match &wanted {
            Some(digest) if !own.as_ref().is_ok_and(|own| Digest::of(own) == *digest) => {
                match shelf.fetch(digest).await {
                    Err(cause) if !cause.is::<BadVersion>() => return Err(cause),
                    fetched => fetched.map(Vec::from),
                }
            }
            _ => own,
        };
        let (config, insight, label) = (self.config.clone(), self.insight.clone(), name.clone());
        let swap = move || swap(kind, &onnx?, label, &config.model, &insight);
        match tokio::task::spawn_blocking(swap).await? {
            Ok(()) => info!(kind = kind.name(), model = name, "swapped the model"),
            Err(cause) if wanted.is_some() => return Ok(Some(format!("{name}: {cause:#}"))),
            Err(cause) => {
                error!(
                    kind = kind.name(),
                    model = name,
                    cause = format!("{cause:#}"),
                    "rolled back to a model that cannot be used; doing without"
                );
                do_without(kind, InUse::unusable(name, &cause), &self.insight);
            }
        }
        self.count("swapped");
        self.running = wanted;
        Ok(None)
    }

    fn note(&mut self, refusal: Option<String>) {
        let kind = self.kind.name();
        gauge!("trimtab_model_refused", "kind" => kind).set(u8::from(refusal.is_some()));
        if let Some(cause) = refusal.as_ref().filter(|_| refusal != self.refusal) {
            error!(kind, cause, "refused a model; the old one stays");
            self.count("refused");
        }
        if self.kind == Kind::Placement {
            self.insight.model.lock().refusal.clone_from(&refusal);
        }
        self.refusal = refusal;
    }

    fn count(&self, outcome: &'static str) {
        counter!("trimtab_model_swaps_total", "kind" => self.kind.name(), "outcome" => outcome)
            .increment(1);
    }
}

fn swap(
    kind: Kind,
    onnx: &[u8],
    name: String,
    settings: &Settings,
    insight: &Insight,
) -> Result<()> {
    kind.vet(onnx, settings.engine)?;
    match kind {
        Kind::Placement => {
            let load = || QNetwork::from_onnx(onnx, settings.engine);
            let networks = [load()?, load()?, load()?];
            let in_use = InUse::new(name, &networks[0], onnx);
            install(networks.map(Valuer::learned), in_use, insight);
        }
        Kind::Migration => {
            let network = MigrationNetwork::from_onnx(onnx, settings.engine)?;
            insight.planner().lock().set_policy(network);
            publish_policy("dqn", false);
            publish_policy("ppo", true);
        }
    }
    Ok(())
}

/// As a server does that starts with an unusable model.
fn do_without(kind: Kind, unusable: InUse, insight: &Insight) {
    match kind {
        Kind::Placement => install([(); 3].map(|()| Valuer::analytic()), unusable, insight),
        Kind::Migration => {
            *insight.planner().lock() = Planner::default();
            publish_policy("ppo", false);
            publish_policy("dqn", true);
        }
    }
}

fn install(valuers: [Valuer; 3], mut in_use: InUse, insight: &Insight) {
    for (place, valuer) in insight.valuers().into_iter().zip(valuers) {
        // Dropped once the lock has been let go.
        let _old = std::mem::replace(&mut *place.lock(), valuer);
    }
    let mut shown = insight.model.lock();
    in_use.refusal = shown.refusal.take();
    shown.publish(false);
    in_use.publish(true);
    *shown = in_use;
}
