//! Polls the model store, and swaps in the version that it or the config's pin names.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use metrics::{counter, gauge};
use tracing::{error, info};

use super::{MigrationPolicy, ModelStatus, Models};
use crate::live::runtime::polls::Polls;
use crate::live::runtime::readiness::Readiness;
use crate::model::Kind;
use crate::store::bucket::{Bucket, Location};
use crate::store::models::{BadVersion, Digest, ModelRegistry};

const FIRST_POLL: &str = "the first poll of the model store";
/// A store that is down must not keep the server unready.
const FIRST_POLL_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_DEADLINE: Duration = Duration::from_secs(120);
/// How far back a server that has just started looks for a version that it can run.
const MAX_FALLBACKS: usize = 5;

struct Follower {
    kind: Kind,
    models: Arc<Models>,
    /// Kept for its connections and credentials. A folder is opened anew, since it may be a link.
    s3: Option<Bucket>,
    /// `None` is the server's own model.
    running: Option<Digest>,
    /// What has been said about a refused version, so as to say it once.
    refusal: Option<String>,
}

pub fn follow(
    store: Location,
    models: Arc<Models>,
    readiness: Readiness,
    polls: Polls,
) -> impl Future<Output = ()> {
    readiness.wait_for(FIRST_POLL);
    let is_used = |&kind: &Kind| kind == Kind::Placement || models.policy == MigrationPolicy::Ppo;
    let follower = |kind| Follower {
        kind,
        models: models.clone(),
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
        let polling = async {
            loop {
                for follower in &mut followers {
                    let poll = tokio::time::timeout(POLL_DEADLINE, follower.poll(&store)).await;
                    polls.note("model_store", poll.context("no answer in time").flatten());
                }
                readiness.arrived(FIRST_POLL);
                tokio::time::sleep(models.settings.poll_interval).await;
            }
        };
        let timeout = async {
            tokio::time::sleep(FIRST_POLL_TIMEOUT).await;
            readiness.arrived(FIRST_POLL);
        };
        tokio::join!(polling, timeout);
    }
}

impl Follower {
    /// Fails only if the store cannot be read. The old model stays until a new one works, unless
    /// the last promotion is undone.
    async fn poll(&mut self, store: &Location) -> Result<()> {
        let bucket = self.s3.clone().map_or_else(|| Bucket::open(store), Ok)?;
        self.s3 = matches!(store, Location::S3 { .. }).then(|| bucket.clone());
        let registry = ModelRegistry::new(bucket, self.kind.name());
        if let Some(pin) = self.models.settings.pin(self.kind).cloned() {
            let refusal = self.switch(&registry, Some(pin)).await?;
            self.note(refusal);
            return Ok(());
        }
        let Some(mut entry) = registry.head().await? else {
            return Ok(());
        };
        let refusal = self.switch(&registry, entry.digest.clone()).await?;
        let refused = refusal.is_some();
        self.note(refusal);
        // Replicas that were up all along still run the version before the refused one.
        for _ in 0..MAX_FALLBACKS {
            if !refused || self.running.is_some() {
                break;
            }
            let Some(earlier) = registry.before(&entry).await? else {
                break;
            };
            self.switch(&registry, earlier.digest.clone()).await?;
            entry = earlier;
        }
        Ok(())
    }

    /// Gives the reason if the version is refused.
    async fn switch(
        &mut self,
        registry: &ModelRegistry,
        wanted: Option<Digest>,
    ) -> Result<Option<String>> {
        if wanted == self.running {
            return Ok(None);
        }
        let (kind, settings) = (self.kind, &self.models.settings);
        let name = wanted
            .as_ref()
            .map_or_else(|| settings.own_name(kind), Digest::to_string);
        let own = settings.own(kind);
        let onnx = match &wanted {
            Some(digest) if !own.as_ref().is_ok_and(|own| Digest::of(own) == *digest) => {
                match registry.fetch(digest).await {
                    Err(cause) if !cause.is::<BadVersion>() => return Err(cause),
                    fetched => fetched.map(Vec::from),
                }
            }
            _ => own,
        };
        let models = self.models.clone();
        let label = name.clone();
        let swap = move || models.swap(kind, &onnx?, label);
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
                self.models
                    .unload(kind, ModelStatus::unusable(name, &cause));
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
            self.models.status.lock().refusal.clone_from(&refusal);
        }
        self.refusal = refusal;
    }

    fn count(&self, outcome: &'static str) {
        counter!("trimtab_model_swaps_total", "kind" => self.kind.name(), "outcome" => outcome)
            .increment(1);
    }
}
