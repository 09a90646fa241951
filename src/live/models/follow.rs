//! Polls the model store, and swaps in the version that it or the config's pin names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::join_all;
use metrics::{counter, gauge};
use tracing::{error, info};

use super::Models;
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
/// A trial can take seconds of CPU time, so a version that fails it is not tried at every poll.
const RETRIAL_AFTER: Duration = Duration::from_secs(300);

struct FailedTrial {
    digest: Digest,
    at: Instant,
    refusal: String,
}

struct Follower {
    kind: Kind,
    models: Arc<Models>,
    /// An S3 bucket is kept for its connections and credentials. A folder is reopened for each poll,
    /// since it may be a symlink.
    s3: Option<Bucket>,
    /// This is `None` while the model from the config is running.
    running: Option<Digest>,
    /// Why the last version was refused. It is kept so that each refusal is logged once.
    refusal: Option<String>,
    failed_trials: Vec<FailedTrial>,
}

pub fn follow(
    store: Location,
    models: Arc<Models>,
    readiness: Readiness,
    polls: Polls,
) -> impl Future<Output = ()> {
    readiness.wait_for(FIRST_POLL);
    let is_used = |&kind: &Kind| models.is_used(kind);
    let follower = |kind| Follower {
        kind,
        models: models.clone(),
        s3: None,
        running: None,
        refusal: None,
        failed_trials: Vec::new(),
    };
    let mut followers: Vec<_> = Kind::ALL
        .into_iter()
        .filter(is_used)
        .map(follower)
        .collect();
    async move {
        let polling = async {
            loop {
                let mut pending = Vec::new();
                for follower in &mut followers {
                    pending.push(follower.poll_within_deadline(&store));
                }
                note_polls(&polls, join_all(pending).await);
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

/// All kinds of model share one subject, and a success clears its error, so failures are noted last.
fn note_polls(polls: &Polls, mut results: Vec<Result<()>>) {
    results.sort_by_key(Result::is_err);
    for result in results {
        polls.note("model_store", result);
    }
}

impl Follower {
    async fn poll_within_deadline(&mut self, store: &Location) -> Result<()> {
        tokio::time::timeout(POLL_DEADLINE, self.poll(store))
            .await
            .context("no answer in time")?
    }

    /// Fails only if the store cannot be read. The old model stays until a new one works, unless
    /// the last promotion is undone.
    async fn poll(&mut self, store: &Location) -> Result<()> {
        let bucket = self.s3.clone().map_or_else(|| Bucket::open(store), Ok)?;
        self.s3 = matches!(store, Location::S3 { .. }).then(|| bucket.clone());
        let registry = ModelRegistry::new(bucket, self.kind.name());
        if let Some(pin) = self.models.settings.pin(self.kind).cloned() {
            let refusal = self.switch(&registry, Some(pin)).await?;
            self.report_refusal(refusal);
            return Ok(());
        }
        let Some(mut entry) = registry.head().await? else {
            return Ok(());
        };
        let refusal = self.switch(&registry, entry.digest.clone()).await?;
        let refused = refusal.is_some();
        self.report_refusal(refusal);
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

    /// Returns the reason if the version is refused.
    async fn switch(
        &mut self,
        registry: &ModelRegistry,
        wanted: Option<Digest>,
    ) -> Result<Option<String>> {
        if wanted == self.running {
            return Ok(None);
        }
        let trials = &mut self.failed_trials;
        trials.retain(|trial| trial.at.elapsed() < RETRIAL_AFTER);
        if let Some(trial) = trials.iter().find(|it| Some(&it.digest) == wanted.as_ref()) {
            return Ok(Some(trial.refusal.clone()));
        }
        let kind = self.kind;
        let settings = &self.models.settings;
        let name = wanted
            .as_ref()
            .map_or_else(|| settings.configured_name(kind), Digest::to_string);
        let configured = settings.own(kind);
        let onnx = match &wanted {
            Some(digest)
                if !configured
                    .as_ref()
                    .is_ok_and(|onnx| Digest::of(onnx) == *digest) =>
            {
                match registry.fetch(digest).await {
                    Err(cause) if !cause.is::<BadVersion>() => return Err(cause),
                    fetched => fetched.map(Vec::from),
                }
            }
            _ => configured,
        };
        let models = self.models.clone();
        let label = name.clone();
        let was_fetched = onnx.is_ok();
        let swap = move || models.swap(kind, onnx?, label);
        match (tokio::task::spawn_blocking(swap).await?, &wanted) {
            (Ok(()), _) => info!(kind = kind.name(), model = name, "swapped the model"),
            (Err(cause), Some(digest)) => {
                let refusal = format!("{name}: {cause:#}");
                // A missing or damaged file can be mended, and is cheap to check again.
                if was_fetched {
                    self.failed_trials.push(FailedTrial {
                        digest: digest.clone(),
                        at: Instant::now(),
                        refusal: refusal.clone(),
                    });
                }
                return Ok(Some(refusal));
            }
            (Err(cause), None) => {
                error!(
                    kind = kind.name(),
                    model = name,
                    cause = format!("{cause:#}"),
                    "rolled back to a model that cannot be used; doing without"
                );
                let models = self.models.clone();
                tokio::task::spawn_blocking(move || models.unload(kind, &name, &cause)).await?;
            }
        }
        self.count("swapped");
        self.running = wanted;
        Ok(None)
    }

    fn report_refusal(&mut self, refusal: Option<String>) {
        let kind = self.kind.name();
        gauge!("trimtab_model_refused", "kind" => kind).set(u8::from(refusal.is_some()));
        if let Some(cause) = &refusal
            && refusal != self.refusal
        {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_kinds_success_does_not_hide_anothers_failure() {
        let polls = Polls::default();
        note_polls(&polls, vec![Err(anyhow::anyhow!("denied")), Ok(())]);
        assert_eq!(polls.error("model_store").as_deref(), Some("denied"));
        note_polls(&polls, vec![Ok(()), Ok(())]);
        assert_eq!(polls.error("model_store"), None);
    }
}
