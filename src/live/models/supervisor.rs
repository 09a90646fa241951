//! Drops a model whose worker has ended, and tries it again later.
//!
//! The retry is for a sound model whose worker was killed from outside, or met one odd input.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use metrics::counter;
use tracing::{error, info};

use super::Models;
use crate::model::{Kind, WorkerProcess};

const CHECK_EVERY: Duration = Duration::from_millis(500);
const MIN_BACKOFF: Duration = Duration::from_secs(60);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// The models that were last chosen, whether they run or were dropped.
#[derive(Default)]
pub struct Supervisor(BTreeMap<Kind, Supervised>);

struct Supervised {
    name: String,
    onnx: Vec<u8>,
    backoff: Duration,
    /// This is set while the model is dropped.
    retry_at: Option<Instant>,
}

pub async fn supervise(models: Arc<Models>) {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let models = models.clone();
        let check = move || models.supervisor.lock().check(&models, Instant::now());
        if tokio::task::spawn_blocking(check).await.is_err() {
            return;
        }
    }
}

impl Supervisor {
    /// Puts a model to use. If it does not load, the one before stays.
    pub fn start(
        &mut self,
        models: &Models,
        kind: Kind,
        name: String,
        onnx: Vec<u8>,
    ) -> Result<()> {
        models.activate(kind, &name, &onnx)?;
        let supervised = Supervised {
            name,
            onnx,
            backoff: MIN_BACKOFF,
            retry_at: None,
        };
        self.0.insert(kind, supervised);
        Ok(())
    }

    pub fn forget(&mut self, kind: Kind) {
        self.0.remove(&kind);
    }

    fn check(&mut self, models: &Models, now: Instant) {
        for (&kind, model) in &mut self.0 {
            let (label, name) = (kind.name(), &model.name);
            let cause = match model.retry_at {
                None => match models.workers(kind).iter().find_map(WorkerProcess::overrun) {
                    Some(overrun) => anyhow!(overrun),
                    None => continue,
                },
                Some(at) if now < at => continue,
                Some(_) => match models.activate(kind, name, &model.onnx) {
                    Ok(()) => {
                        info!(kind = label, model = name, "trying a dropped model again");
                        model.retry_at = None;
                        continue;
                    }
                    Err(cause) => cause,
                },
            };
            let retry_in = humantime::format_duration(model.backoff);
            error!(kind = label, model = name, %cause, %retry_in, "dropped a model; doing without");
            models.deactivate(kind, name, &cause);
            let report = format!("the {label} model {name} was dropped: {cause}");
            models.dropped.lock().insert(kind, report);
            counter!("trimtab_model_swaps_total", "kind" => label, "outcome" => "dropped")
                .increment(1);
            model.retry_at = Some(now + model.backoff);
            model.backoff = (2 * model.backoff).min(MAX_BACKOFF);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{MigrationPolicy, Settings};
    use super::*;
    use crate::decide::scale::Policy;
    use crate::decide::scale::observation::FEATURE_COUNT;

    /// A shipped model with another activation, which makes it run in a worker.
    fn foreign(shipped: &[u8]) -> Vec<u8> {
        let mut onnx = shipped.to_vec();
        let at = memchr::memmem::find(&onnx, b"Relu").unwrap();
        onnx[at..at + 4].copy_from_slice(b"Tanh");
        onnx
    }

    #[test]
    fn a_model_of_any_kind_whose_worker_dies_is_dropped_and_later_restored() {
        let models = Models::load(Settings::default(), MigrationPolicy::Ppo, true);
        let Policy::Learned(mut actor) = models.scaling_policy() else {
            panic!("the shipped model loads");
        };
        let shipped: [(_, &[u8]); 3] = [
            (
                Kind::Placement,
                include_bytes!("../../../onnx/placement.onnx"),
            ),
            (
                Kind::Migration,
                include_bytes!("../../../onnx/migration.onnx"),
            ),
            (Kind::Scaling, include_bytes!("../../../onnx/scaling.onnx")),
        ];
        let mut supervisor = models.supervisor.lock();
        for (kind, onnx) in shipped {
            assert!(models.workers(kind).is_empty());
            supervisor
                .start(&models, kind, "mine".into(), foreign(onnx))
                .unwrap();
            let worker = models.workers(kind).pop().unwrap();
            worker.kill();
            while worker.overrun().is_none() {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        let start = Instant::now();
        for now in [start, start + MIN_BACKOFF / 2] {
            supervisor.check(&models, now);
            let status = models.status();
            assert_eq!((status.dropped.len(), &*status.engine), (3, "none"));
            assert!(actor.leanings(&[[0.0; FEATURE_COUNT]]).is_err());
        }
        for now in [start + MIN_BACKOFF, start + 2 * MIN_BACKOFF] {
            supervisor.check(&models, now);
            let status = models.status();
            assert_eq!((status.dropped.len(), &*status.engine), (0, "onnx-runtime"));
            assert!(actor.leanings(&[[0.0; FEATURE_COUNT]]).is_ok());
        }
    }
}
